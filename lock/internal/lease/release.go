package lease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// This file removes a lease from Redis. It is reached only through a Baton, or for a
// lease that never started, so no live Hold depends on what it removes.

var errReleased = errors.New("the lease was given up")

// Released is the outcome of giving up a lease.
type Released struct {
	// Err is nil if Redis still had the lease. It matches watchdog.Deleted if not.
	Err       error
	Listeners int  // how many clients heard of the release
	HandedOn  bool // the name may not have been freed, since a local caller took it over
}

// release is the progress of a lease's removal. Keeper.mu guards it.
type release struct {
	stage     stage
	keepUntil time.Duration // the name is to stay taken until then, for a MinHold
	giveUpAt  time.Duration // by then Redis has dropped the field anyway
	failures  int
	hasRecord bool
	isStray   bool // it is counted in Keeper.strays
	// mayHaveRun means that an earlier try or a replacement may have removed the field,
	// so finding it gone is no loss.
	mayHaveRun bool

	outcome Released      // so far
	decided chan struct{} // if not nil, callers wait for it to be closed
}

type stage uint8

const (
	notBegun stage = iota
	vacated        // a local caller is asking for the lease's place
	sending
	over
)

func (r *release) hasBegun() bool { return r != nil && r.stage != notBegun }

// beginRelease ends the lease, and returns the request that removes it, and the time.
// The caller must send that request, or call sendRelease or skipRelease.
func (l *Lease) beginRelease(keepUntil time.Duration) (script.Request, time.Duration) {
	k := l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.clock.elapsed()
	l.beginReleaseLocked(keepUntil, now)
	return l.releaseRequestLocked(now), now
}

func (l *Lease) beginReleaseLocked(keepUntil, now time.Duration) {
	k := l.keeper
	if l.ended == nil {
		l.ended = errReleased
	}
	k.wheel.Remove(&l.timer)
	k.releases++
	k.journal.releasing(l)
	if l.release == nil {
		l.release = new(release)
	}
	r := l.release
	r.stage, r.keepUntil, r.giveUpAt, r.hasRecord = sending, keepUntil, now+l.longest, l.wantsRecordLocked()
}

func (l *Lease) releaseRequestLocked(now time.Duration) script.Request {
	r := l.requestLocked(0)
	r.Record, r.Linger = l.release.hasRecord, max(0, l.release.keepUntil-now)
	return r
}

// markStray notes, until its release is over, that Redis may have granted l to a caller who
// never learnt of it.
func (l *Lease) markStray() {
	k := l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	l.release.isStray = true
	k.strays[l.terms.Key]++
}

// HasStray reports whether key may be busy only with a grant to this client that nobody holds.
func (k *Keeper) HasStray(key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.strays[key] > 0
}

// sendRelease sends one try, and does not wait for its reply.
func (l *Lease) sendRelease() {
	k := l.keeper
	k.mu.Lock()
	r := l.releaseRequestLocked(k.clock.elapsed())
	k.mu.Unlock()
	k.conn.Send(r.Release(), func(call *conn.Call) { l.released(call) })
}

// skipRelease ends a release that has nothing to remove.
func (l *Lease) skipRelease() {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	l.endReleaseLocked(Released{})
}

// released takes the reply to one try. After a failure, the wheel sends another, until
// the field must have expired anyway.
func (l *Lease) released(call *conn.Call) (_ Released, isOver bool) {
	k := l.keeper
	outcome, err := script.ParseOutcome(call)
	k.mu.Lock()
	defer k.mu.Unlock()
	r := l.release
	if outcome.Sweep {
		k.journal.events.Post(Event{Kind: SweepWanted, Terms: l.terms})
	}
	switch {
	case r.stage == over: // a replacement has answered first
		return r.outcome, true
	case err == nil:
		err = l.lossLocked(outcome.Fate)
	case r.hasRecord && l.record != isRecorded && MayRefuseRecord(err):
		// The lease has never had a record. The script may have failed half way.
		r.hasRecord, r.mayHaveRun = false, true
		k.scheduleLocked(l, 0, k.clock.elapsed())
		return Released{}, false
	case (conn.Transient(err) || l.hasStartedLocked() && conn.Code(err) != "") && !k.closed && k.clock.elapsed() < r.giveUpAt:
		r.failures++
		if !conn.Transient(err) { // a refusal may pass too, but no caller waits for that
			r.failures = max(r.failures, k.retry.Retries+1)
		}
		r.outcome.Err, r.mayHaveRun = err, r.mayHaveRun || retry.MayHaveRun(call) || MayRefuseRecord(err)
		if r.failures > k.retry.Retries {
			r.wakeCallers()
		}
		now := k.clock.elapsed()
		k.scheduleLocked(l, now+retry.Pause(r.failures, retry.Took(call)), now)
		return r.outcome, r.failures > k.retry.Retries
	}
	l.endReleaseLocked(Released{Err: err, Listeners: outcome.Listeners})
	return r.outcome, true
}

func (l *Lease) hasStartedLocked() bool { return l.deadline != moment{} }

// lossLocked returns the loss that a release's reply shows, or nil.
func (l *Lease) lossLocked(fate script.Fate) error {
	switch {
	case fate != script.Gone:
		return causeOf(fate)
	case l.release.mayHaveRun:
		return nil
	case l.keeper.clock.now().until(l.deadline)+l.margin < 0:
		return conn.ErrNoAnswer // the field may just have expired, after its holder was done
	}
	return watchdog.Deleted
}

func (l *Lease) endReleaseLocked(outcome Released) {
	k, r := l.keeper, l.release
	r.stage, r.outcome = over, outcome
	r.wakeCallers()
	k.wheel.Remove(&l.timer)
	k.releases--
	if key := l.terms.Key; r.isStray {
		if k.strays[key]--; k.strays[key] == 0 {
			delete(k.strays, key)
		}
	}
	k.journal.released(l, outcome.Err)
}

func (r *release) wakeCallers() {
	if r.decided != nil {
		close(r.decided)
		r.decided = nil
	}
}

// awaitRelease returns the outcome of the lease's release, or what is known of it after
// timeout, after the client's retries, or when ctx ends.
func (l *Lease) awaitRelease(ctx context.Context, timeout time.Duration) Released {
	k := l.keeper
	k.mu.Lock()
	if l.release == nil {
		l.release = new(release)
	}
	r := l.release
	mustWait := r.stage != over && r.failures <= k.retry.Retries && timeout > 0
	if mustWait && r.decided == nil {
		r.decided = make(chan struct{})
	}
	decided := r.decided
	k.mu.Unlock()
	if mustWait {
		select {
		case <-decided:
		case <-time.After(timeout):
		case <-ctx.Done():
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.stage != over {
		return Released{Err: cmp.Or(r.outcome.Err, conn.ErrNoAnswer)}
	}
	return r.outcome
}

// cleanupTimeout is how long to wait for a release whose outcome nobody needs, so that
// normally it is done by the time that the caller looks.
func (l *Lease) cleanupTimeout() time.Duration {
	if l.keeper.conn.Unreachable(l.terms.Key) > 0 {
		return 0
	}
	return l.keeper.retry.Grace() / 3
}
