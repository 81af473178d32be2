package watchdog

import (
	"fmt"
	"time"
)

const (
	// maxBacklog is how many events a listener may fall behind by.
	maxBacklog = 1 << 16
	// warnEvery is the least time between two log lines of one kind.
	warnEvery = 10 * time.Second
)

// State is a stage in a lease's life.
type State uint8

// The states.
const (
	Initial     State = iota // granted, and not renewed yet
	Running                  // its last renewal was confirmed
	Retrying                 // its last renewal failed, but it still stands
	Terminating              // its release is under way
	Dead                     // released or lost, for good
)

func (s State) String() string {
	return [...]string{"initial", "running", "retrying", "terminating", "dead"}[s]
}

// Cause is why a lease was lost. The loss's error matches it under errors.Is.
type Cause uint8

// The causes.
const (
	Deleted     Cause = iota // the server no longer has it
	Unreachable              // no renewal was confirmed in time
	Expired                  // it was fixed, and its time is up
	Vetoed                   // its strategy ended it
)

func (c Cause) Error() string {
	return [...]string{"deleted", "unreachable", "expired", "vetoed"}[c]
}

// EventKind says what happened to a lease.
type EventKind string

// The kinds of event. Retried means that a renewal failed.
const (
	Acquired EventKind = "acquired"
	Renewed  EventKind = "renewed"
	Retried  EventKind = "retried"
	Lost     EventKind = "lost"
	Released EventKind = "released"
)

// Event is one thing that happened to a lease.
type Event struct {
	Kind     EventKind
	Name     string
	Failures int   // renewals that have failed in a row
	Err      error // for Retried, Lost, and a Released that Redis did not confirm
}

// Listener hears of events in order, in a goroutine of its own. If it falls
// far behind, it misses events, and [Stats] counts them. A panic is logged.
type Listener func(Event)

// mailbox holds one listener's backlog. It has a goroutine while it has mail.
type mailbox struct {
	listener Listener
	events   []Event
	open     bool
}

func (d *Watchdog) emitLocked(kind EventKind, count *uint64, l *Lease) {
	*count++
	for i := range d.mailboxes {
		m := &d.mailboxes[i]
		if len(m.events) == maxBacklog {
			d.stats.DroppedEvents++
			continue
		}
		m.events = append(m.events, Event{kind, l.holder.Terms().Name, int(l.failures), l.err})
		if !m.open {
			m.open = true
			go d.deliver(m)
		}
	}
}

func (d *Watchdog) deliver(m *mailbox) {
	for {
		d.mu.Lock()
		events := m.events
		m.events, m.open = nil, len(events) > 0
		d.mu.Unlock()
		if len(events) == 0 {
			return
		}
		for _, e := range events {
			d.guard("listener", func() { m.listener(e) })
		}
	}
}

// guard runs users' code, whose panic must not end every lease in the process.
func (d *Watchdog) guard(role string, f func()) {
	defer func() {
		if p := recover(); p != nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.logLocked(&d.panicking, "holdfast: a "+role+" panicked", "", fmt.Errorf("%v", p), d.now())
		}
	}()
	f()
}

// sampler lets one log line through at a time, and counts the rest.
type sampler struct {
	quietUntil time.Duration
	skipped    int
}

func (d *Watchdog) logLocked(s *sampler, msg, name string, err error, now moment) {
	if now.mono < s.quietUntil || d.closed != nil {
		s.skipped++
		return
	}
	skipped := s.skipped
	d.running.Go(func() { d.logger.Warn(msg, "lock", name, "err", err, "skipped", skipped) })
	*s = sampler{quietUntil: now.mono + warnEvery}
}

// Stats is a snapshot of a watchdog's counters.
type Stats struct {
	Acquired, Renewed, Retried, Released uint64 // events of each kind

	Lost          [Vetoed + 1]uint64 // by Cause
	Leases        [Dead]int          // active ones, by State
	DroppedEvents uint64             // that a slow listener missed
	RenewalTime   Histogram          // from sending to confirmation
	HoldTime      Histogram          // from a grant to its Unlock or loss
}

// Histogram counts durations by size.
type Histogram struct {
	Count uint64
	Sum   time.Duration
	// Buckets[i] counts those above Bound(i-1), up to Bound(i).
	Buckets [12]uint64
}

// Bound returns the upper bound of bucket i: 250 µs, 1 ms, 4 ms, and so on.
func (Histogram) Bound(i int) time.Duration { return 250 * time.Microsecond << (2 * i) }

// Observe counts d. It is not safe for concurrent use.
func (h *Histogram) Observe(d time.Duration) {
	h.Count++
	h.Sum += d
	for i := range h.Buckets {
		if d <= h.Bound(i) {
			h.Buckets[i]++
			return
		}
	}
}

// Stats returns the counters as they stand.
func (d *Watchdog) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}
