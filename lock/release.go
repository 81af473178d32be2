package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// unlock tells the story of Unlock. The caller's context has ended already. The
// lease passes to a local waiter if it can, and leaves Redis if not. If one is only
// expected, the offer stands while Redis is asked whether the field is there, for
// one turn at most.
func (l *lease) unlock(h *Held, why reason) error {
	m, c := l.mutex, l.mutex.client
	q := c.queueAt(m.queueKey())
	c.cleanUps.Add(1) // before the hold is no longer counted, or Shutdown could come between
	defer c.cleanUps.done()
	patience := c.timeout - m.outage()
	offer := q.offer(l, h, why == finished && q.expects())
	stood := offer == standing
	if stood {
		began := c.now()
		err := l.confirmOffered(q, min(c.timeout, machine.LoneTurn))
		if offer = q.offer(l, h, false); offer == taken && !errors.Is(err, ErrUnavailable) {
			return err
		}
		patience -= c.now() - began
	}
	if offer == taken {
		if why == unwanted {
			return nil
		}
		return l.confirmOffered(q, patience)
	}

	cause := l.watch.Stop()
	if stood && !errors.Is(cause, watchdog.Deleted) {
		cause = nil // its holder was done before it ran out, or the client closed
	}
	return l.leave(q, why, cause, patience)
}

// leave ends l, which is no longer renewed, and was lost if there is a cause. A
// local waiter takes its place if it can, and otherwise it is released.
func (l *lease) leave(q *queue, why reason, cause error, patience time.Duration) error {
	m, c := l.mutex, l.mutex.client
	if why == finished && m.minHold > 0 {
		l.lingerUntil(l.granted + m.minHold)
	}
	if l.beginRelease() {
		c.holds.done()
	}
	if cause != nil || why == unwanted {
		patience = l.briefly() // the caller has its answer already
	}
	if v := q.vacate(l); v != nil {
		began := c.now()
		if v.await(patience / 2) { // which outlasts a WAIT, and leaves time for a release
			l.watch.Finish(nil)
			return m.lost(cause)
		}
		patience -= c.now() - began
	}
	listeners, err := l.release(patience)
	if q != nil {
		q.step(&event{Kind: machine.Released, Listeners: listeners, Jitter: jitter()})
	}
	if cause != nil {
		return m.lost(cause)
	}
	if errors.Is(err, watchdog.Deleted) && time.Now().After(l.expiry()) {
		err = conn.ErrNoAnswer // it may just have run out, after its holder was done
	}
	l.watch.Finish(err)
	return m.explainRelease(err)
}

// offerable returns the length of l if it may pass to a waiter, and otherwise 0.
func (l *lease) offerable() time.Duration {
	if l.watch.Err() != nil {
		return 0
	}
	return l.mutex.passable()
}

// confirmOffered asks Redis whether the field is there, so that a holder that
// passes its lease on learns of a loss like any other.
func (l *lease) confirmOffered(q *queue, patience time.Duration) error {
	q.checks.Add(1)
	defer q.checks.Add(-1)
	runtime.Gosched() // or the heir would wait for this goroutine's write
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := l.update(ctx, func(r *script.Request) *conn.Call { return r.Check(conn.Plain) })
	if errors.Is(err, watchdog.Deleted) && l.state() >= machine.Leaving {
		// The heir's release may have overtaken the check. If so, it has the answer.
		err = l.awaitEnding(ctx, patience)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		err = conn.ErrNoAnswer
	}
	return l.mutex.explainRelease(err)
}

func (c *Client) oneTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), c.timeout)
}

func (m *Mutex) explainRelease(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, watchdog.Deleted):
		return m.lost(err)
	case conn.Transient(err):
		return m.explain(fmt.Errorf("release not confirmed: %w", err))
	}
	return m.explain(err)
}

func (l *lease) state() machine.LeaseState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.machine.State()
}

// beginRelease comes before the first send. It reports whether l, if it was ever
// granted, still counts among the client's holds.
func (l *lease) beginRelease() (counted bool) {
	c := l.mutex.client
	c.cleanUps.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	counted = l.machine.State() == machine.Active || l.ending != nil && l.ending.runOut != nil && l.ending.runOut.Stop()
	l.stepLocked(c.now(), machine.LeaseEvent{Kind: machine.Dropped})
	return counted
}

// briefly is how long to wait for a release whose outcome nobody needs, so that
// normally it is done by the time the caller looks.
func (l *lease) briefly() time.Duration {
	if l.mutex.outage() > 0 {
		return 0
	}
	return l.mutex.client.grace() / 3
}

