package lease

import (
	"errors"
	"time"

	"github.com/holdfast/holdfast/lock/internal/mailbox"
	"github.com/holdfast/holdfast/watchdog"
)

// journal keeps a Keeper's statistics, and queues its events. Of a lease, it changes
// only the state that it reports. Keeper.mu guards it.
type journal struct {
	events   mailbox.Mailbox[Event] // which needs no other mutex
	routine  bool                   // see Observer
	stats    watchdog.Stats
	waitTime watchdog.Histogram
}

// Stats returns the counters as they stand, and how long grants were waited for.
func (k *Keeper) Stats() (_ watchdog.Stats, waitTime watchdog.Histogram) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.journal.stats, k.journal.waitTime
}

func (j *journal) move(l *Lease, to watchdog.State) {
	if l.state != watchdog.Dead {
		j.stats.Leases[l.state]--
	}
	if l.state = to; to != watchdog.Dead {
		j.stats.Leases[to]++
	}
}

func (j *journal) report(l *Lease, kind watchdog.EventKind, err error, now time.Duration) {
	isLast := l.state == watchdog.Dead
	if j.routine || l.terms.Strategy != nil || err != nil || isLast && l.reminded {
		j.events.Post(Event{
			Kind: kind, Terms: l.terms, Lease: l, IsLast: isLast, Failures: int(l.failures), Err: err,
			HeldFor: now - l.heldSince, at: now, renewAt: l.renewAt,
		})
	}
}

func (j *journal) acquired(l *Lease, now, began time.Duration) {
	if l.state == watchdog.Dead {
		j.move(l, watchdog.Initial)
	}
	j.stats.Acquired++
	j.waitTime.Observe(now - began)
	j.report(l, watchdog.Acquired, nil, now)
}

func (j *journal) passed(l *Lease, now, began time.Duration) {
	j.stats.Released++
	j.report(l, watchdog.Released, nil, now)
	j.acquired(l, now, began)
}

func (j *journal) renewed(l *Lease, now, sent time.Duration) {
	j.move(l, watchdog.Running)
	j.stats.Renewed++
	j.stats.RenewalTime.Observe(now - sent)
	j.report(l, watchdog.Renewed, nil, now)
}

func (j *journal) retried(l *Lease, now time.Duration) {
	j.move(l, watchdog.Retrying)
	j.stats.Retried++
	j.report(l, watchdog.Retried, l.lastFailure, now)
}

func (j *journal) finished(l *Lease, now time.Duration) { j.stats.HoldTime.Observe(now - l.heldSince) }

func (j *journal) lost(l *Lease, cause error, now time.Duration) {
	if l.hold != nil {
		j.finished(l, now)
	}
	var kind watchdog.Cause
	errors.As(cause, &kind)
	j.move(l, watchdog.Dead)
	j.stats.Lost[kind]++
	j.report(l, watchdog.Lost, cause, now)
}

func (j *journal) closed(l *Lease) { j.move(l, watchdog.Dead) }

func (j *journal) releasing(l *Lease) {
	if l.state != watchdog.Dead {
		j.move(l, watchdog.Terminating)
	}
}

// released counts the end of a release, unless the lease was lost first or never started.
func (j *journal) released(l *Lease, err error) {
	switch {
	case l.state == watchdog.Dead:
	case errors.Is(err, watchdog.Deleted):
		j.lost(l, err, l.heldSince)
	default:
		j.move(l, watchdog.Dead)
		j.stats.Released++
		j.report(l, watchdog.Released, err, l.heldSince)
	}
}
