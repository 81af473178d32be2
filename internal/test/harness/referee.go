package harness

import (
	"math"
	"slices"
	"sync"
	"time"
)

// Claim is a hold's share of one name.
type Claim struct {
	Name   string
	Limit  int // how many permits of the name may be in use, counting these
	Weight int // how many it uses; 0 means 1
}

// Limits of claims that are not a semaphore's.
const (
	Exclusive = 1
	Shared    = math.MaxInt32
)

// Hold is what a [Referee] knows of one hold. H is a suite's own record of it.
type Hold[H any] struct {
	Record H
	Claims []Claim
	// Owner is the same for holds that re-enter each other. It may be empty.
	Owner string
	// LiveAt reports whether the holder still took itself for one. Once that is
	// false, it stays so.
	LiveAt func(time.Time) bool
}

// Overlap is more holds of one name than one of them allows.
type Overlap[H any] struct {
	Name    string
	Granted H   // the hold whose grant made it so
	Beside  []H // the others, oldest first
}

// Referee is the exclusion checker of every suite. It makes no exceptions: a
// suite whose faults go beyond what the library promises must explain each
// overlap itself. The zero value is ready, and safe for concurrent use.
type Referee[H any] struct {
	mu   sync.Mutex
	live map[string][]share[H]
}

// share is a hold, seen from one of its names.
type share[H any] struct {
	Hold[H]
	Claim
}

// Grant records a hold, and returns the overlaps that it makes. Holds must come
// in the order of their grants.
func (r *Referee[H]) Grant(at time.Time, h Hold[H]) (found []Overlap[H]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live == nil {
		r.live = map[string][]share[H]{}
	}
	for _, claim := range h.Claims {
		live := slices.DeleteFunc(r.live[claim.Name], func(s share[H]) bool { return !s.LiveAt(at) })
		used, limit := max(1, claim.Weight), claim.Limit
		var beside []H
		for _, s := range live {
			if h.Owner == "" || s.Owner != h.Owner {
				used, limit, beside = used+max(1, s.Weight), min(limit, s.Limit), append(beside, s.Record)
			}
		}
		if used > limit {
			found = append(found, Overlap[H]{claim.Name, h.Record, beside})
		}
		r.live[claim.Name] = append(live, share[H]{h, claim})
	}
	return found
}