// release sends the release, and waits for so long at most. After that it goes on
// without the caller.
func (l *lease) release(patience time.Duration) (listeners int, err error) {
	c := l.mutex.client
	deadline, call := c.now()+patience, l.releaseRequest()
	if patience < c.timeout {
		c.conn.Send(call, nil)
	} else {
		c.conn.Start(context.Background(), call) // may block, for one timeout
	}
	if !call.WaitFor(deadline - c.now()) {
		call.Then(func(call *conn.Call) { l.released(call, mayRetry) })
		return 0, conn.ErrNoAnswer
	}
	listeners, effect := l.released(call, mayRetry)
	call.Free()
	if effect == machine.ReportSuccess {
		return listeners, nil
	}
	return 0, l.awaitEnding(context.Background(), deadline-c.now())
}

// try says whether a release may be sent again.
type try uint8

const (
	mayRetry try = iota
	lastTry      // the client is closing
)

// sendRelease is release with no caller.
func (l *lease) sendRelease(t try) {
	l.mutex.client.conn.Send(l.releaseRequest(), func(call *conn.Call) { l.released(call, t) })
}

func (l *lease) releaseRequest() *conn.Call {
	r := l.request()
	if l.mutex.minHold > 0 {
		l.mu.Lock()
		r.Linger = max(0, l.endingLocked().lingersUntil-l.mutex.client.now())
		l.mu.Unlock()
	}
	return r.Release()
}

// lingerUntil has l's release keep the name taken until then.
func (l *lease) lingerUntil(end time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endingLocked().lingersUntil = end
}

// released takes the outcome of one try.
func (l *lease) released(call *conn.Call, t try) (listeners int, _ machine.LeaseEffect) {
	m, c := l.mutex, l.mutex.client
	outcome, err := script.ParseOutcome(call)
	e := machine.LeaseEvent{Kind: machine.Denied}
	switch {
	case err == nil && outcome.Fate == script.Live:
		e.Kind = machine.Found
	case err == nil:
		err = causeOf(outcome.Fate)
		if outcome.Fate == script.Gone { // an earlier try may explain that, but not a revoked hold
			e.Kind = machine.NotFound
		}
	case conn.Transient(err) && t == mayRetry:
		e.Kind, e.MayHaveRun = machine.Unanswered, mayHaveRun(call)
	case l.forgoRecord(call):
		e.Kind, e.MayHaveRun = machine.Unanswered, true
	}
	if outcome.Sweep {
		c.sweeper.add(m)
	}
	effect, failures := l.settle(e, err)
	if effect == machine.Retry {
		c.retrier.add(l, machine.Pause(failures, took(call), jitter()))
	}
	return outcome.Listeners, effect
}

// settle records how a try to end l went. Unless another is to follow, that ends
// the clean-up which beginRelease began.
func (l *lease) settle(e machine.LeaseEvent, err error) (effect machine.LeaseEffect, failures int) {
	c := l.mutex.client
	var now time.Duration // which only a retry depends on
	if e.Kind == machine.Unanswered {
		now = c.now()
	}
	l.mu.Lock()
	effect, failures = l.stepLocked(now, e), l.machine.Failures()
	if effect == machine.ReportSuccess {
		err = nil
	}
	l.recordLocked(err, effect != machine.Retry || failures > c.retries)
	l.mu.Unlock()
	if effect != machine.Retry {
		c.cleanUps.done()
	}
	return effect, failures
}

// ending is how a lease's end has gone so far. A lease that is Left with no ending
// was released at the first try.
type ending struct {
	lingersUntil time.Duration
	runOut       *time.Timer // stops counting a lost lease as a hold
	err          error
	decided      chan struct{} // closed once callers are to wait no longer
}

func (l *lease) endingLocked() *ending {
	if l.ending == nil {
		l.ending = &ending{decided: make(chan struct{})}
	}
	return l.ending
}

func (l *lease) recordLocked(err error, decided bool) {
	if err == nil && l.ending == nil {
		return
	}
	e := l.endingLocked()
	e.err = err
	select {
	case <-e.decided:
	default:
		if decided {
			close(e.decided)
		}
	}
}

// awaitEnding returns the outcome of l's release, or what is known after patience
// or at ctx's end.
func (l *lease) awaitEnding(ctx context.Context, patience time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.machine.State() != machine.Left && patience > 0 {
		decided := l.endingLocked().decided
		l.mu.Unlock()
		select {
		case <-decided:
		case <-time.After(patience):
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	err := l.endingLocked().err
	if l.machine.State() != machine.Left {
		return cmp.Or(err, conn.ErrNoAnswer)
	}
	return err
}
