package lock

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast/holdfast/watchdog"
)

const (
	defaultLease = 30 * time.Second
	minLease     = 10 * time.Millisecond
	maxLease     = 365 * 24 * time.Hour
	maxName      = 4096
	maxNote      = 4096

	forever = time.Duration(math.MaxInt64)
)

// Option sets something about a lock. Of two that conflict, the later wins. A
// bad value is an error from Lock, before anything is sent.
type Option func(*options)

type options struct {
	terms         watchdog.Terms
	wait, minHold time.Duration
	*details
	fenced, fair bool
}

// details are the settings that few locks have. They are apart so that the others
// take less memory.
type details struct {
	note, holder string
	permits      int
}

var noDetails = &details{} // never changed

func (o *options) ownDetails() *details {
	if o.details == noDetails {
		o.details = &details{}
	}
	return o.details
}

// Lease sets how long the lock outlives a holder that has died: 10 ms to a
// year, and 30 s by default. The watchdog renews it every third of that.
func Lease(d time.Duration) Option {
	return func(o *options) { o.terms.Length, o.terms.Fixed = d, false }
}

// FixedLease sets a lease that is not renewed. [Held.Extend] prolongs it.
func FixedLease(d time.Duration) Option {
	return func(o *options) { o.terms.Length, o.terms.Fixed = d, true }
}

// Renewal lets a strategy choose when to renew, and whether to go on.
func Renewal(strategy watchdog.Strategy) Option {
	return func(o *options) { o.terms.Strategy = strategy }
}

// Fenced gives each hold a token that is greater than every earlier one for
// the name. The name's counter stays in Redis for good.
func Fenced() Option {
	return func(o *options) { o.fenced = true }
}

// Fair serves a mutex's waiters in order of arrival, across all clients that
// ask for that. It is an error on other kinds of lock.
func Fair() Option {
	return func(o *options) { o.fair = true }
}

// MaxWait bounds the wait for a busy lock, after which the error is [ErrBusy],
// or [ErrUnavailable] if that was the last thing known.
// Unlike a context's deadline, it does not bound the function given to Do. At 0
// or less, Lock is TryLock. Only Redis can say that a lock is busy, so until it
// has answered once, the retries go on past d.
func MaxWait(d time.Duration) Option {
	return func(o *options) { o.wait = max(0, d) }
}

// MinHold keeps the name taken for at least d from the grant, even after Unlock
// or a crash. So a short cron job runs once across hosts whose clocks differ.
func MinHold(d time.Duration) Option {
	return func(o *options) { o.minHold = d }
}

// Note stores up to 4 KB with each hold, such as an address or a reason, and the
// time of its grant. [Mutex.Status] and [Mutex.Watch] show them to anyone.
func Note(text string) Option {
	return func(o *options) { o.ownDetails().note = text }
}

// OnlyHolder has [Mutex.Revoke] and [Mutex.ForceUnlock] act on the holder with
// this ID alone. If it does not hold the lock, they give [ErrNotHeld].
func OnlyHolder(id string) Option {
	return func(o *options) { o.ownDetails().holder = cmp.Or(id, "(empty)") } // an empty ID must not mean all
}

func (o *options) apply(opts []Option) error {
	for _, option := range opts {
		if option == nil {
			return errors.New("an Option is nil")
		}
		option(o)
	}
	return nil
}

func (o *options) check() error {
	switch name, lease := o.terms.Name, o.terms.Length; {
	case name == "" || len(name) > maxName:
		return fmt.Errorf("a name has 1 to %d bytes, not %d", maxName, len(name))
	case o.minHold < 0 || o.minHold > maxLease:
		return fmt.Errorf("MinHold is 0 to 365 days, not %v", o.minHold)
	case len(o.note) > maxNote:
		return fmt.Errorf("a note has at most %d bytes, not %d", maxNote, len(o.note))
	default:
		return checkLease(lease)
	}
}

func checkLease(d time.Duration) error {
	if d < minLease || d > maxLease {
		return fmt.Errorf("a lease is %v to 365 days, not %v", minLease, d)
	}
	return nil
}
