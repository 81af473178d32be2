package lock

import (
	"container/list"
	"math"
	"time"

	"github.com/holdfast/holdfast/conn"
)

const (
	// poll is the longest that a queue goes without asking, since a lock that
	// is deleted or runs out announces nothing.
	poll = time.Second
	// turnLength is how long a client may pass a mutex among its own waiters.
	turnLength = 5 * time.Millisecond
	// yield is the head start that it then gives to other clients.
	yield = 2 * time.Millisecond
)

// queueKey names a queue. A waiter that must speak for itself has one of its
// own, told apart by its serial number.
type queueKey struct {
	kind    *kind
	name    string
	permits int
	serial  uint64
}

// queue holds a client's waiters for one lock, in order of arrival. Only its
// head talks to Redis. It exists while it has waiters.
type queue struct {
	client  *Client
	key     queueKey
	waiters list.List // of *waiter

	known       bool // to more than its founder: another waiter, a timer or a release
	due         bool // the head should ask
	timer       *time.Timer
	unsubscribe func()

	busy     bool  // that was the last answer
	refusals int   // such answers so far
	failures int   // tries in a row that got no answer
	err      error // why the last did not

	turnBegan time.Time
	putOff    bool // a message since the last ask waits for its timer
	heard     int  // messages so far
	resume    int  // up to this one, others go first
}

func (m *Mutex) queueKey() queueKey {
	return queueKey{kind: m.kind, name: m.terms.Name, permits: m.permits}
}

// join gives w's hold a new field, and puts w at the end of its queue.
func (w *waiter) join() error {
	m, c := w.hold.mutex, w.hold.mutex.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return ErrClosed
	}
	c.attempts++
	c.serial++
	w.hold.serial = c.serial

	key := m.queueKey()
	if !w.waits || w.outer != nil || m.kind == fairKind {
		key.serial = c.serial
	}
	q := c.queues[key]
	if q == nil {
		q = &w.founded
		q.client, q.key, q.due = c, key, true
		c.queues[key] = q
	}
	q.known = q != &w.founded
	w.queue, w.place, w.since = q, q.waiters.PushBack(w), q.refusals
	if q.busy {
		w.since--
	}
	return nil
}

// head returns the first waiter, or nil.
func (q *queue) head() *waiter {
	if e := q.waiters.Front(); e != nil {
		return e.Value.(*waiter)
	}
	return nil
}

func (q *queue) removeLocked(w *waiter, granted bool) {
	wasHead := q.head() == w
	q.waiters.Remove(w.place)
	switch {
	case q.head() == nil:
		delete(q.client.queues, q.key)
		if q.timer != nil {
			q.timer.Stop()
		}
		if q.unsubscribe != nil {
			q.unsubscribe()
		}
	case granted && !q.key.kind.shared:
		if !w.handed {
			q.turnBegan = time.Now()
		}
		q.due = false // what was heard meanwhile is older than the grant
		q.refusedLocked(w.hold, w.hold.mutex.terms.Length)
	case granted:
		q.busy, q.failures, q.err = false, 0, nil
		q.pokeLocked()
	case wasHead:
		q.pokeLocked() // a wakeup that it took passes on
	}
}

// refusedLocked records that the lock is taken, for ttl at most. The head
// sleeps until a message or that time. The subscription's confirmation counts
// as a message, so a release in the meantime is not missed.
func (q *queue) refusedLocked(h *hold, ttl time.Duration) {
	q.busy, q.failures, q.err = true, 0, nil
	q.refusals++
	if q.unsubscribe == nil {
		q.unsubscribe = q.client.conn.Subscribe(h.channel(), q.hear)
	}
	if q.putOff {
		ttl = min(ttl, yield)
	}
	q.pokeInLocked(min(ttl, jitter(poll)))
}

// failedLocked records a try that got no answer. Once the retries are spent,
// the waiters that were never told busy fail together.
func (q *queue) failedLocked(err error, sent time.Time, waits bool) {
	q.busy, q.err = false, err
	q.failures++
	if waits && conn.Code(err) == "TRYAGAIN" {
		q.refusals++ // its slot is on the move, which is worth waiting for
	}
	if q.failures > q.client.retries {
		q.failLocked(err, false)
	}
	q.pokeInLocked(retryPause(q.failures, sent))
}

// failLocked makes all waiters leave, or those that were never told busy.
func (q *queue) failLocked(err error, all bool) {
	for e := q.waiters.Front(); e != nil; e = e.Next() {
		if w := e.Value.(*waiter); all || !w.told() {
			w.err = err
			w.nudge()
		}
	}
}

// hear takes a message, which is only a hint to ask again.
func (q *queue) hear() {
	q.client.mu.Lock()
	defer q.client.mu.Unlock()
	q.heard++
	q.resumeLocked()
}

func (q *queue) resumeLocked() {
	if q.heard > q.resume {
		q.pokeLocked()
	} else {
		q.putOff = true
		q.pokeInLocked(yield)
	}
}

func (q *queue) pokeLocked() {
	if w := q.head(); w != nil {
		q.due = true
		w.nudge()
	}
}

func (q *queue) pokeInLocked(d time.Duration) {
	switch {
	case q.head() == nil:
	case q.timer != nil:
		q.timer.Reset(d)
	default:
		q.known = true
		q.timer = time.AfterFunc(d, func() {
			q.client.mu.Lock()
			defer q.client.mu.Unlock()
			q.pokeLocked()
		})
	}
}

// passOn prepares the queue, if there is one, for h's release. Within the
// client's turn it returns the head and its acquire, to go in the same script
// run. That is not done where replicas must confirm, since Unlock would wait
// for them. Otherwise the caller must call released.
func (c *Client) passOn(h *hold) (q *queue, next *waiter, acquire *conn.Call) {
	m := h.mutex
	c.mu.Lock()
	defer c.mu.Unlock()
	if q = c.queues[m.queueKey()]; q == nil {
		return nil, nil, nil
	}
	q.known = true
	if next = q.head(); m.kind == mutexKind && next.call == nil && next.err == nil &&
		time.Since(q.turnBegan) < turnLength && m.server().Replicas == 0 {
		return q, next, next.askLocked(true)
	}
	q.heard, q.resume = 0, math.MaxInt
	return q, nil, nil
}

// released records that so many clients, this one included, heard of a release
// of its own. It lets each of the others go first once, which makes the clients
// take turns, and keeps them from all asking at once.
func (q *queue) released(listeners int) {
	q.client.mu.Lock()
	defer q.client.mu.Unlock()
	if q.resume = listeners; listeners <= 1 {
		q.resume = -1
	}
	q.resumeLocked()
}
