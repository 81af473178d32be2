// Package wait decides when callers ask Redis for a lock. It never sees a hold, so it
// cannot make two holders: see package lease. Every constant here affects only load,
// delay and fairness.
//
// A client's callers form a queue for each name, in order of arrival. Only as many ask
// Redis as may get in, and the others go by their answers. A caller that is alone on a
// name makes its first try without a queue.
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

	// mu guards queues, and the fields of each queue and of its tickets. It is never
	// held during I/O or users' code, which includes a context's methods.
	mu     sync.Mutex
	queues map[name]*queue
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

// Close fails every caller that waits, and all that come later.
func (r *Room) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed.Store(true)
	for _, q := range r.queues {
		for t := range q.tickets {
			t.signal()
		}
		q.dropIfUnused()
	}
}

// Closed reports whether Close has been called.
func (r *Room) Closed() bool { return r.closed.Load() }

// Unlock hands a finished lease to the next local caller if it is still this client's
// turn, and releases it otherwise.
func (r *Room) Unlock(terms *lease.Terms, b *lease.Baton) error {
	users, n := r.usersOf(terms.Key), nameOf(terms, false)
	var outcome lease.Released
	if users.Load() > 0 && r.handOn(n, b) {
		outcome = b.Await()
	} else {
		outcome = b.Release()
	}
	if !outcome.HandedOn && users.Load() > 0 {
		r.freed(n)
	}
	return outcome.Err
}

// QuorumFreed says that a local caller has given up the quorum whose first member has
// these terms.
func (r *Room) QuorumFreed(terms *lease.Terms) { r.freed(nameOf(terms, true)) }

func (r *Room) handOn(n name, b *lease.Baton) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues[n]
	return q != nil && q.offer(b)
}

func (r *Room) freed(n name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.queues[n]; q != nil {
		q.mayBeFree()
	}
}
