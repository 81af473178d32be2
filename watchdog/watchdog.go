// Package watchdog keeps leases alive, and says when one can no longer be
// trusted. It knows no Redis; programs meet it as the listeners, strategies and
// statistics of package lock.
//
// A lease counts from the moment that its last confirmed request was sent. Its
// holder is told to stop once seven eighths of it have passed, by the monotonic
// or the wall clock, whichever is further on. That leaves room for a late timer
// within the promised 90%. One goroutine drives all leases, and it never waits
// for I/O, a listener, a strategy or the logger.
//
// Everything here is safe for concurrent use.
package watchdog

import (
	"log/slog"
	"math"
	"sync"
	"time"
)

const (
	// maxSleep bounds how long a step of the wall clock goes unseen.
	maxSleep = 250 * time.Millisecond
	// maxReplyWait is how long a renewal goes unanswered before another is sent.
	maxReplyWait = 3 * time.Second
	// minStep is the least step of the wall clock that is acted on.
	minStep = 10 * time.Millisecond

	never = time.Duration(math.MaxInt64)
)

// Watchdog drives any number of leases.
type Watchdog struct {
	logger  *slog.Logger
	epoch   time.Time
	wall    func(time.Time) time.Duration // reads the wall clock; tests step it
	running sync.WaitGroup                // the wheel, and log lines

	mu        sync.Mutex
	wheel     wheel
	alarm     *time.Timer
	alarmAt   time.Duration
	lead      time.Duration // of the wall clock over the monotonic one
	closed    error
	stats     Stats
	mailboxes []mailbox

	failing, losing, panicking sampler
}

// New starts a watchdog. Close stops it.
func New(logger *slog.Logger, listeners ...Listener) *Watchdog {
	d := &Watchdog{
		logger:  logger,
		epoch:   time.Now(),
		alarm:   time.NewTimer(never),
		alarmAt: never,
	}
	d.wall = func(t time.Time) time.Duration { return time.Duration(t.UnixNano() - d.epoch.UnixNano()) }
	for _, listener := range listeners {
		d.mailboxes = append(d.mailboxes, mailbox{listener: listener})
	}
	d.running.Go(d.run)
	return d
}

// Close ends every lease with cause, which Start returns from then on.
func (d *Watchdog) Close(cause error) {
	d.mu.Lock()
	var leases []*Lease
	if d.closed == nil {
		d.closed, leases = cause, d.wheel.all()
		d.alarm.Reset(0)
	}
	for _, l := range leases {
		d.endLocked(l, cause)
	}
	d.mu.Unlock()
	for _, l := range leases {
		l.holder.Lost(cause)
	}
}

// Wait follows Close. Once it returns, the logger is no longer used.
func (d *Watchdog) Wait() { d.running.Wait() }

// Warn logs one line, without waiting for it.
func (d *Watchdog) Warn(msg string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed == nil {
		d.running.Go(func() { d.logger.Warn(msg, args...) })
	}
}

// Hurry makes the affected leases due for renewal now.
func (d *Watchdog) Hurry(affected func(name string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hurryLocked(d.now(), affected)
}

func (d *Watchdog) hurryLocked(now moment, affected func(name string) bool) {
	for _, l := range d.wheel.all() {
		if !affected(l.holder.Terms().Name) {
			continue
		}
		if l.next != never {
			l.next, l.asking = now.mono, false
		}
		d.fileLocked(l, now)
	}
}

// moment is a time by both clocks, counted from the watchdog's start.
type moment struct{ mono, wall time.Duration }

func (d *Watchdog) now() moment {
	now := time.Now()
	return moment{now.Sub(d.epoch), d.wall(now)}
}

// until returns the time from now to m, by the clock that is further on.
func (now moment) until(m moment) time.Duration {
	return min(m.mono-now.mono, m.wall-now.wall)
}

// fileLocked puts l on the wheel for the first thing that is due for it.
func (d *Watchdog) fileLocked(l *Lease, now moment) {
	due := d.wheel.file(l, min(l.next, l.check, now.mono+now.until(l.stop)), now.mono)
	d.wakeByLocked(due, now)
}

func (d *Watchdog) wakeByLocked(at time.Duration, now moment) {
	if at = min(at, now.mono+maxSleep); at < d.alarmAt {
		d.alarmAt = at
		d.alarm.Reset(at - now.mono)
	}
}

// work is what one turn of the wheel found to do.
type work struct {
	lost, check  []*Lease
	renew, retry []renewal
}

type renewal struct {
	holder Holder
	length time.Duration
}

func (d *Watchdog) run() {
	for range d.alarm.C {
		todo, ok := d.turn()
		if !ok {
			return
		}
		for _, l := range todo.lost {
			l.holder.Lost(l.err)
		}
		go func() { // even encoding a million requests must not delay a loss
			for i, r := range append(todo.retry, todo.renew...) {
				r.holder.Renew(r.length, i < len(todo.retry))
			}
			for _, l := range todo.check {
				l.holder.Check()
			}
		}()
	}
}

func (d *Watchdog) turn() (todo work, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	if lead := now.wall - now.mono; (lead - d.lead).Abs() > minStep {
		// The machine slept, or its clock was set: the wheel is out of date.
		d.lead = lead
		d.hurryLocked(now, func(string) bool { return true })
	}
	for _, l := range d.wheel.due(now.mono) {
		d.visitLocked(l, now, &todo)
	}
	d.alarmAt = never
	if d.wheel.size > 0 {
		d.wakeByLocked(d.wheel.next(now.mono+maxSleep), now)
	}
	return todo, d.closed == nil
}

func (d *Watchdog) visitLocked(l *Lease, now moment, todo *work) {
	left := now.until(l.stop)
	if left < tick {
		d.loseLocked(l, l.overdue(), now)
		todo.lost = append(todo.lost, l)
		return
	}
	if l.check < now.mono+tick {
		l.check = never
		todo.check = append(todo.check, l)
	}
	switch {
	case l.next >= now.mono+tick:
	case l.asking:
		// The request stays out, and still counts if its answer comes.
		d.failLocked(l, errTimeout, now)
	default:
		// Half of what is left is kept for a retry.
		l.asking, l.next = true, now.mono+min(maxReplyWait, max(left/2, l.shortestWait()))
		if r := (renewal{l.holder, l.renewalLength(now)}); l.state == Retrying {
			todo.retry = append(todo.retry, r)
		} else {
			todo.renew = append(todo.renew, r)
		}
	}
	d.fileLocked(l, now)
}
