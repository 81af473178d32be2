package lock

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
)

// Errors, for errors.Is.
var (
	// ErrBusy means that Redis said that another owner has the lock. An outage
	// is never ErrBusy.
	ErrBusy = errors.New("lock is busy")

	// ErrLost means that the lock can no longer be trusted. The error also
	// matches the watchdog.Cause of that.
	ErrLost = errors.New("lock lost")

	// ErrNotHeld means that the hold was already unlocked.
	ErrNotHeld = errors.New("lock is not held")

	// ErrDeadlock means that the caller would wait for a hold of its own.
	ErrDeadlock = errors.New("deadlock")

	// ErrNotLock means that the name holds other data, which is left as it is,
	// or a semaphore with another number of permits.
	ErrNotLock = errors.New("the key holds something other than this lock")

	// ErrUnconfirmed means that replicas did not confirm a grant, so it was undone.
	ErrUnconfirmed = conn.ErrUnconfirmed

	// ErrClosed means that the client was closed, or is shutting down.
	ErrClosed = conn.ErrClosed
)

// errReply is a reply that no script of ours gives.
var errReply = errors.New("unexpected reply from Redis")

// explain adds the lock's name to err, unless that is nil.
func (m *Mutex) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case conn.Code(err) == "WRONGTYPE":
		err = fmt.Errorf("%w: %w", ErrNotLock, err)
	}
	return fmt.Errorf("holdfast: %.200q: %w", m.terms.Name, err)
}

// lost turns the end of a lease into what its holder is told.
func (m *Mutex) lost(cause error) error {
	if cause == nil || cause == ErrClosed { //nolint:errorlint // a loss may wrap it too
		return m.explain(cause)
	}
	return m.explain(fmt.Errorf("%w: %w", ErrLost, cause))
}
