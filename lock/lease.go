package lock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// lease is one field in a lock's Hash, from the first try for it to its release.
// Its serial number is never used again, so a late request cannot touch another
// lease. A [Held] is one caller's use of it.
type lease struct {
	watch   watchdog.Lease
	token   int64
	granted time.Duration // when the client's turn began: at the grant, if it has a MinHold
	subject

	// mu guards what follows. It is never held across I/O or users' code.
	mu      sync.Mutex
	machine machine.Lease
	held    *Held   // whom to tell of a loss
	ending  *ending // how its release went; made at first need
}

func newLease(m *Mutex) *lease {
	l := &lease{}
	l.mutex, l.serial = m, m.client.serial.Add(1)
	l.held = &Held{hold: l}
	return l
}

// stepLocked takes one event. A lease that is no longer Active needs no more checks.
func (l *lease) stepLocked(now time.Duration, e machine.LeaseEvent) machine.LeaseEffect {
	effect := l.machine.Step(now, e)
	if l.tracked && l.machine.State() != machine.Active {
		l.tracked = false
		l.mutex.client.held.remove(l.mutex.key, l)
	}
	return effect
}

// requestFor begins a request that may give the field that TTL.
func (l *lease) requestFor(ttl time.Duration) script.Request {
	l.willAskFor(ttl)
	r := l.request()
	r.TTL = ttl
	return r
}

func (l *lease) willAskFor(ttl time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stepLocked(0, machine.LeaseEvent{Kind: machine.Asked, TTL: ttl})
}

// start has the watchdog keep l, whose grant was asked for at sent.
func (l *lease) start(sent time.Time, token int64) error {
	c := l.mutex.client
	l.token = token
	c.holds.Add(1)
	if err := c.dog.Start(&l.watch, l, sent); err != nil {
		c.holds.done()
		return err
	}
	return nil
}

func (l *lease) holder() *Held {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

// passTo makes heir the lease's holder.
func (l *lease) passTo(heir *Held) {
	l.mu.Lock()
	defer l.mu.Unlock()
	heir.hold, l.held = l, heir
}

// Terms is part of [watchdog.Holder].
func (l *lease) Terms() *watchdog.Terms { return &l.mutex.terms }

// Trust is part of [watchdog.Holder].
func (l *lease) Trust() time.Duration { return l.mutex.kind.Trust }

// Lost is part of [watchdog.Holder]. This is the loss signal.
//
// A revoked or vetoed holder still has the name, and only its Unlock frees that
// early. So Shutdown waits for it, until the lease would have run out.
func (l *lease) Lost(cause error) {
	var left time.Duration
	if errors.Is(cause, ErrRevoked) || errors.Is(cause, watchdog.Vetoed) {
		left = time.Until(l.expiry())
	}
	l.mu.Lock()
	effect, held := l.stepLocked(0, machine.LeaseEvent{Kind: machine.Lapsed}), l.held
	if effect == machine.Signal && left > 0 {
		l.endingLocked().runOut = time.AfterFunc(left, l.mutex.client.holds.done)
	}
	l.mu.Unlock()
	if effect != machine.Signal {
		return
	}
	_ = held.end(l.mutex.lost(cause))
	if left <= 0 {
		l.mutex.client.holds.done()
	}
}

// Renew is part of [watchdog.Holder].
func (l *lease) Renew(length time.Duration, retry bool) {
	m, class := l.mutex, conn.Priority
	if retry {
		class = conn.Fresh
	}
	r := l.requestFor(length)
	r.Steady = !m.terms.Fixed && m.minHold == 0
	m.client.conn.Send(r.Renew(class), func(call *conn.Call) {
		if err := l.verify(call); err != nil {
			l.forgoRecord(call)
			l.watch.Fail(err)
		} else {
			l.watch.Confirm(call.Sent, length)
		}
	})
}

// verify reads a reply that says whether the hold exists. It returns nil for a
// yes. A no loses the lease.
func (l *lease) verify(call *conn.Call) error {
	outcome, err := script.ParseOutcome(call)
	if err != nil {
		return err
	}
	cause := causeOf(outcome.Fate)
	if cause != nil {
		l.watch.Lose(cause)
	}
	return cause
}

// update sends a caller's request about l, and returns when it was sent.
func (l *lease) update(ctx context.Context, build func(*script.Request) *conn.Call) (sent time.Time, err error) {
	r, err := l.ask(ctx, build)
	if err != nil {
		return sent, err
	}
	defer r.Free()
	return r.Sent, l.verify(r.Call)
}

// setCount records how often the holder has entered.
func (l *lease) setCount(ctx context.Context, entries int) error {
	_, err := l.update(ctx, func(r *script.Request) *conn.Call {
		r.Entries = entries
		return r.Count()
	})
	return l.report(err)
}

func (l *lease) extend(ctx context.Context, d time.Duration) error {
	m := l.mutex
	if !m.terms.Fixed {
		return m.explain(errors.New("only a FixedLease can be extended; the watchdog renews this one"))
	}
	if err := checkLease(d); err != nil {
		return m.explain(err)
	}
	l.willAskFor(d)
	sent, err := l.update(ctx, func(r *script.Request) *conn.Call {
		r.TTL = d
		return r.Renew(conn.Confirmed)
	})
	if err == nil {
		l.watch.Extend(sent, d)
	}
	return l.report(err)
}

// report is what a caller is told of a request about l. A loss comes first.
func (l *lease) report(err error) error {
	if lost := l.err(); lost != nil || errors.Is(err, watchdog.Deleted) {
		return lost // nil if another goroutine has released it since
	}
	return l.mutex.explain(err)
}

func (l *lease) field() string     { return l.mutex.kind.Field(l.id()) }
func (l *lease) only() *lease      { return l }
func (l *lease) leases() []*lease  { return []*lease{l} }
func (l *lease) err() error        { return l.mutex.lost(l.watch.Err()) }
func (l *lease) expiry() time.Time { return l.watch.Expiry() }
