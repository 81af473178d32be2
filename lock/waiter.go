package lock

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/lock/internal/machine"
)

// waiter is a caller's place in a queue. Its methods run on that caller's
// goroutine.
type waiter struct {
	machine machine.Attempt[*waiter] // guarded by the client's mutex
	seen    progress                 // machine, as of this goroutine's last step

	held    *Held    // what the caller gets if a lease passes to it
	vacancy *vacancy // set as it is made Asking, if it is to take that place
	queue   *queue
	began   time.Duration
	wake    chan struct{}    // made before it is first Queued
	expired <-chan time.Time // made at its first sleep, if its wait has an end
}

// progress is what a caller needs to know of its attempt.
type progress struct {
	state             machine.AttemptState
	followed, residue bool
	err, last         error
	at                time.Duration
}

// join puts w at the end of a queue, which it founds with rules if need be.
func (w *waiter) join(c *Client, key queueKey, rules machine.Rules, wait time.Duration) {
	w.began = c.now()
	w.machine.Caller, w.machine.Deadline = w, machine.Never
	if wait <= maxLease {
		w.machine.Deadline = w.began + wait
	}

	c.mu.Lock()
	if c.accepting.Err() != nil {
		c.mu.Unlock()
		w.seen = progress{state: machine.Done, err: ErrClosed}
		return
	}
	if w.queue = c.queues[key]; w.queue == nil {
		rules.Private = key.serial != 0
		w.queue = c.foundLocked(key, rules)
	} else {
		w.queue.known = true
		if w.queue.offerIsLostLocked() {
			w.machine.Accepts = 0
		}
	}
	o := w.stepLocked(w.began, &event{Kind: machine.Joined})
	c.mu.Unlock()
	w.queue.run(&o)
}

// awaitTurn sleeps until w is to ask Redis. It reports false once w has left the
// queue, with the lock or without.
func (w *waiter) awaitTurn(ctx context.Context) bool {
	for w.seen.state == machine.Queued {
		w.sleep(ctx)
	}
	if w.seen.state == machine.Asking && ctx.Err() != nil {
		w.cancel(ctx)
	}
	return w.seen.state == machine.Asking
}

// sleep waits until the queue has news, the wait is over or the caller leaves.
func (w *waiter) sleep(ctx context.Context) {
	if w.expired == nil && w.machine.Deadline != machine.Never {
		w.expired = time.After(w.machine.Deadline - w.queue.client.now())
	}
	select {
	case <-w.wake:
		w.step(&event{Kind: machine.Woke})
	case <-w.expired:
		w.step(&event{Kind: machine.Expired})
	case <-ctx.Done():
		w.cancel(ctx)
	}
}

func (w *waiter) cancel(ctx context.Context) {
	w.step(&event{Kind: machine.Cancelled, Err: ctx.Err()})
	if w.seen.err != nil {
		w.seen.err = interrupted(ctx, w.seen.last)
	}
}

// step gives the queue an event about w.
func (w *waiter) step(e *event) {
	q, c := w.queue, w.queue.client
	c.mu.Lock()
	o := w.stepLocked(c.now(), e)
	unused := q.machine.State() == machine.Retired && !q.known && q.version == 0
	c.mu.Unlock()
	if unused {
		c.spareQueues.Put(q)
	} else {
		q.run(&o)
	}
}

func (w *waiter) stepLocked(now time.Duration, e *event) outcome {
	q := w.queue
	e.Attempt = &w.machine
	o := q.stepLocked(now, e)
	w.seen = progress{w.machine.State(), w.machine.Followed(), w.machine.Residue(), w.machine.Err(), q.machine.Last(), now}
	switch w.seen.state {
	case machine.Queued:
		if w.wake == nil {
			w.wake = make(chan struct{}, 1)
		}
	case machine.Holding, machine.Inherited:
		if !q.key.quorum { // whose members are counted
			q.client.waitTime.Observe(now - w.began)
		}
	}
	return o
}
