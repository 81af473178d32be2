package single

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// Hold is what a successful Lock has: an [Own], a share of one, or a set of Holds. Its
// errors are ready for users. Only one of Unlock, Abandon and Detach may succeed.
type Hold interface {
	// Signal returns the record of its end.
	Signal() *lease.Signal
	// Err returns nil while it is live. It reads the clock.
	Err() error
	Expiry() time.Time
	Extend(ctx context.Context, ttl time.Duration) error
	// Unlock ends it, and only then gives up what it has in Redis.
	Unlock() error
	// Abandon is Unlock for a Hold that no caller has used.
	Abandon()
	// Only returns the one Own that it stands for, or nil for a set.
	Only() *Own
	// Parts returns every Own that it stands for. There is at least one.
	Parts() []*Own
}

// Own is the hold of one Lock.
type Own struct {
	*lease.Hold
	Lock *Lock
}

// Only implements Hold.
func (o *Own) Only() *Own { return o }

// Parts implements Hold.
func (o *Own) Parts() []*Own { return []*Own{o} }

// Expiry implements Hold.
func (o *Own) Expiry() time.Time { return o.Lease().Expiry() }

// Unlock implements Hold.
func (o *Own) Unlock() error {
	baton, lost := o.Finish()
	if baton == nil {
		return o.Lock.WrapErr(lost)
	}
	err := o.Lock.Client.Room.Unlock(&o.Lock.Terms, baton)
	if lost != nil {
		return lost
	}
	return o.wrapReleaseErr(err)
}

// Abandon implements Hold.
func (o *Own) Abandon() {
	if baton := o.Hold.Abandon(); baton != nil {
		_ = o.Lock.Client.Room.Unlock(&o.Lock.Terms, baton)
	}
}

// Detach ends the hold, and returns a ticket with which another process can take the lock
// over. After an error, the lock is released.
func (o *Own) Detach(ctx context.Context) (ticket string, _ error) {
	baton, lost := o.Finish()
	if baton == nil {
		return "", o.Lock.WrapErr(lost)
	}
	if lost != nil {
		_ = o.Lock.Client.Room.Unlock(&o.Lock.Terms, baton)
		return "", lost
	}
	if err := baton.Detach(ctx); err != nil {
		return "", o.wrapReleaseErr(err)
	}
	return script.Ticket{ID: o.Lease().ID(), Noted: o.Lock.Note != ""}.Format(o.Lock.Key), nil
}

func (o *Own) wrapReleaseErr(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, watchdog.Deleted):
		return fault.Lost(o.Lock.Name(), err)
	case conn.Transient(err):
		err = fmt.Errorf("release not confirmed: %w", err)
	}
	return o.Lock.WrapErr(err)
}

// CancelOrAbandon cancels a child of a caller's context, under which *hold may have been
// taken. That calls methods of the caller's context. If one panics, the caller will never
// get the hold, so it is given up.
func CancelOrAbandon(cancel context.CancelFunc, hold *Hold) {
	hasPanicked := true
	defer func() {
		if hasPanicked && *hold != nil {
			(*hold).Abandon()
		}
	}()
	cancel()
	hasPanicked = false
}
