package lock

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/watchdog"
)

const (
	defaultLease = 30 * time.Second
	minLease     = 10 * time.Millisecond
	maxLease     = 365 * 24 * time.Hour
	maxName      = 4096
	maxNote      = 4096
)

// Option sets something about a lock. Of two that conflict, the later wins. A
// bad value is an error from Lock, before anything is sent.
type Option func(*options)

type options struct {
	lock    single.Lock
	maxWait time.Duration
}

// noDetails is shared by all locks that set none, and never changes.
var noDetails = &lease.Details{Weight: 1}

func (o *options) ownDetails() *lease.Details {
	if o.lock.Details == noDetails {
		details := *noDetails
		o.lock.Details = &details
	}
	return o.lock.Details
}

// Lease sets how long the lock outlives a holder that has died: 10 ms to a
// year, and 30 s by default. The watchdog renews it every third of that.
func Lease(d time.Duration) Option {
	return func(o *options) { o.lock.Length, o.lock.Fixed = d, false }
}

// FixedLease sets a lease that ends after d, unless [Held.Extend] prolongs it.
func FixedLease(d time.Duration) Option {
	return func(o *options) { o.lock.Length, o.lock.Fixed = d, true }
}

// Renewal lets a strategy choose when to renew, and whether to go on.
func Renewal(strategy watchdog.Strategy) Option {
	return func(o *options) { o.ownDetails().Strategy = strategy }
}

// Fenced gives each hold a token that is greater than every earlier one for
// the name. The name's counter stays in Redis for good.
func Fenced() Option {
	return func(o *options) { o.lock.Fenced = true }
}

// Fair serves a mutex's callers strictly in order of arrival, in the queue of Redisson's
// fair lock. Without it, clients take turns in order of arrival, and each may serve
// several of its own callers in one turn. It is an error on other kinds of lock.
func Fair() Option {
	return func(o *options) { o.lock.Kind = script.Fair }
}

// Weight has a semaphore's lock take n permits as one hold, all or none. It is an error
// on other kinds of lock, or if n is below 1, above the semaphore's limit or above 10,000.
func Weight(n int) Option {
	return func(o *options) { o.ownDetails().Weight = n }
}

// MaxWait bounds the whole of Lock. If the lock is still busy after d, the error is
// [ErrBusy]. If Redis has not answered 0.1 s after d, or by 1 s if that is later, it is
// [ErrUnavailable]. Unlike a context's deadline, it does not bound the function given
// to Do. At 0 or less, Lock does not wait for a busy lock.
func MaxWait(d time.Duration) Option {
	return func(o *options) { o.maxWait = max(0, d) }
}

// MinHold keeps the name taken for at least d from the grant, even after Unlock
// or a crash. So a short cron job runs once across hosts whose clocks differ.
func MinHold(d time.Duration) Option {
	return func(o *options) { o.ownDetails().MinHold = d }
}

// Note stores up to 4 KB with each hold, such as an address or a reason, and the
// time of its grant. [Mutex.Status] and [Mutex.Watch] show them to anyone.
func Note(text string) Option {
	return func(o *options) { o.ownDetails().Note = text }
}

// OnlyHolder has [Mutex.Revoke] and [Mutex.ForceUnlock] act on the holder with
// this ID alone. If it does not hold the lock, they give [ErrNotHeld].
func OnlyHolder(id string) Option {
	return func(o *options) { o.ownDetails().OnlyHolder = cmp.Or(id, "(empty)") } // an empty ID must not mean all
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
	switch name := o.lock.Name(); {
	case name == "" || len(name) > maxName:
		return fmt.Errorf("a name has 1 to %d bytes, not %d", maxName, len(name))
	case o.lock.MinHold < 0 || o.lock.MinHold > maxLease:
		return fmt.Errorf("MinHold is 0 to 365 days, not %v", o.lock.MinHold)
	case len(o.lock.Note) > maxNote:
		return fmt.Errorf("a note has at most %d bytes, not %d", maxNote, len(o.lock.Note))
	default:
		return checkLease(o.lock.Length)
	}
}

func checkLease(d time.Duration) error {
	if d < minLease || d > maxLease {
		return fmt.Errorf("a lease is %v to 365 days, not %v", minLease, d)
	}
	return nil
}
