package lease

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/wheel"
	"github.com/holdfast/holdfast/watchdog"
)

// Lease is one field in a lock's Hash. Its exported methods can end it or read it, and
// can never prolong it.
type Lease struct {
	keeper *Keeper
	terms  *Terms
	serial uint64
	token  int64 // set by start

	// Keeper.mu guards the remaining fields.

	// deadline is when the holder must stop.
	//
	// Invariant: deadline <= sent + 7/8*ttl for some grant or renewal that counted,
	// so it comes before the field expires in Redis, and before a quarantine ends.
	deadline moment
	margin   time.Duration // that last eighth of ttl
	limit    time.Duration // the latest that deadline can be: never, unless the lease is fixed
	// hold is the current user of the lease, or nil while a Baton has it.
	//
	// Invariant: every other Hold that the lease has had has ended.
	hold *Hold
	// ended is why the lease can no longer be used. Once set, it never changes.
	ended error

	timer     wheel.Timer[*Lease]
	longest   time.Duration // the longest TTL ever asked for, whether or not that was answered
	passUntil time.Duration // see pass
	heldSince time.Duration // when its current Hold began
	release   *release      // nil until it is needed

	renewAt     time.Duration // when to renew or, while renewing, to give up on the reply
	remindAt    time.Duration // when to tell the observer that a check is due
	lastFailure error         // of a renewal
	failures    uint16        // renewals that have failed in a row
	renewing    bool          // a renewal is in flight
	reminded    bool          // the observer has had a CheckDue, and so must hear of the end
	hasBaton    bool          // its last Hold has made a Baton, which has not been used
	unchecked   int8          // see pass
	record      recordState
	state       watchdog.State // for statistics and events only
}

func (k *Keeper) newLease(terms *Terms) *Lease {
	l := &Lease{keeper: k, terms: terms, serial: k.serials.next(terms), limit: never}
	l.timer.Value, l.state = l, watchdog.Dead
	return l
}

// ID returns the holder's name in Redis.
func (l *Lease) ID() script.ID { return script.ID{Client: l.keeper.id, Serial: l.serial} }

// Field returns the lease's field in the lock's Hash.
func (l *Lease) Field() string { return l.terms.Kind.Field(l.ID()) }

// requestLocked begins a request that may give the field that TTL.
func (l *Lease) requestLocked(ttl time.Duration) script.Request {
	l.longest = max(l.longest, ttl)
	t := l.terms
	return script.Request{
		Conn: l.keeper.conn, Kind: t.Kind, Key: t.Key, ID: l.ID(), TTL: ttl,
		Permits: t.Permits, Weight: t.Weight, Fenced: t.Fenced, Note: t.Note, Record: l.wantsRecordLocked(),
	}
}

func (l *Lease) request(ttl time.Duration) script.Request {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.requestLocked(ttl)
}

// trusted returns for how much of ttl one answer from Redis may be relied on.
func (l *Lease) trusted(ttl time.Duration) time.Duration {
	// If Redis loses the field, rivals pause for the lock's lease or for the quarantine,
	// whichever is shorter. They know nothing of an extension.
	if quarantine := l.keeper.conn.Quarantine(); quarantine > 0 {
		ttl = min(ttl, l.terms.Length, quarantine)
	}
	// Redisson's readers can cut another reader's TTL to their own.
	if cut := l.terms.Kind.Trust; cut > 0 {
		ttl = min(ttl, cut)
	}
	return ttl
}

// usable returns how much of ttl a holder may use. The last eighth allows for a late
// timer, and for clocks that run at slightly different rates.
func usable(ttl time.Duration) time.Duration { return ttl - ttl/8 }

// start begins the lease, from a grant that counts and that was asked for at sentAt.
// The caller began to wait at began.
func (l *Lease) start(sentAt time.Time, token int64, recorded bool, began time.Duration) (*Hold, error) {
	k, sent := l.keeper, l.keeper.clock.at(sentAt)
	hold := &Hold{lease: l}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil, conn.ErrClosed
	}
	if l.terms.Fixed {
		l.limit = sent.mono + usable(l.terms.Length)
	}
	ttl := l.trusted(l.terms.Length)
	l.deadline, l.margin = sent.add(usable(ttl)), ttl/8
	now := k.clock.now()
	if now.until(l.deadline) < wheel.Tick {
		return nil, ErrStale
	}
	l.hold, l.token = hold, token
	l.heldSince, l.passUntil, l.remindAt = now.mono, sent.mono+PassWindow, now.mono+firstReminder
	l.recordCountedLocked(recorded)
	l.planRenewalLocked(sent.mono+ttl/3, now)
	k.journal.acquired(l, now.mono, began)
	return hold, nil
}

