package wait

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/conn"
)

const (
	// gap is how long a client leaves a free lock to others.
	gap = 5 * time.Millisecond
	// gapEvery spaces the gaps that nobody takes, so that they cost a twentieth at most.
	gapEvery = 100 * time.Millisecond
	// maxLosses bounds the gaps that a client can be excused from in a row.
	maxLosses = 16
)

// gaps lets in outsiders: those who wait for a lock without the list, such as Redisson and
// earlier releases of holdfast. They race for each release, and a slower one would
// always lose. They show only as more listeners than the list accounts for. A client that
// has had a turn makes way for them: at once if it is alone, and otherwise, by lot, when it
// is next the head.
type gaps struct {
	heard  int // how many other clients heard the last own release
	others int // how many this client has had to wait for since then
	// losses counts the releases that it was woken for, and that another took. Outsiders are
	// then getting in as it is, so each loss excuses it from one gap.
	losses int
	owed   bool // it is to leave a gap at the next release that it may ask for

	gapEnds    time.Time
	isUntaken  bool      // no try has been refused since the last gap
	quietUntil time.Time // it leaves no gap until then
}

// releasedTo takes the news that listeners other clients heard this client's release.
func (q *queue) releasedTo(listeners int) {
	if q.kind.Shared {
		return // Java has no such lock, and a gap would keep every permit idle
	}
	// A cluster counts only the listeners on one node, so a busy client assumes one more.
	if q.room.retry.Conn.Mode() == conn.Cluster && (q.hasCallers() || q.isContended()) {
		listeners++
	}
	if q.losses > 0 {
		q.losses, listeners = q.losses-1, 0
	}
	if listeners > 0 && q.others == 0 {
		q.leaveGap()
	}
	q.heard, q.others = listeners, 0
}

// countOthers takes a refusal with this rank. The holder counts as one of the others.
func (q *queue) countOthers(rank int, wasWoken bool) {
	q.others, q.isUntaken = max(q.others, rank+1), false
	if wasWoken && rank == 0 {
		q.losses = min(q.losses+1, maxLosses)
	}
	if q.heard > min(q.others, 2) { // the list has two listeners
		q.owed = rand.N(2) == 0
	}
	q.heard = 0
}

func (q *queue) payGap() {
	if q.owed {
		q.owed = false
		q.leaveGap()
	}
}

func (q *queue) leaveGap() {
	if !time.Now().Before(q.quietUntil) {
		q.gapEnds, q.isUntaken = q.holdTriesFor(gap), true
	}
}

// endGaps follows a grant by Redis.
func (q *queue) endGaps() {
	if q.isUntaken {
		q.quietUntil = time.Now().Add(gapEvery * time.Duration(q.others+1))
	}
	q.owed, q.isUntaken = false, false
}

// holdTriesFor returns the time d from now, and wakes the first caller then.
func (q *queue) holdTriesFor(d time.Duration) time.Time {
	until := time.Now().Add(d)
	time.AfterFunc(d, func() {
		q.room.mu.Lock()
		defer q.room.mu.Unlock()
		q.signalFirst()
	})
	return until
}

// areTriesHeld reports whether a gap or a new subscription keeps callers from asking.
func (q *queue) areTriesHeld() bool {
	return !q.gapEnds.IsZero() && time.Now().Before(q.gapEnds) || !q.subscribeBy.IsZero() && time.Now().Before(q.subscribeBy)
}
