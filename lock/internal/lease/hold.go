package lease

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// Hold is the right to run a critical section. It is live until its Signal ends.
type Hold struct {
	lease  *Lease
	signal Signal
}

// Signal returns the record of the Hold's end.
func (h *Hold) Signal() *Signal { return &h.signal }

// Lease returns the lease that the Hold uses.
func (h *Hold) Lease() *Lease { return h.lease }

// Terms returns the terms of the Hold's lease.
func (h *Hold) Terms() *Terms { return h.lease.terms }

// Token returns the fencing token, if the Hold has one.
func (h *Hold) Token() (token int64, ok bool) { return h.lease.token, h.lease.terms.Fenced }

// Err returns nil while the Hold is live. It reads the clock, so it is right even if
// the process was paused and the timer has not fired yet.
func (h *Hold) Err() error {
	if h.signal.Err() == nil {
		_ = h.lease.err() // which ends the Hold if the lease has ended
	}
	return h.signal.Err()
}

// Finish ends the Hold, and only then gives up its lease, as a Baton. The error says
// why the Hold had been lost, if it had. A second call returns no Baton.
func (h *Hold) Finish() (*Baton, error) { return h.finish(h.lease.terms.MinHold) }

// Abandon is Finish for a Hold that no caller has used. Its MinHold does not apply.
func (h *Hold) Abandon() *Baton {
	b, _ := h.finish(0)
	if b != nil {
		b.wantsOutcome = false
	}
	return b
}

func (h *Hold) finish(minHold time.Duration) (*Baton, error) {
	// Cancel the holder's context first. In the other order, the next owner could
	// start while this one still believes that it has the lock.
	lost := h.signal.End(fault.ErrNotHeld)

	l, k := h.lease, h.lease.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.hold != h {
		return nil, fault.ErrNotHeld
	}
	now := k.clock.now()
	l.expireLocked(now)
	l.hold, l.hasBaton = nil, true
	b := &Baton{lease: l, began: l.heldSince, finished: now.mono, wantsOutcome: l.ended == nil}
	if minHold > 0 {
		b.keepUntil = l.heldSince + minHold
	}
	if l.ended == nil {
		k.journal.finished(l, now.mono)
	} else if lost == nil {
		lost = fault.Lost(l.terms.Name(), l.ended)
	}
	return b, lost
}

// Extend makes a fixed lease last for at least ttl from now.
func (h *Hold) Extend(ctx context.Context, ttl time.Duration) error {
	l := h.lease
	if !l.terms.Fixed {
		return fault.Named(l.terms.Name(), errors.New("only a FixedLease can be extended; the watchdog renews this one"))
	}
	sent, recorded, err := l.ask(ctx, ttl, func(r *script.Request) *conn.Call { return r.Renew(conn.Confirmed) })
	if err == nil {
		l.confirm(sent, ttl, recorded, true)
	}
	return h.report(err)
}

// SetCount records in Redis how often the holder has entered the lock.
func (h *Hold) SetCount(ctx context.Context, entries int) error {
	_, _, err := h.lease.ask(ctx, 0, func(r *script.Request) *conn.Call {
		r.Entries, r.Record = entries, false
		return r.Count()
	})
	return h.report(err)
}

// report returns what a caller is told of a request that ended with err. A loss comes
// first. A field that another goroutine has released meanwhile is no loss.
func (h *Hold) report(err error) error {
	ended := h.Err()
	switch {
	case ended != nil && !errors.Is(ended, fault.ErrNotHeld):
		return ended
	case errors.Is(err, watchdog.Deleted):
		return nil
	}
	return fault.Named(h.lease.terms.Name(), err)
}

// ask sends a caller's request about the lease, with retries, and verifies its reply.
// It returns when the last try was sent, and whether that wrote the eviction record.
func (l *Lease) ask(ctx context.Context, ttl time.Duration, build func(*script.Request) *conn.Call) (sent time.Time, recorded bool, _ error) {
	for {
		reply, err := l.keeper.retry.Do(ctx, func() *conn.Call {
			r := l.request(ttl)
			call := build(&r)
			recorded = r.Record
			return call
		})
		if err != nil {
			return sent, false, err
		}
		sent, err = reply.Sent, l.verify(reply.Call)
		reply.Free()
		if err == nil || !l.recordRefused(recorded, err) {
			return sent, recorded, err
		}
	}
}
