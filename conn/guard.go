package conn

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
)

// permitLife is V in package term. Safety needs all clients to agree on it.
const permitLife = 3 * time.Second

// rules returns the protocol's constants, with the user's settings. S is left
// at 0: no answer of the authority, DNS included, is taken to be late.
func (config *Config) rules() term.Rules {
	return term.Rules{
		V: permitLife, FirstUseWait: 400 * time.Millisecond, LongAgo: time.Hour,
		Quarantine: config.Quarantine, TrustReplicas: config.TrustReplicas, Strict: config.Strict,
	}
}

// guard keeps a client's permit for the keys of one primary, and passes from that
// primary to its successor. beat.go gets the permits, and admit.go applies them.
type guard struct {
	client *Client

	standing atomic.Pointer[standing] // never nil
	mu       sync.Mutex               // is held to replace it

	replicas replicaCount

	beating atomic.Bool // only one beat runs at a time
	memory  beatMemory  // belongs to that beat
}

// standing is what a guard knows at one moment. It never changes.
type standing struct {
	// permit is the latest that a beat has given. It stays when it has ended, as
	// the record of which term this client knew.
	permit  term.Permit
	asked   time.Time // permit.Asked, with the wall clock's reading
	witness term.Witness
	// donor is the permit of a paused primary that has given slots to this one.
	// While there is one, this primary has no live permit.
	donor term.Permit

	began time.Time // of the refresh that the latest beat belongs to
	err   error     // why that beat gave no permit

	evicts     bool
	policy     string
	hasMarker  bool // the server can keep one
	hasReplica bool

	replaced chan struct{} // closed once there is a newer standing
}

func (c *Client) newGuard() *guard {
	g := &guard{client: c}
	g.standing.Store(&standing{asked: c.epoch, evicts: true, replaced: make(chan struct{})})
	return g
}

// update makes a changed copy of the standing the current one.
func (g *guard) update(change func(*standing)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.standing.Load()
	next := *old
	next.replaced = make(chan struct{})
	change(&next)
	g.standing.Store(&next)
	close(old.replaced)
}

// at returns t as package term counts time.
func (c *Client) at(t time.Time) term.Time { return t.Sub(c.epoch) }

// clock returns the time by which to judge whether s's permit or witness has ended.
// The monotonic clock stops while the machine sleeps, so the wall clock counts too.
func (c *Client) clock(s *standing, now time.Time) term.Time {
	return max(c.at(now), c.at(s.asked)+now.Round(0).Sub(s.asked))
}

// gainSlots hears that slots have moved here from another primary. If that one is
// paused, nothing counts here until a beat has taken over its pause.
func (g *guard) gainSlots(from *guard) {
	c, now := g.client, g.client.at(time.Now())
	other := from.standing.Load()
	for _, donor := range []term.Permit{other.permit, other.donor} {
		if !c.rules.MayPause(donor, now) {
			continue
		}
		g.update(func(s *standing) {
			if s.donor.State == term.None || c.rules.PausedUntil(donor, 0) > c.rules.PausedUntil(s.donor, 0) {
				s.donor = donor
			}
			s.permit.End, s.witness = 0, term.Witness{}
		})
	}
}
