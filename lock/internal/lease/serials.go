package lease

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/holdfast/holdfast/lock/internal/script"
)

// serials numbers a client's leases.
//
// Invariant: no lock ever gets the same number twice. That is why a request that arrives
// late cannot touch a later lease.
//
// Plain mutexes with different names share a number where they can, because Redis can then
// make one as a copy of another. That is only for speed.
type serials struct {
	last    atomic.Uint64 // the greatest number given out
	shared  atomic.Uint64 // a number that only plain mutexes have had
	noCopy  atomic.Bool   // Redis has refused to copy
	seed    maphash.Seed
	buckets [4096]atomic.Uint64 // by the hash of a key: the greatest shared number that it has had
}

// next returns the number for a new lease. A hold of several permits also owns the numbers
// that follow it, one for each further permit.
func (s *serials) next(terms *Terms) uint64 {
	if terms.Kind != script.Mutex || s.noCopy.Load() {
		count := uint64(max(1, terms.Weight))
		return s.last.Add(count) - count + 1
	}
	bucket := &s.buckets[maphash.String(s.seed, terms.Key)%uint64(len(s.buckets))]
	for {
		used, serial := bucket.Load(), s.shared.Load()
		if serial <= used {
			serial = s.last.Add(1)
			s.shared.Store(serial)
		}
		if bucket.CompareAndSwap(used, serial) {
			return serial
		}
	}
}
