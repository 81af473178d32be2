// Package wait decides when callers ask Redis for a lock. It never sees a hold, so it
// cannot make two holders: see package lease. Every constant here affects only load,
// delay and fairness.
//
// A client's callers form a queue for each name, in order of arrival. Only as many ask
// Redis as may get in, and the others go by their answers. A caller that is alone on a
// name makes its first try without a queue.
//
// Clients take turns too. A refusal, or a release that somebody heard, is a sign of
// contention. For a second after one, a client's tries go through the lock's wait list in
// Redis, which lets only its head have the lock (place.go, and lua/list in package script).
// So whoever unlocks and locks again goes to the back. A client that cannot use the list
// listens and polls (poll.go), and the others leave gaps for it (gap.go).
package wait

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/track"
)

// Forever is the wait of a caller that does not give up.
const Forever = time.Duration(math.MaxInt64)

// Room holds the queues of one client. It is safe for concurrent use.
type Room struct {
	retry   *retry.Policy
	id      string // how the client's fields begin
	tracker *track.Tracker
	closed  atomic.Bool

	// users counts, by the hash of a key, its queues and the first tries that are in
	// flight without one. While that is 0, nobody in this client wants the name.
	users [4096]atomic.Int32
	seed  maphash.Seed

	// mu guards the fields below, and the fields of each queue and of its tickets. It is never
	// held during I/O or users' code, which includes a context's methods.
	mu      sync.Mutex
	queues  map[name]*queue
	leaving int       // requests to leave a wait list that are in flight
	leftAt  time.Time // when the last of them was sent
}

// name identifies a queue.
type name struct {
	kind    *script.Kind
	key     string
	permits int
	quorum  bool
	only    *Ticket // set for a caller that shares its queue with nobody
}

func nameOf(terms *lease.Terms, quorum bool) name {
	return name{kind: terms.Kind, key: terms.Key, permits: terms.Permits, quorum: quorum}
}

// NewRoom returns an empty Room. tracker must hear of changes to the client's keys.
func NewRoom(policy *retry.Policy, id string, tracker *track.Tracker) *Room {
	return &Room{retry: policy, id: id, tracker: tracker, seed: maphash.MakeSeed(), queues: map[name]*queue{}}
}

func (r *Room) usersOf(key string) *atomic.Int32 {
	return &r.users[maphash.String(r.seed, key)%uint64(len(r.users))]
}

func (r *Room) isContended(n name) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues[n]
	return q != nil && q.isContended()
}

// Close fails every caller that waits, and all that come later.
func (r *Room) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed.Store(true)
	for _, q := range r.queues {
		for t := range q.tickets {
			t.signal()
		}
		q.tidy()
	}
}

// Closed reports whether Close has been called.
func (r *Room) Closed() bool { return r.closed.Load() }

// Leaving reports whether the client has just asked to leave a wait list, and has no reply
// yet. If it closed now, those behind it would have to find out for themselves.
func (r *Room) Leaving() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaving > 0 && time.Since(r.leftAt) < r.retry.Grace()
}

// Unlock hands a finished lease to the next local caller if it is still this client's
// turn, and releases it otherwise.
func (r *Room) Unlock(terms *lease.Terms, b *lease.Baton) error {
	users, n := r.usersOf(terms.Key), nameOf(terms, false)
	var handedOn bool
	var told *queue
	if users.Load() > 0 {
		handedOn, told = r.handOn(n, b)
	}
	var outcome lease.Released
	if handedOn {
		outcome = b.Await()
	} else {
		outcome = b.Release()
	}
	if told != nil || !outcome.HandedOn && (outcome.Listeners > 0 || users.Load() > 0) {
		r.freed(n, told, outcome.Listeners, b.HeldFor())
	}
	return outcome.Err
}

// QuorumFreed says that a local caller has given up the quorum whose first member has
// these terms.
func (r *Room) QuorumFreed(terms *lease.Terms) { r.freed(nameOf(terms, true), nil, 0, 0) }

// handOn offers a lease to its queue. If that declines, it may return the queue, which is
// then waiting for a call of freed.
func (r *Room) handOn(n name, b *lease.Baton) (accepted bool, told *queue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues[n]
	if q == nil || !q.kind.Listed {
		return false, nil
	}
	if q.offer(b) {
		return true, nil
	}
	q.releasing++
	return false, q
}

// freed follows a local holder's release, which so many clients heard.
func (r *Room) freed(n name, told *queue, listeners int, held time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if told != nil {
		told.releasing--
	}
	q := r.queues[n]
	if q != nil && q.isListening() && !q.confirming {
		listeners--
	}
	if listeners > 0 && n.kind.Listed {
		q = r.queueNamed(n)
		q.contendedUntil = time.Now().Add(memory)
	}
	if q == nil {
		return
	}
	q.hasBacklog = q.hasCallers() && held < turn
	if q.usesList() && !q.kind.Ordered && !q.mayRetake() {
		q.releasedTo(max(listeners, 0))
	}
	if q.hasCallers() {
		q.prepareToJoin()
	} else if !q.isListening() {
		q.tidy()
	}
	// A client further back in the list is called when it may ask.
	if q.released = true; q.rank == 0 {
		q.limit = max(q.limit, 1)
		q.signalFirst()
	}
}
