package lock

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// attempt is one call of Lock, for one name. It runs on the caller's goroutine.
type attempt struct {
	waiter
	claim
	lease   *lease     // what it asks for; an heir gets another
	pending *conn.Call // its acquire, if it left with that still out

	recordRefusal string // the code with which a try that had the eviction record failed
}

// acquire tells the story of Lock. The attempt joins its name's queue, and does
// what the queue's machine says until it has the lock or has failed.
func (m *Mutex) acquire(ctx context.Context, how claim) (*Held, error) {
	var err error
	if how.outer, err = m.nesting(ctx); err != nil {
		return nil, m.explain(err)
	}
	c := m.client
	c.attempts.Add(1)
	defer c.attempts.done()
	a := c.spareAttempts.Get().(*attempt)
	defer c.recycle(a)
	a.claim, a.lease = how, newLease(m)
	a.held, a.machine.Accepts, a.machine.Replaces = a.lease.held, m.passable(), m.replaceable()
	key := m.queueKey()
	if how.wait == 0 || how.outer != "" || how.ticket != "" || m.kind.Ordered {
		key.serial = a.lease.serial
	}
	a.join(c, key, machine.Rules{Retries: c.retries, Poll: m.kind.Poll, Crowd: m.kind.Crowd, Shared: m.kind.Shared, Probes: m.kind.Bare}, how.wait)

	for a.awaitTurn(ctx) {
		a.tryOnce(ctx)
	}

	switch a.seen.state {
	case machine.Holding:
		return a.held, nil
	case machine.Inherited:
		a.held.hold.only().watch.Pass()
		_ = a.held.Err() // a loss just before the lease was passed was signalled to the last holder
		return a.held, nil
	}
	a.undo(ctx)
	return nil, m.explain(a.seen.err)
}

// recycle keeps an attempt that nothing else can refer to: it never slept, and
// has no call out.
func (c *Client) recycle(a *attempt) {
	if a.wake == nil && a.pending == nil {
		*a = attempt{}
		c.spareAttempts.Put(a)
	}
}

// tryOnce sends the acquire, and gives the queue its outcome.
func (a *attempt) tryOnce(ctx context.Context) {
	call := a.request()
	a.queue.client.conn.Start(ctx, call)
	if !call.Wait(ctx) {
		a.pending = call
		a.cancel(ctx)
		return
	}
	defer call.Free()
	e := a.judge(call)
	e.Residue = e.Kind != machine.Granted && a.leavesResidue(call)
	v := a.vacancy
	a.vacancy = nil // after the step, it may be given another
	a.step(&e)
	if e.Kind != machine.Granted {
		v.missed(call)
		return
	}
	a.lease.granted = a.seen.at
	if v != nil {
		v.filledBy(a.lease)
	}
}

func (a *attempt) request() (call *conn.Call) {
	m := a.lease.mutex
	evicts := m.evicts()
	r := a.lease.requestFor(max(m.terms.Length, m.minHold))
	switch {
	case a.ticket != "":
		r.Other = a.ticket
		call = r.Resume()
	case a.vacancy != nil:
		r.Other = a.vacancy.lease.field()
		call = r.Replace()
	default:
		r.Waits, r.Followed, r.Other = a.wait > 0, a.seen.followed, a.outer
		call = r.Acquire()
	}
	call.Lease, call.NoEviction = m.terms.Length, !evicts && !r.Record
	return call
}

// judge reads the outcome of an acquire. Only here does a lease start.
func (a *attempt) judge(call *conn.Call) event {
	m := a.lease.mutex
	answer, err := script.ParseAnswer(call, m.fenced)
	switch answer.Verdict {
	case script.Granted:
		if err = a.lease.start(call.Sent, answer.Token); err == nil {
			if a.recordRefusal != "" {
				m.grantedWithoutRecord(a.recordRefusal)
			}
			return event{Kind: machine.Granted, Room: answer.Room}
		}
	case script.Busy:
		if answer.Sweep {
			m.client.sweeper.add(m)
		}
		return event{Kind: machine.Refused, Stands: answer.Stands, Listeners: answer.Listeners, Jitter: jitter()}
	case script.Spent:
		if a.ticket == "" { // the place that it was offered is gone
			return event{Kind: machine.Repeat}
		}
		err = cmp.Or(err, errTicketSpent)
	}
	switch {
	case errors.Is(err, watchdog.ErrStale):
		return event{Kind: machine.Stale, Err: err}
	case quarantineIn(err) != nil:
		return event{Kind: machine.Deferred, Err: err, Stands: time.Until(quarantineIn(err).Until)}
	case deferred(err) && a.wait > 0:
		return event{Kind: machine.Deferred, Err: err, Stands: machine.Pause(1, 0, jitter())}
	case conn.Transient(err):
		return event{Kind: machine.Failed, Err: err, Took: took(call), Jitter: jitter()}
	case errors.Is(err, conn.ErrEvicts):
		return event{Kind: machine.Repeat}
	case a.lease.forgoRecord(call):
		a.recordRefusal = conn.Code(err)
		return event{Kind: machine.Repeat}
	}
	return event{Kind: machine.Rejected, Err: err}
}

// leavesResidue reports whether an acquire that started no lease may have left
// something in Redis. Unknown is not no.
func (a *attempt) leavesResidue(call *conn.Call) bool {
	switch answer, _ := script.ParseAnswer(call, a.lease.mutex.fenced); answer.Verdict {
	case script.Busy:
		return a.wait > 0 && a.lease.mutex.kind.Registers
	case script.Spent:
		return false
	}
	return !call.Sent.IsZero()
}

// undo releases what a failed attempt may have in Redis. If its acquire is still
// out, the release follows that call's end, since it could overtake it.
func (a *attempt) undo(ctx context.Context) {
	l, cleanUps := a.lease, &a.lease.mutex.client.cleanUps
	if a.pending != nil {
		cleanUps.Add(1)
		a.pending.Then(func(call *conn.Call) {
			defer cleanUps.done()
			a.vacancy.missed(call)
			if a.seen.residue || a.leavesResidue(call) {
				l.beginRelease()
				l.sendRelease(mayRetry)
			}
		})
		return
	}
	a.vacancy.missed(nil)
	if a.seen.state == machine.Undoing {
		l.beginRelease()
		l.sendRelease(mayRetry)
		_ = l.awaitEnding(ctx, l.briefly())
	}
}

func jitter() machine.Jitter { return machine.Jitter(rand.Uint32()) }

// took returns how long a call that has ended was out.
func took(call *conn.Call) time.Duration {
	if call.Sent.IsZero() {
		return 0
	}
	return time.Since(call.Sent)
}
