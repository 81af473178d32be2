package lock

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
)

type (
	event   = machine.Event[*waiter]
	effects = machine.Effects[*waiter]
)

// queueKey names a queue. An attempt that must speak for itself has one of its
// own, told apart by its serial number.
type queueKey struct {
	kind    *script.Kind
	key     string
	permits int
	quorum  bool // its asks are rounds of votes
	serial  uint64
}

func (m *Mutex) queueKey() queueKey { return queueKey{kind: m.kind, key: m.key, permits: m.permits} }

// queue feeds a name's machine under the client's mutex, and runs its effects
// after unlocking.
type queue struct {
	client *Client
	key    queueKey

	machine machine.Queue[*waiter] // these five are guarded by the client's mutex
	known   bool                   // to more than its founder, so it cannot be used again
	needs   machine.Needs
	version uint64 // of needs
	offered *lease // the last that a local holder was done with

	checks atomic.Int32 // calls of Unlock that wait for word of a lease that they offered

	mu            sync.Mutex // guards what follows
	met           uint64     // the version of needs that it stands for
	timer         *time.Timer
	subscriptions []func() // each cancels one
	tracking      bool
}

// outcome is a step's effects. Its version is 0 if the needs did not change.
type outcome struct {
	effects
	version uint64
}

// step gives the queue an event about its name.
func (q *queue) step(e *event) {
	q.client.mu.Lock()
	o := q.stepLocked(q.client.now(), e)
	q.client.mu.Unlock()
	q.run(&o)
}

// offer is what has become of a lease whose holder is done.
type offer uint8

const (
	declined offer = iota
	standing       // for the next waiter that comes
	taken
)

// expects reports whether a caller may be about to join: one that has passed the
// lease on is still in Unlock. q may be nil.
func (q *queue) expects() bool { return q != nil && q.checks.Load() > 0 }

// offer tells the queue that h is done with l, unless l has passed on already.
// q may be nil.
func (q *queue) offer(l *lease, h *Held, expected bool) offer {
	if q == nil {
		return declined
	}
	c, length := q.client, l.offerable()
	c.mu.Lock()
	var o outcome
	if now := c.now(); l.holder() == h {
		q.offered = l
		o = q.stepLocked(now, &event{Kind: machine.Unlocking, Lease: length, Age: now - l.granted, Expected: expected})
	}
	state, heir := q.machine.State(), l.holder()
	c.mu.Unlock()
	q.run(&o)
	switch {
	case heir != h:
		return taken
	case state == machine.Offering:
		return standing
	}
	return declined
}

// offerIsLostLocked reports whether the lease on offer has ended since it was offered.
func (q *queue) offerIsLostLocked() bool {
	return q.machine.State() == machine.Offering && q.offered.state() != machine.Active
}

// queueAt returns the queue with that key, or nil.
func (c *Client) queueAt(key queueKey) *queue {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queues[key]
	if q != nil {
		q.known = true
	}
	return q
}

func (c *Client) foundLocked(key queueKey, rules machine.Rules) *queue {
	q, ok := c.spareQueues.Get().(*queue)
	if !ok {
		q = &queue{client: c, needs: machine.Needs{Alarm: machine.Never}}
	}
	q.key, q.machine = key, machine.NewQueue[*waiter](rules)
	c.queues[key] = q
	return q
}

func (q *queue) stepLocked(now time.Duration, e *event) outcome {
	retired := q.machine.State() == machine.Retired
	o := outcome{effects: q.machine.Step(now, e)}
	if o.Heir != nil { // which is the holder before it can see its own state
		q.offered.passTo(o.Heir.Caller.held)
	}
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
	for _, w := range o.Wake {
		signal(w.wake)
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

	// A quorum polls: its own failed rounds are announced like any release.
	if needs.Listen && q.subscriptions == nil && !q.key.quorum {
		q.subscribe()
	} else if !needs.Listen {
		for _, cancel := range q.subscriptions {
			cancel()
		}
		q.subscriptions = nil
	}

	if needs.Track && !q.tracking {
		c.awaited.add(q.key.key, q)
	} else if !needs.Track && q.tracking {
		c.awaited.remove(q.key.key, q)
	}
	q.tracking = needs.Track
}

// subscribe joins the crowd first, so that it is counted when it next asks.
func (q *queue) subscribe() {
	c, key := q.client, q.key
	if key.kind.Crowd > 0 {
		q.subscriptions = append(q.subscriptions, c.conn.Subscribe(script.CrowdChannel(key.key), func() {}))
	}
	channel := key.kind.Channel(key.key, script.ID{Client: c.id, Serial: key.serial})
	q.subscriptions = append(q.subscriptions, c.conn.Subscribe(channel, func() { q.step(&event{Kind: machine.Message}) }))
}

func (q *queue) keyChanged() { q.step(&event{Kind: machine.Changed}) }

// signal wakes the reader of a channel that has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
