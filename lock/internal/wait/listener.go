package wait

import (
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// pollGrid makes the polls of a client's queues fall together, in one batch.
	pollGrid = 250 * time.Millisecond
	// trackedPoll is the poll of a key whose changes the server reports.
	trackedPoll = 30 * time.Second
	// linger is how long an empty queue stays subscribed, for the next caller.
	linger = 10 * time.Millisecond
)

// listener is how a queue learns that its lock may be free: by a message, or by a poll,
// since a lock that is deleted or runs out announces nothing.
type listener struct {
	holder      script.ID // who last asked, which names a fair waiter's channel
	unsubscribe func()    // nil while it is not subscribed
	messages    int

	timer    *time.Timer
	dueAt    time.Time
	onDue    action
	probedAt time.Time // zero until the key is tracked
}

// action is what a queue does when its timer fires.
type action uint8

const (
	nothing action = iota
	letAsk
	probe // read the key's TTL, and have Redis report its next change
)

func (q *queue) isListening() bool { return q.unsubscribe != nil }

// listen subscribes to the lock's channel. The confirmation counts as a message, so a
// release in the meantime is not missed.
func (q *queue) listen() {
	if q.isListening() || q.quorum {
		return
	}
	q.unsubscribe = q.room.retry.Conn.Subscribe(q.kind.Channel(q.key, q.holder), func() {
		q.room.mu.Lock()
		defer q.room.mu.Unlock()
		q.mayBeFree()
	})
}

func (q *queue) stopListening() {
	if q.isListening() {
		q.unsubscribe()
		q.unsubscribe = nil
	}
	if !q.probedAt.IsZero() {
		q.room.tracker.Remove(q.key, q)
	}
	if q.timer != nil {
		q.timer.Stop()
	}
}

// retire drops a queue whose last caller has left. One that is subscribed stays a moment.
func (q *queue) retire() {
	if q.isListening() && q.only == nil && !q.room.closed.Load() {
		time.AfterFunc(linger, func() {
			q.room.mu.Lock()
			defer q.room.mu.Unlock()
			q.dropIfUnused()
		})
		return
	}
	q.dropIfUnused()
}

// pause stops the tries for d, or until a message.
func (q *queue) pause(d time.Duration) {
	q.limit = 0
	q.setTimer(d, letAsk)
}

// pollWithin has the queue look again at the next poll, or after d if that is sooner.
func (q *queue) pollWithin(d time.Duration) {
	what := letAsk
	if q.kind.Bare && !q.quorum { // it is free whenever its key is absent
		what = probe
	}
	q.setTimer(min(d, q.untilPoll(time.Now())), what)
}

func (q *queue) untilPoll(last time.Time) time.Duration {
	return time.Until(last.Add(q.kind.Poll).Truncate(pollGrid))
}

func (q *queue) setTimer(d time.Duration, what action) {
	q.dueAt, q.onDue = time.Now().Add(d), what
	if q.timer == nil {
		q.timer = time.AfterFunc(d, q.timerFired)
	} else {
		q.timer.Reset(d)
	}
}

// probeWithin brings the next probe forward. A probe's answer and a report of a change
// can come in either order, so neither may put it off.
func (q *queue) probeWithin(d time.Duration) {
	if q.onDue == probe && q.limit == 0 && d < time.Until(q.dueAt) && q.room.queues[q.name] == q {
		q.setTimer(d, probe)
	}
}

func (q *queue) timerFired() {
	if q.takeDueAction() == probe {
		r := script.Request{Conn: q.room.retry.Conn, Key: q.key}
		r.Conn.Send(r.Probe(conn.Tracked), q.probed)
	}
}

func (q *queue) takeDueAction() action {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	switch {
	case q.limit > 0 || time.Now().Before(q.dueAt) || q.room.queues[q.name] != q:
		return nothing
	case q.onDue == letAsk || q.waiting.Len() == 0:
		q.limit = 1
		q.signalFirst()
		return letAsk
	case q.probedAt.IsZero():
		q.room.tracker.Add(q.key, q)
	}
	q.probedAt = time.Now()
	q.setTimer(trackedPoll, probe)
	return probe
}

func (q *queue) probed(call *conn.Call) {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	switch stands := script.ParseProbe(call); {
	case q.limit > 0 || q.onDue != probe:
	case stands == 0:
		q.limit = 1
		q.signalFirst()
	case call.Tracking:
		q.answered(fault.ErrBusy)
		q.probeWithin(stands)
	default:
		q.answered(fault.ErrBusy)
		q.probeWithin(min(stands, q.untilPoll(time.Now())))
	}
}

// KeyChanged implements track.Observer. It probes again, but no more often than a poll would.
func (q *queue) KeyChanged() {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	q.probeWithin(max(0, q.untilPoll(q.probedAt)))
}
