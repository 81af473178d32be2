package group

import (
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// seatWait is how long a caller in a crowded line waits for its seat's member alone. It
// must outlast a usual wait for a hot member. Callers that give up on their seats wait for
// every member, which slows the others until they give up too.
const seatWait = 100 * time.Millisecond

// seatWaitUnder returns seatWait, or less if that would leave the caller no time for the
// other members.
func seatWaitUnder(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(seatWait, max(0, time.Until(deadline)/2))
	}
	return seatWait
}

// seatBudget gives each member of a small group several seats. With only one, a holder often
// unlocks before the next caller has its seat, and so gives up its client's turn.
const seatBudget = 12

// line is a client's callers who wait for any of the same members. To wait for them all
// costs a goroutine and a place in a queue for each. So each member has only a few seats,
// and callers without a seat queue for one at no cost.
//
// When every seat is taken, each caller first waits only for its seat's member. The oldest
// would otherwise be granted all that are freed together, and have to give most back.
type line struct {
	seats chan int               // the free seats, each as its member's index
	known atomic.Pointer[misses] // what its callers last learnt; set before a seat is taken
}

// joinLine returns the line for g's members. The caller must call leave. One that holds a
// member's name gets a line of its own, because the others may be waiting for it.
func (g *Group) joinLine(ctx context.Context) (_ *line, leave func()) {
	newLine := func() (*line, func()) {
		seatsEach := max(1, seatBudget/len(g.Members))
		l := &line{seats: make(chan int, seatsEach*len(g.Members))}
		for i := range cap(l.seats) {
			l.seats <- i % len(g.Members)
		}
		return l, func() {}
	}
	if g.isNameHeldBy(ctx) {
		return newLine()
	}
	return single.Share(g.first().Client, g.fingerprint(), newLine)
}

// knownToCrowd returns what the line that the caller would join has learnt, if that is
// crowded. Otherwise it returns nil.
func (g *Group) knownToCrowd(ctx context.Context) *misses {
	l, exists := single.Shared[*line](g.first().Client, g.fingerprint())
	if !exists || !l.isCrowded(g) || g.isNameHeldBy(ctx) {
		return nil
	}
	return l.known.Load()
}

// isNameHeldBy reports whether the caller holds the name of one of g's locks.
func (g *Group) isNameHeldBy(ctx context.Context) bool {
	for l := range (Member{Group: g}).Singles {
		if reentry.HasName(ctx, l) {
			return true
		}
	}
	return false
}

// isCrowded reports whether a newcomer is to go by what those ahead of it have learnt, and
// so not overtake them.
func (l *line) isCrowded(g *Group) bool {
	return len(l.seats) == 0 && !slices.ContainsFunc(g.Members, func(m Member) bool { return !m.IsPresent() })
}

// lastKnown returns the last thing that the line has learnt about g.
func (l *line) lastKnown(g *Group) misses {
	known := *l.known.Load()
	for _, m := range g.Members {
		if !m.IsPresent() {
			known.unavailable = m.WrapErr(conn.ErrNoAnswer)
		}
	}
	return known
}

// fingerprint is the same for groups of the same locks, in whatever order.
type fingerprint struct {
	members int
	sum     uint64
}

var fingerprintSeed = maphash.MakeSeed()

func (g *Group) fingerprint() fingerprint {
	type need struct {
		name
		kind   *script.Kind
		weight int
	}
	sum := uint64(g.policy)
	for _, m := range g.Members {
		if m.Group == nil {
			sum += maphash.Comparable(fingerprintSeed, need{nameOf(m.Lock), m.Kind, m.Weight})
		} else {
			sum += maphash.Comparable(fingerprintSeed, m.Group.fingerprint())
		}
	}
	return fingerprint{len(g.Members), sum}
}
