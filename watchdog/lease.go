package watchdog

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second

	// firstCheck is a lease's age at its first check. Shorter holds pay nothing.
	firstCheck = 100 * time.Millisecond
	// checkBurst is how many checks in a row need no gap between them.
	checkBurst = 8
)

var (
	// ErrStale means that a lease was nearly over by the time it was granted.
	ErrStale = errors.New("the reply took longer than the lease allows")

	errTimeout = errors.New("the renewal timed out")
)

// Terms describe a lease. They do not change.
type Terms struct {
	Name     string
	Length   time.Duration
	Fixed    bool     // it is never renewed
	Strategy Strategy // may be nil
}

// Holder is what a lease belongs to. None of its methods may block.
type Holder interface {
	Terms() *Terms
	// Trust, unless it is 0, is the longest that one confirmation is relied on. A
	// longer lease is renewed as if it had this length; a fixed one, until its end.
	Trust() time.Duration
	// Renew asks for the lease to last for length. The outcome goes to
	// [Lease.Confirm], [Lease.Fail] or [Lease.Lose].
	Renew(length time.Duration, retry bool)
	// Check asks whether the lease still exists. A no goes to [Lease.Lose].
	Check()
	// Lost is called once, if the lease ends before [Lease.Stop].
	Lost(cause error)
}

// Lease is one lease's state, which its holder embeds. The watchdog's mutex
// guards it.
type Lease struct {
	dog    *Watchdog
	holder Holder
	link   link

	began   time.Duration
	stop    moment        // when the holder must stop
	margin  time.Duration // from then to the lease's end
	limit   time.Duration // the latest that stop can be; never, unless the lease is fixed
	next    time.Duration // when to renew or, while asking, to give up on the reply
	check   time.Duration // when to check
	checked time.Duration // when the checks so far would end, were they evenly spaced
	err     error         // the last failure; once Dead, the cause

	failures   int32 // in a row
	state      State
	asking     bool // a renewal is out
	consulting bool // its strategy is running
}

// Start begins l, whose grant was asked for at sent.
func (d *Watchdog) Start(l *Lease, holder Holder, sent time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed != nil {
		return d.closed
	}
	now, terms := d.now(), holder.Terms()
	*l = Lease{dog: d, holder: holder, began: now.mono, limit: never, next: never, check: now.mono + firstCheck}
	if terms.Fixed {
		l.limit = sent.Sub(d.epoch) + safePart(terms.Length)
	}
	d.prolongLocked(l, sent, l.trusted(terms.Length))
	if now.until(l.stop) < tick {
		return ErrStale
	}
	d.stats.Leases[Initial]++
	d.emitLocked(Acquired, &d.stats.Acquired, l)
	d.planLocked(l, sent.Sub(d.epoch)+l.trusted(terms.Length)/3, now)
	return nil
}

func (l *Lease) trusted(length time.Duration) time.Duration {
	return min(length, cmp.Or(l.holder.Trust(), length))
}

// safePart is how much of a lease its holder may use.
func safePart(length time.Duration) time.Duration { return length - length/8 }

// prolongLocked never brings the stop forward, since replies come in any order.
func (d *Watchdog) prolongLocked(l *Lease, sent time.Time, length time.Duration) bool {
	safe := min(safePart(length), l.limit-sent.Sub(d.epoch))
	stop := moment{sent.Sub(d.epoch) + safe, d.wall(sent) + safe}
	if l.margin != 0 && stop.mono <= l.stop.mono {
		return false
	}
	l.stop, l.margin = stop, length/8
	return true
}

// planLocked sets the next renewal for about at, and asks the strategy.
func (d *Watchdog) planLocked(l *Lease, at time.Duration, now moment) {
	if l.next, l.asking = never, false; l.stop.mono < l.limit {
		// Leases that are due at nearly the same time meet on one tick, and so
		// in one batch. None comes more than a 32nd of its wait early.
		grain := tick << bits.Len64(uint64(max(0, at-now.mono)/tick/64))
		l.next = max(at-at%grain, now.mono)
		d.consultLocked(l, l.holder.Terms(), max(0, at-now.mono), now)
	}
	d.fileLocked(l, now)
}

// renewalLength is what the next renewal asks for. A fixed lease's only restores
// what it was granted.
func (l *Lease) renewalLength(now moment) time.Duration {
	if terms := l.holder.Terms(); !terms.Fixed {
		return terms.Length
	}
	return l.trusted((l.limit-now.mono)/7*8 + tick)
}

// shortestWait keeps the last retries from crowding together without end.
func (l *Lease) shortestWait() time.Duration { return min(max(l.margin/8, tick), minBackoff) }

func (d *Watchdog) failLocked(l *Lease, err error, now moment) {
	l.err = err
	l.failures++
	d.moveLocked(l, Retrying)
	d.emitLocked(Retried, &d.stats.Retried, l)
	if l.failures == 3 {
		d.logLocked(&d.failing, "holdfast: renewals keep failing", l.holder.Terms().Name, l.err, now)
	}
	backoff := minBackoff << min(l.failures-1, 7)
	backoff = min(backoff+rand.N(backoff/2), maxBackoff)
	// As the stop nears, each wait is half of what is left, so that the last
	// try comes just before it.
	d.planLocked(l, now.mono+max(min(backoff, now.until(l.stop)/2), l.shortestWait()), now)
}

// overdue is the cause of loss when the stop has come.
func (l *Lease) overdue() error {
	switch {
	case l.stop.mono >= l.limit:
		return Expired
	case l.err != nil:
		return fmt.Errorf("%w: %w", Unreachable, l.err)
	}
	return Unreachable
}

