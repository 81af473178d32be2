package lock

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// Errors, for errors.Is.
var (
	// ErrBusy means that Redis said that another owner has the lock. An outage
	// is never ErrBusy.
	ErrBusy = machine.ErrBusy

	// ErrUnavailable means that Redis is unreachable, that its replicas do not confirm,
	// or that it is in quarantine. Trying again may help. No error matches both
	// this and ErrBusy.
	ErrUnavailable = errors.New("unavailable")

	// ErrLost means that the lock can no longer be trusted. The error also
	// matches the watchdog.Cause of that.
	ErrLost = errors.New("lock lost")

	// ErrRevoked is a loss by [Mutex.Revoke]. Its cause is watchdog.Deleted.
	ErrRevoked error = revoked{}

	// ErrNotHeld means that the hold was already unlocked or detached, or that
	// the holder given to [OnlyHolder] does not have the lock.
	ErrNotHeld = errors.New("lock is not held")

	// ErrTicket means that a ticket is used, expired, garbled or for another lock.
	ErrTicket = errors.New("the ticket is not valid")

	// ErrDeadlock means that the caller would wait for a hold of its own.
	ErrDeadlock = errors.New("deadlock")

	// ErrNotLock means that the name holds other data, which is left as it is,
	// or a semaphore with another number of permits.
	ErrNotLock = errors.New("the key holds something other than this lock")

	// ErrUnconfirmed means that replicas did not confirm a grant, so it was
	// undone. The error also matches ErrUnavailable.
	ErrUnconfirmed = conn.ErrUnconfirmed

	// ErrClosed means that the client was closed, or is shutting down.
	ErrClosed = conn.ErrClosed
)

// QuarantineError is inside an [ErrUnavailable] while grants are paused because
// Redis may have lost writes. It says why, and until when. See [Config.Quarantine].
type QuarantineError = conn.QuarantineError

var (
	errZeroClient = errors.New("holdfast: the Client is nil or zero; get one from Dial")
	errZeroMutex  = errors.New("holdfast: the Mutex is nil or zero; get one from a Client")
	errZeroHeld   = errors.New("holdfast: the Held is nil or zero; get one from Lock")
)

type revoked struct{}

func (revoked) Error() string { return "revoked" }
func (revoked) Unwrap() error { return watchdog.Deleted }

// causeOf returns why a hold that Redis no longer has was lost, or nil.
func causeOf(fate script.Fate) error {
	switch fate {
	case script.Gone:
		return watchdog.Deleted
	case script.Revoked:
		return ErrRevoked
	}
	return nil
}

// classify adds to an error from Redis the one of ours that it stands for.
func classify(err error) error {
	switch {
	case conn.Code(err) == "WRONGTYPE":
		return fmt.Errorf("%w: %w", ErrNotLock, err)
	case conn.Transient(err):
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// deferred reports whether Redis is there but cannot grant for now. That ends by
// itself, so a waiter waits it out.
func deferred(err error) bool {
	return quarantineIn(err) != nil || errors.Is(err, ErrUnconfirmed) || conn.Code(err) == "TRYAGAIN"
}

func quarantineIn(err error) (quarantine *QuarantineError) {
	errors.As(err, &quarantine)
	return quarantine
}

// interrupted is ctx's error, with the last thing known about the lock.
func interrupted(ctx context.Context, last error) error {
	if last == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", ctx.Err(), last)
}

// lockError is an error as users get it, with the lock's name.
type lockError struct {
	name string
	err  error
}

func (e *lockError) Error() string { return fmt.Sprintf("holdfast: %.200q: %v", e.name, e.err) }
func (e *lockError) Unwrap() error { return e.err }

// explain classifies err and adds the lock's name, unless it is nil or has one.
func (m *Mutex) explain(err error) error {
	if err == nil || m == nil || errors.As(err, new(*lockError)) {
		return err
	}
	return &lockError{m.terms.Name, classify(err)}
}

// lost turns the end of a lease into what its holder is told.
func (m *Mutex) lost(cause error) error {
	if cause == nil || cause == ErrClosed { //nolint:errorlint // a loss may wrap it too
		return m.explain(cause)
	}
	return &lockError{m.terms.Name, fmt.Errorf("%w: %w", ErrLost, cause)}
}
