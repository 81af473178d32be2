package lease

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/wheel"
)

// This file sends renewals. Lease.renew matters to safety, because it tells Lease.confirm
// what was asked for and when. The rest decides only when to renew, and so whether a hold
// survives an outage.

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// maxReplyWait is how long a renewal goes unanswered before another is sent.
	maxReplyWait = 3 * time.Second
)

var errRenewalTimeout = errors.New("the renewal timed out")

// planRenewalLocked sets the next renewal for about at. A fixed lease needs none once
// its deadline has reached its limit.
func (l *Lease) planRenewalLocked(at time.Duration, now moment) {
	l.renewAt, l.renewing = never, false
	if l.deadline.mono < l.limit {
		// Rounding down makes leases that are due at nearly the same time meet on one
		// tick, and so in one batch. None comes more than a 32nd of its wait early.
		grain := wheel.Tick << bits.Len64(uint64(max(0, at-now.mono)/wheel.Tick/64))
		l.renewAt = max(at-at%grain, now.mono)
	}
	l.scheduleLocked(now)
}

// isRenewalDueLocked reports whether to send a renewal now. If so, it counts that
// renewal as in flight.
func (l *Lease) isRenewalDueLocked(now moment) bool {
	switch {
	case l.renewAt >= now.mono+wheel.Tick:
		return false
	case l.hold == nil: // a lease whose Baton nobody uses must run out
		l.renewAt = now.mono + l.shortestWait()
		return false
	case l.renewing: // the request stays in flight, and still counts if its answer comes
		l.failedLocked(errRenewalTimeout, now)
		return false
	}
	// Half of the time that is left is kept for a retry.
	l.renewing = true
	l.renewAt = now.mono + min(maxReplyWait, max(now.until(l.deadline)/2, l.shortestWait()))
	return true
}

// shortestWait keeps the last retries before the deadline from crowding together.
func (l *Lease) shortestWait() time.Duration { return min(max(l.margin/8, wheel.Tick), minBackoff) }

// renew sends one renewal, and does not wait for its reply.
func (l *Lease) renew() {
	k, t := l.keeper, l.terms
	k.mu.Lock()
	ttl, class := t.Length, conn.Priority
	if t.Fixed { // it asks only for what is left of the lease
		ttl = l.trusted(max(0, l.limit-k.clock.elapsed())/7*8 + wheel.Tick)
	}
	if l.failures > 0 {
		class = conn.Fresh
	}
	r := l.requestLocked(ttl)
	k.mu.Unlock()
	r.Steady = !t.Fixed && t.MinHold == 0 // every request has had this TTL, so it cannot shorten the key's
	recorded := r.Record
	k.conn.Send(r.Renew(class), func(call *conn.Call) {
		switch err := l.verify(call); {
		case err == nil:
			l.confirm(call.Sent, ttl, recorded, false)
		case l.recordRefused(recorded, err):
			l.renew()
		default:
			l.failed(err)
		}
	})
}

func (l *Lease) failed(err error) {
	_ = l.update(func(now moment) {
		if l.renewing { // or else it was counted when it timed out
			l.failedLocked(err, now)
		}
	})
}

func (l *Lease) failedLocked(err error, now moment) {
	l.lastFailure = err
	l.failures = max(l.failures, l.failures+1) // it does not wrap round
	backoff := minBackoff << min(l.failures-1, 7)
	backoff = min(backoff+rand.N(backoff/2), maxBackoff)
	// As the deadline nears, each wait is half of what is left, so that the last try
	// comes just before it.
	l.planRenewalLocked(now.mono+max(min(backoff, now.until(l.deadline)/2), l.shortestWait()), now)
	l.keeper.journal.retried(l, now.mono)
}
