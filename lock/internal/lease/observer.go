package lease

import (
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/wheel"
	"github.com/holdfast/holdfast/watchdog"
)

// This file is what an observer hears, and what it may ask in return. None of that can
// make a Hold or move a deadline.

// firstReminder is a lease's age at its first CheckDue. Shorter holds pay nothing.
const firstReminder = 100 * time.Millisecond

// Observer hears of events in order, on a goroutine that nothing waits for.
type Observer struct {
	Observe func(Event)
	// Routine asks for every Acquired, Renewed and Released event. Without it, they
	// are sent only where a strategy or a check depends on them.
	Routine bool
}

// The kinds of event that only the library's own observer hears.
const (
	CheckDue      watchdog.EventKind = "check due"      // the time given to Lease.Remind has come
	SweepWanted   watchdog.EventKind = "sweep wanted"   // dead holders may be in the way
	RecordRefused watchdog.EventKind = "record refused" // a lease goes without its eviction record
)

// Event is one thing that happened to a lease.
type Event struct {
	Kind  watchdog.EventKind
	Terms *Terms
	Lease *Lease // nil for SweepWanted and RecordRefused

	IsLast   bool // the lease has ended
	Failures int  // renewals that have failed in a row
	Err      error
	HeldFor  time.Duration

	at, renewAt time.Duration
}

// RenewalWait returns the time from the event to the renewal that was then planned.
func (e *Event) RenewalWait() time.Duration { return e.renewAt - e.at }

// RenewAfter moves that renewal to wait after the event, unless it has been sent. It
// always leaves a quarter of the holder's time for retries.
func (e *Event) RenewAfter(wait time.Duration) {
	l := e.Lease
	_ = l.update(func(now moment) {
		if l.renewAt == e.renewAt && !l.renewing {
			l.renewAt = e.at + max(wheel.Tick, min(wait, now.until(l.deadline)/4*3))
			l.scheduleLocked(now)
		}
	})
}

// Remind asks for a CheckDue after wait. It reports false if one is due by then anyway.
func (l *Lease) Remind(wait time.Duration) (isEarlier bool) {
	_ = l.update(func(now moment) {
		if isEarlier = now.mono+wait < l.remindAt; isEarlier {
			l.remindAt = now.mono + wait
			l.scheduleLocked(now)
		}
	})
	return isEarlier
}

func (l *Lease) remindIfDueLocked(now moment) {
	if l.remindAt < now.mono+wheel.Tick {
		l.remindAt, l.reminded = never, true
		l.keeper.journal.events.Post(Event{Kind: CheckDue, Terms: l.terms, Lease: l})
	}
}

// Check asks Redis whether the field is still there. A no loses the lease. done gets the
// outcome, unless the lease has ended.
func (l *Lease) Check(done func(error)) {
	if l.err() != nil {
		return
	}
	r := l.request(0)
	r.TTL = time.Until(l.Expiry())
	l.keeper.conn.Send(r.Check(), func(call *conn.Call) { done(l.verify(call)) })
}
