// Package fault has the errors that users of package lock get, so that every layer
// beneath it can make and recognise them. Package lock documents each one.
package fault

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/watchdog"
)

// The errors that package lock exports.
var (
	ErrBusy              = errors.New("lock is busy")
	ErrUnavailable       = errors.New("unavailable")
	ErrLost              = errors.New("lock lost")
	ErrRevoked     error = revoked{}
	ErrNotHeld           = errors.New("lock is not held")
	ErrTicket            = errors.New("the ticket is not valid")
	ErrDeadlock          = errors.New("deadlock")
	ErrNotLock           = errors.New("the key holds something other than this lock")
)

// ErrLapsed means that a group lost one member while it waited for others. It is
// not an ErrLost, because the caller never held the group.
var ErrLapsed = fmt.Errorf("%w: a member ended while the others came", ErrUnavailable)

type revoked struct{}

func (revoked) Error() string { return "revoked" }
func (revoked) Unwrap() error { return watchdog.Deleted }

// Classify adds to an error from Redis the one of ours that it stands for.
func Classify(err error) error {
	switch {
	case conn.Code(err) == "WRONGTYPE":
		return fmt.Errorf("%w: %w", ErrNotLock, err)
	case conn.Transient(err):
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// Deferred reports whether Redis answers but cannot grant for now. That ends by
// itself, so a waiter waits it out.
func Deferred(err error) bool {
	return Quarantine(err) != nil || errors.Is(err, conn.ErrUnconfirmed) || errors.Is(err, ErrLapsed) || conn.Code(err) == "TRYAGAIN"
}

// Quarantine returns the quarantine that err reports, or nil.
func Quarantine(err error) *conn.QuarantineError {
	var quarantine *conn.QuarantineError
	errors.As(err, &quarantine)
	return quarantine
}

// Interruption is the error of a call whose context ended. It matches both the
// context's error and the last thing that was known about the lock.
type Interruption struct{ Context, Last error }

func (e *Interruption) Error() string   { return e.Context.Error() + ": " + e.Last.Error() }
func (e *Interruption) Unwrap() []error { return []error{e.Context, e.Last} }

// Interrupted returns last, made to match ctx's error too if ctx has ended.
func Interrupted(ctx context.Context, last error) error {
	switch err := ctx.Err(); {
	case err == nil || errors.Is(last, err):
		return last
	case last == nil:
		return err
	default:
		return &Interruption{err, last}
	}
}

// LastKnown undoes Interrupted: it returns what err says of the lock, without the end of
// any context. It returns nil if err has no Interruption.
func LastKnown(err error) (last error) {
	for interruption := new(Interruption); errors.As(err, &interruption); err = last {
		last = interruption.Last
	}
	return last
}

// named is an error as users get it, with the lock's name.
type named struct {
	name string
	err  error
}

func (e *named) Error() string { return fmt.Sprintf("holdfast: %.200q: %v", e.name, e.err) }
func (e *named) Unwrap() error { return e.err }

// Named classifies err and adds the lock's name, unless err is nil or has a name.
func Named(name string, err error) error {
	if err == nil || errors.As(err, new(*named)) {
		return err
	}
	return &named{name, Classify(err)}
}

// Lost returns what a holder is told when its lease has ended with cause. It
// returns nil if cause is nil.
func Lost(name string, cause error) error {
	if cause == nil || cause == conn.ErrClosed { //nolint:errorlint // a real loss may wrap it too
		return Named(name, cause)
	}
	return &named{name, fmt.Errorf("%w: %w", ErrLost, cause)}
}
