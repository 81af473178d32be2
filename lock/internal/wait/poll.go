package wait

import (
	"math/rand/v2"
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
	// A client far back in the wait list is called as it nears the front, so it polls only
	// in case those ahead have all crashed. It waits up to pollPerRank longer for each.
	pollPerRank = 200 * time.Millisecond
	maxPollRank = 300
	// listRefresh is how long the head of the wait list may only probe. The list runs
	// out unless somebody tries.
	listRefresh = script.ListTTL - trackedPoll - 5*time.Second
)

// poller is how a queue looks at a lock for which no message comes. A lock that is
// deleted or runs out announces nothing, and nor does a client that crashes.
type poller struct {
	timer *time.Timer
	dueAt time.Time
	onDue action

	probedAt time.Time // zero until the key is tracked
	changed  bool      // Redis has reported a change since the last try
	// renewedAt is the soonest that the holder renews the lease which the last probe saw
	// begin. It is zero if that probe did not follow a change.
	renewedAt time.Time
}

// action is what a queue does when its timer fires.
type action uint8

const (
	nothing action = iota
	letAsk
	probe // read the key's TTL, and have Redis report its next change
)

func (q *queue) stopPolling() {
	if !q.probedAt.IsZero() {
		q.room.tracker.Remove(q.key, q)
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	q.poller = poller{timer: q.timer}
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
	q.changed, q.renewedAt = false, time.Time{}
	q.setTimer(min(d, q.untilPoll(time.Now())), what)
}

func (q *queue) untilPoll(last time.Time) time.Duration {
	period := q.kind.Poll
	if q.rank > 1 && !q.kind.Ordered { // a fair waiter must show that it lives
		period += rand.N(time.Duration(min(q.rank, maxPollRank)) * pollPerRank)
	}
	return time.Until(last.Add(period).Truncate(pollGrid))
}

func (q *queue) setTimer(d time.Duration, what action) {
	q.dueAt, q.onDue = time.Now().Add(d), what
	if q.timer == nil {
		q.timer = time.AfterFunc(d, q.timerFired)
	} else {
		q.timer.Reset(d)
	}
}

// lookWithin brings the next look forward. A probe's answer and a report of a change can
// come in either order, so neither may put it off or turn a try into a probe.
func (q *queue) lookWithin(d time.Duration, what action) {
	if q.onDue == probe && q.limit == 0 && d < time.Until(q.dueAt) {
		q.setTimer(d, what)
	}
}

func (q *queue) timerFired() {
	if q.takeDueAction() == probe {
		q.room.tracker.Probe(q.key, q.probed)
	}
}

func (q *queue) takeDueAction() action {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	needsRefresh := q.listed && q.rank == 0 && time.Since(q.triedAt) > listRefresh
	switch {
	case q.limit > 0 || q.onDue == nothing || time.Now().Before(q.dueAt):
		return nothing
	case q.onDue == letAsk || q.waiting.Len() == 0 || needsRefresh:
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
	stands := script.ParseProbe(call)
	if q.limit > 0 || q.onDue != probe {
		return
	}
	if stands == 0 {
		q.limit = 1
		q.signalFirst()
		return
	}
	q.answered(fault.ErrBusy)
	if q.changed {
		q.renewedAt = q.probedAt.Add(stands / 4)
	}
	switch {
	case !call.Tracking && q.rank > 0: // only a try would show that it has lost its entry
		q.lookWithin(q.untilPoll(time.Now()), letAsk)
	case !call.Tracking:
		q.lookWithin(min(stands, q.untilPoll(time.Now())), probe)
	case q.rank <= 1:
		q.lookWithin(stands, probe)
	}
}

// KeyChanged implements track.Observer. It looks again, but no more often than a poll would.
func (q *queue) KeyChanged() {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	// A change too early for a renewal means that the lock is changing hands. If Redis has
	// evicted the list, probes would find such a lock busy for ever, and a try rejoins.
	what := probe
	if q.rank > 0 && time.Now().Before(q.renewedAt) {
		what = letAsk
	}
	q.changed = true
	q.lookWithin(max(0, q.untilPoll(q.probedAt)), what)
}