// update runs change if the lease stands. It reads the clock first, so nothing can
// revive a lease whose deadline has passed, even if the timer is late. If the lease
// has ended by the time update returns, so has its Hold. It returns why, or nil.
func (l *Lease) update(change func(now moment)) error {
	k := l.keeper
	k.mu.Lock()
	now := k.clock.now()
	l.expireLocked(now)
	if l.ended == nil {
		change(now)
	}
	cause, hold := l.ended, l.hold
	k.mu.Unlock()
	if cause != nil && hold != nil {
		_ = hold.signal.End(fault.Lost(l.terms.Name(), cause))
	}
	return cause
}

// err returns why the lease has ended, or nil.
func (l *Lease) err() error { return l.update(func(moment) {}) }

// expireLocked ends the lease if its deadline has passed.
func (l *Lease) expireLocked(now moment) {
	if l.ended == nil && now.until(l.deadline) <= 0 {
		l.loseLocked(l.overdueLocked(), now)
	}
}

// overdueLocked returns the cause of loss for a lease whose deadline has come.
func (l *Lease) overdueLocked() error {
	switch {
	case l.deadline.mono >= l.limit:
		return watchdog.Expired
	case l.lastFailure != nil:
		return fmt.Errorf("%w: %w", watchdog.Unreachable, l.lastFailure)
	}
	return watchdog.Unreachable
}

// Lose ends the lease and its Hold. The name stays taken until the holder unlocks or
// the field expires.
func (l *Lease) Lose(cause error) {
	_ = l.update(func(now moment) { l.loseLocked(cause, now) })
}

func (l *Lease) loseLocked(cause error, now moment) {
	k := l.keeper
	l.ended = cause
	k.wheel.Remove(&l.timer)
	if cause == fault.ErrRevoked || cause == watchdog.Vetoed { //nolint:errorlint // neither is ever wrapped here
		// Only the holder's Unlock frees this name early, so Keeper.Holding counts it.
		k.scheduleLocked(l, now.mono+now.until(l.deadline)+l.margin, now.mono)
	}
	k.journal.lost(l, cause, now.mono)
}

// scheduleLocked sets the lease's timer for the first thing that is due, which is
// never later than its deadline.
func (l *Lease) scheduleLocked(now moment) {
	l.keeper.scheduleLocked(l, min(now.mono+now.until(l.deadline), l.renewAt, l.remindAt), now.mono)
}

// visitLocked does what is due when the lease's timer fires.
func (l *Lease) visitLocked(now moment, todo *chores) {
	switch {
	case l.ended != nil:
		l.keeper.wheel.Remove(&l.timer)
		if l.release.hasBegun() {
			l.release.stage = sending
			todo.release = append(todo.release, l)
		}
	case now.until(l.deadline) < wheel.Tick:
		l.loseLocked(l.overdueLocked(), now)
		todo.tell = append(todo.tell, l)
	default:
		l.remindIfDueLocked(now)
		if l.isRenewalDueLocked(now) {
			todo.renew = append(todo.renew, l)
		}
		l.scheduleLocked(now)
	}
}

// verify reads a reply that says whether the field exists. It returns nil only for a
// yes that counts. A no loses the lease.
func (l *Lease) verify(call *conn.Call) error {
	outcome, err := script.ParseOutcome(call)
	if err != nil {
		return err
	}
	cause := causeOf(outcome.Fate)
	if cause != nil {
		l.Lose(cause)
	}
	return cause
}

// causeOf returns why a hold that Redis no longer has was lost, or nil if it has it.
func causeOf(fate script.Fate) error {
	switch fate {
	case script.Live:
		return nil
	case script.Revoked:
		return fault.ErrRevoked
	}
	return watchdog.Deleted
}

// confirm takes a renewal that counts, which was sent at sentAt with the TTL
// asked. Nothing else moves the deadline. An extension also moves a fixed lease's end.
func (l *Lease) confirm(sentAt time.Time, asked time.Duration, recorded, isExtension bool) {
	sent, ttl := l.keeper.clock.at(sentAt), l.trusted(asked)
	_ = l.update(func(now moment) {
		l.recordCountedLocked(recorded)
		if isExtension {
			l.limit = max(l.limit, sent.mono+usable(asked))
		}
		deadline := sent.add(min(usable(ttl), l.limit-sent.mono))
		if deadline.mono <= l.deadline.mono { // replies come in any order
			if l.renewAt == never { // which an extension may have made untrue
				l.planRenewalLocked(sent.mono+ttl/3, now)
			}
			return
		}
		l.deadline, l.margin = deadline, ttl/8
		l.failures, l.lastFailure = 0, nil
		l.planRenewalLocked(sent.mono+ttl/3, now)
		l.keeper.journal.renewed(l, now.mono, sent.mono)
	})
}

// Expiry returns the earliest time at which the lease can run out.
func (l *Lease) Expiry() time.Time {
	k := l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	return now.Add(k.clock.at(now).until(l.deadline) + l.margin)
}
