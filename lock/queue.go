package lock

import (
	"sync"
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

	machine machine.Queue[*waiter] // these four are guarded by the client's mutex
	known   bool                   // to more than its founder, so it cannot be used again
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
	if needs.Listen && q.unsubscribe == nil && !q.key.quorum {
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
