package lock

import (
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
)

type (
	event   = machine.Event[*attempt]
	effects = machine.Effects[*attempt]
)

// queueKey names a queue. An attempt that must speak for itself has one of its
// own, told apart by its serial number.
type queueKey struct {
	kind    *script.Kind
	key     string
	permits int
	serial  uint64
}

func (m *Mutex) queueKey() queueKey { return queueKey{kind: m.kind, key: m.key, permits: m.permits} }

// queue feeds a name's machine under the client's mutex, and runs its effects
// after unlocking.
type queue struct {
	client *Client
	key    queueKey

	machine machine.Queue[*attempt] // these three are guarded by the client's mutex
	needs   machine.Needs
	version uint64 // of needs

	mu          sync.Mutex // guards what follows
	met         uint64     // the version of needs that it stands for
	timer       *time.Timer
	unsubscribe func()
	tracking    bool
}

// outcome is a step's effects. Its version is 0 if the needs did not change.
type outcome struct {
	effects
	version uint64
}

// join puts a at the end of its queue, which it founds if need be.
func (a *attempt) join() {
	m, c := a.lease.mutex, a.lease.mutex.client
	key := m.queueKey()
	if a.wait == 0 || a.outer != "" || a.ticket != "" || m.kind.Ordered {
		key.serial = a.lease.serial
	}
	a.began = c.now()
	a.machine = machine.Attempt[*attempt]{Caller: a, Deadline: machine.Never, Accepts: m.passable()}
	if a.wait <= maxLease {
		a.machine.Deadline = a.began + a.wait
	}

	c.mu.Lock()
	if c.accepting.Err() != nil {
		c.mu.Unlock()
		a.seen = progress{state: machine.Done, err: ErrClosed}
		return
	}
	if a.queue = c.queues[key]; a.queue == nil {
		a.queue = &queue{client: c, key: key, needs: machine.Needs{Alarm: machine.Never}}
		a.queue.machine = machine.NewQueue[*attempt](machine.Rules{
			Retries: c.retries, Poll: m.kind.Poll, Shared: m.kind.Shared, Probes: m.kind.Bare, Private: key.serial != 0,
		})
		c.queues[key] = a.queue
	}
	o := a.stepLocked(&event{Kind: machine.Joined})
	c.mu.Unlock()
	a.queue.run(&o)
}

// step gives the queue an event about a.
func (a *attempt) step(e *event) {
	a.queue.client.mu.Lock()
	o := a.stepLocked(e)
	a.queue.client.mu.Unlock()
	a.queue.run(&o)
}

func (a *attempt) stepLocked(e *event) outcome {
	q, now := a.queue, a.queue.client.now()
	e.Attempt = &a.machine
	o := q.stepLocked(now, e)
	a.seen = progress{a.machine.State(), a.machine.Followed(), a.machine.Residue(), a.machine.Err(), q.machine.Last()}
	switch a.seen.state {
	case machine.Queued:
		if a.wake == nil {
			a.wake = make(chan struct{}, 1)
		}
	case machine.Holding, machine.Inherited:
		q.client.waitTime.Observe(now - a.began)
	}
	return o
}

// step gives the queue an event about its name.
func (q *queue) step(e *event) {
	q.client.mu.Lock()
	o := q.stepLocked(q.client.now(), e)
	q.client.mu.Unlock()
	q.run(&o)
}

// offer tells the queue that l's holder is done, and reports whether the lease
// passed to a waiter. The heir is its holder before it can see its own state.
func (q *queue) offer(l *lease, length time.Duration) (passed bool) {
	q.client.mu.Lock()
	now := q.client.now()
	o := q.stepLocked(now, &event{Kind: machine.Unlocking, Lease: length, Age: now - l.granted})
	if o.Passed {
		l.passTo(o.Wake[0].held)
	}
	q.client.mu.Unlock()
	q.run(&o)
	return o.Passed
}

// queueOf returns the queue that waits for m in this client, or nil.
func (c *Client) queueOf(m *Mutex) *queue {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queues[m.queueKey()]
}

func (q *queue) stepLocked(now time.Duration, e *event) outcome {
	retired := q.machine.State() == machine.Retired
	o := outcome{effects: q.machine.Step(now, e)}
	if !retired && q.machine.State() == machine.Retired {
		delete(q.client.queues, q.key)
	}
	if o.Needs != q.needs {
		q.version++
		q.needs, o.version = o.Needs, q.version
	}
	return o
}

func (q *queue) run(o *outcome) {
	for _, a := range o.Wake {
		signal(a.wake)
	}
	if o.version != 0 {
		q.meet(o.Needs, o.version)
	}
	if o.Probe {
		r := script.Request{Conn: q.client.conn, Key: q.key.key}
		q.client.conn.Send(r.Probe(conn.Tracked), func(call *conn.Call) {
			q.step(&event{Kind: machine.Probed, Stands: script.ParseProbe(call), Tracked: call.Tracking})
		})
	}
}

// meet sets the timer, the subscription and the tracking. Steps can get here out
// of order, so the latest wins.
func (q *queue) meet(needs machine.Needs, version uint64) {
	c := q.client
	q.mu.Lock()
	defer q.mu.Unlock()
	if version < q.met {
		return
	}
	q.met = version

	switch {
	case needs.Alarm != machine.Never && q.timer == nil:
		q.timer = time.AfterFunc(needs.Alarm-c.now(), func() { q.step(&event{Kind: machine.Alarm}) })
	case needs.Alarm != machine.Never:
		q.timer.Reset(needs.Alarm - c.now())
	case q.timer != nil:
		q.timer.Stop()
	}

	if needs.Listen && q.unsubscribe == nil {
		channel := q.key.kind.Channel(q.key.key, script.ID{Client: c.id, Serial: q.key.serial})
		q.unsubscribe = c.conn.Subscribe(channel, func() { q.step(&event{Kind: machine.Message}) })
	} else if !needs.Listen && q.unsubscribe != nil {
		q.unsubscribe()
		q.unsubscribe = nil
	}

	if needs.Track && !q.tracking {
		c.awaited.add(q.key.key, q)
	} else if !needs.Track && q.tracking {
		c.awaited.remove(q.key.key, q)
	}
	q.tracking = needs.Track
}

func (q *queue) keyChanged() { q.step(&event{Kind: machine.Changed}) }

// signal wakes the reader of a channel that has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