func (d *Watchdog) loseLocked(l *Lease, cause error, now moment) {
	if l.state < Terminating {
		d.stats.HoldTime.Observe(now.mono - l.began)
	}
	d.endLocked(l, cause)
	var kind Cause
	errors.As(cause, &kind)
	d.emitLocked(Lost, &d.stats.Lost[kind], l)
	d.logLocked(&d.losing, "holdfast: lock lost", l.holder.Terms().Name, l.err, now)
}

func (d *Watchdog) endLocked(l *Lease, cause error) {
	l.err = cause
	d.wheel.remove(l)
	d.moveLocked(l, Dead)
}

func (d *Watchdog) moveLocked(l *Lease, to State) {
	d.stats.Leases[l.state]--
	if l.state = to; to != Dead {
		d.stats.Leases[to]++
	}
}

// update runs change if l stands, and loses l if change returns a cause. It
// reads the clock first, so nothing revives a lease whose stop has passed,
// though the wheel may not have seen that yet. It returns l's cause of loss.
func (l *Lease) update(change func(d *Watchdog, now moment) error) error {
	d := l.dog
	d.mu.Lock()
	if l.state >= Terminating {
		defer d.mu.Unlock()
		return l.err
	}
	now := d.now()
	var cause error
	if now.until(l.stop) <= 0 {
		cause = l.overdue()
	} else {
		cause = change(d, now)
	}
	if cause != nil {
		d.loseLocked(l, cause, now)
	}
	d.mu.Unlock()
	if cause != nil {
		l.holder.Lost(cause)
	}
	return cause
}

// Err returns the cause of loss, or nil. It reads the clock and does no I/O.
func (l *Lease) Err() error {
	return l.update(func(*Watchdog, moment) error { return nil })
}

// Expiry returns the earliest time at which the lease can run out.
func (l *Lease) Expiry() time.Time {
	l.dog.mu.Lock()
	defer l.dog.mu.Unlock()
	return time.Now().Add(l.dog.now().until(l.stop) + l.margin)
}

// Confirm reports that a request sent at sent made the lease last for length.
func (l *Lease) Confirm(sent time.Time, length time.Duration) {
	_ = l.update(func(d *Watchdog, now moment) error {
		d.confirmLocked(l, sent, length, now)
		return nil
	})
}

// Extend is Confirm for a fixed lease, whose end it moves.
func (l *Lease) Extend(sent time.Time, length time.Duration) {
	_ = l.update(func(d *Watchdog, now moment) error {
		l.limit = max(l.limit, sent.Sub(d.epoch)+safePart(length))
		d.confirmLocked(l, sent, length, now)
		return nil
	})
}

func (d *Watchdog) confirmLocked(l *Lease, sent time.Time, length time.Duration, now moment) {
	if length = l.trusted(length); d.prolongLocked(l, sent, length) {
		l.failures, l.err = 0, nil
		d.moveLocked(l, Running)
		d.stats.RenewalTime.Observe(now.mono - sent.Sub(d.epoch))
		d.emitLocked(Renewed, &d.stats.Renewed, l)
		d.planLocked(l, sent.Sub(d.epoch)+length/3, now)
	}
}

// Pass counts the end of one hold and the start of the next, on the same lease.
func (l *Lease) Pass() {
	_ = l.update(func(d *Watchdog, now moment) error {
		d.stats.HoldTime.Observe(now.mono - l.began)
		l.began = now.mono
		d.emitLocked(Released, &d.stats.Released, l)
		d.emitLocked(Acquired, &d.stats.Acquired, l)
		return nil
	})
}

// Fail reports that a renewal failed, so it is not known if the lease stands.
func (l *Lease) Fail(err error) {
	_ = l.update(func(d *Watchdog, now moment) error {
		if l.asking { // or else its timeout was counted
			d.failLocked(l, err, now)
		}
		return nil
	})
}

// Lose reports that the lease no longer exists. The cause matches [Deleted].
func (l *Lease) Lose(cause error) {
	_ = l.update(func(*Watchdog, moment) error { return cause })
}

// Recheck asks for a call of [Holder.Check] after wait. If there have been
// many of late, they come gap apart.
func (l *Lease) Recheck(wait, gap time.Duration) {
	_ = l.update(func(d *Watchdog, now moment) error {
		if at := max(now.mono+wait, l.checked-(checkBurst-1)*gap); at < l.check {
			l.check, l.checked = at, max(l.checked, now.mono)+gap
			d.fileLocked(l, now)
		}
		return nil
	})
}

// Stop ends renewal, ahead of a release. It returns the cause of loss, if the
// lease was lost first; if not, Finish must follow.
func (l *Lease) Stop() error {
	return l.update(func(d *Watchdog, now moment) error {
		l.err = nil
		d.wheel.remove(l)
		d.moveLocked(l, Terminating)
		d.stats.HoldTime.Observe(now.mono - l.began)
		return nil
	})
}

// Finish reports how the release went: err is nil, [Deleted] if there was
// nothing to release, or else why it failed. It does nothing unless Stop succeeded.
func (l *Lease) Finish(err error) {
	d := l.dog
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.state != Terminating {
		return
	}
	if errors.Is(err, Deleted) {
		d.loseLocked(l, err, d.now())
		return
	}
	d.endLocked(l, err)
	d.emitLocked(Released, &d.stats.Released, l)
	l.err = nil // a release that failed is no loss
}
