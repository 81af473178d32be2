package lock

import (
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
	machine machine.Attempt[*attempt] // guarded by the client's mutex
	seen    progress                  // machine, as of this goroutine's last step

	claim
	held  *Held
	lease *lease // what it asks for; an heir gets another
	queue *queue
	began time.Duration

	wake     chan struct{} // made before it is first Queued
	deadline *time.Timer
	pending  *conn.Call // its acquire, if it left with that still out

	recordRefusal string // the code with which a try that had the eviction record failed
}

// progress is what a caller needs to know of its attempt.
type progress struct {
	state             machine.AttemptState
	followed, residue bool
	err, last         error
}

// acquire tells the story of Lock. The attempt joins its name's queue, and does
// what the queue's machine says until it has the lock or has failed.
func (m *Mutex) acquire(ctx context.Context, how claim) (*Held, error) {
	var err error
	if how.outer, err = m.nesting(ctx); err != nil {
		return nil, m.explain(err)
	}
	m.client.attempts.Add(1)
	defer m.client.attempts.done()
	a := &attempt{claim: how, lease: newLease(m)}
	a.held = a.lease.held
	for a.join(); a.seen.state <= machine.Asking; {
		if a.seen.state == machine.Asking {
			a.ask(ctx)
		} else {
			a.sleep(ctx)
		}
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

// sleep waits until the queue has news, the wait is over or the caller leaves.
func (a *attempt) sleep(ctx context.Context) {
	var expired <-chan time.Time
	if a.deadline == nil && a.machine.Deadline != machine.Never {
		a.deadline = time.NewTimer(a.machine.Deadline - a.queue.client.now())
	}
	if a.deadline != nil {
		expired = a.deadline.C
	}
	select {
	case <-a.wake:
		a.step(&event{Kind: machine.Woke})
	case <-expired:
		a.step(&event{Kind: machine.Expired})
	case <-ctx.Done():
		a.cancel(ctx)
	}
}

func (a *attempt) cancel(ctx context.Context) {
	a.step(&event{Kind: machine.Cancelled, Err: ctx.Err()})
	if a.seen.err != nil {
		a.seen.err = interrupted(ctx, a.seen.last)
	}
}

// ask sends the acquire, and gives the queue its outcome.
func (a *attempt) ask(ctx context.Context) {
	if ctx.Err() != nil {
		a.cancel(ctx)
		return
	}
	call := a.request()
	a.queue.client.conn.Start(ctx, call)
	if !call.Wait(ctx) {
		a.pending = call
		a.cancel(ctx)
		return
	}
	e := a.judge(call)
	e.Residue = e.Kind != machine.Granted && a.mayHaveLeft(call)
	call.Free()
	a.step(&e)
}

func (a *attempt) request() (call *conn.Call) {
	m := a.lease.mutex
	r := a.lease.requestFor(max(m.terms.Length, m.minHold))
	if a.ticket != "" {
		r.Other = a.ticket
		call = r.Resume()
	} else {
		r.Waits, r.Followed, r.Other = a.wait > 0, a.seen.followed, a.outer
		call = r.Acquire()
	}
	call.Lease = m.terms.Length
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
		err = errTicketSpent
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
	case a.lease.forgoRecord(call):
		a.recordRefusal = conn.Code(err)
		return event{Kind: machine.Repeat}
	}
	return event{Kind: machine.Rejected, Err: err}
}

// mayHaveLeft reports whether an acquire that started no lease may have left
// something in Redis. Unknown is not no.
func (a *attempt) mayHaveLeft(call *conn.Call) bool {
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
	switch {
	case a.pending != nil:
		cleanUps.Add(1)
		a.pending.Then(func(call *conn.Call) {
			defer cleanUps.done()
			if a.seen.residue || a.mayHaveLeft(call) {
				l.drop()
				l.sendRelease(mayRetry)
			}
		})
	case a.seen.state == machine.Undoing && ctx.Err() != nil:
		l.drop()
		l.sendRelease(mayRetry)
	case a.seen.state == machine.Undoing:
		l.drop()
		_, _ = l.release(l.briefly())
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
