package topology

import (
	"slices"
	"time"
)

const (
	// sentinelLag is how long sentinels may take to learn a server's new run ID.
	sentinelLag = 15 * time.Second
	// fleetSwaps is how many running servers must turn up behind one address,
	// each within a second of the last, before it is taken for a fleet of proxies.
	fleetSwaps = 3
	// fleetRepeats is how many dials in a row must reach one server to undo that.
	fleetRepeats = 16
)

// identityState is what it takes to tell a primary from the next at its address.
type identityState struct {
	asked    time.Time // for the report that Server comes from
	dialled  time.Time // the latest connection that reached it
	first    time.Time // when it was first seen
	promoted time.Time // the same, if it was then a promoted successor
	replaced *Primary  // its predecessor, until it has been seen

	marked           time.Time // when the client's mark was first in place
	clientID, breaks int64     // of the connection with the highest ID
	clientIDAt       time.Time

	swaps     int    // towards fleetSwaps
	repeats   int    // towards fleetRepeats
	dialFound string // the replication ID that the latest dial found
}

// Identified reports whether a restart of p is sure to be noticed.
func (p *Primary) Identified() bool { return p.Server.ReplID != "" && p.identity.swaps < fleetSwaps }

// Unsettled reports whether p should be probed again soon: a witness may yet
// leave a notice, or the next dial may show a fleet.
func (p *Primary) Unsettled(now time.Time) bool {
	return !p.Seen.IsZero() && p.History < Cleared || p.mayBeFleet(now)
}

func (p *Primary) mayBeFleet(now time.Time) bool {
	return p.identity.swaps > 0 && p.Identified() && now.Sub(p.identity.first) < time.Second
}

// Admit returns the primary that r's connection leads to, or nil if it leads to
// none. The view must have taken in r.
func (v *View) Admit(r Probe) *Primary {
	if p := v.At(r.Addr); p != nil && v.speaksFor(r, p) && !p.Seen.IsZero() && p.is(r.Server) {
		return p
	}
	return nil
}

// speaksFor reports whether r's server can be p, by its role and its node ID.
func (v *View) speaksFor(r Probe, p *Primary) bool {
	if r.Server == nil || r.Server.Replica {
		return false
	}
	return v.Mode != Cluster || r.Opinion != nil && r.Opinion.Author == p.ID
}

// is reports whether s is the server that p was last seen to be, with the same
// history. The replication ID tells servers from proxies, which have none or
// pass on their server's. It also changes when a first replica attaches.
func (p *Primary) is(s *Server) bool {
	known := &p.Server
	return !p.Identified() || s.ReplID == "" || s.ReplID == known.ReplID ||
		s.ID == known.ID && (s.PrevReplID == "" || s.PrevReplID == known.PrevReplID)
}

// restartedUnseen reports whether a server that gives no identity has lost the
// client's mark, or has after a failure begun its connection IDs again.
func (p *Primary) restartedUnseen(r Probe) bool {
	id, s := &p.identity, r.Server
	if s.Unmarked && !id.marked.IsZero() && r.At.After(id.marked) {
		return true
	}
	return r.Dialled && s.ClientID > 0 && s.ClientID <= id.clientID && r.Breaks != id.breaks && r.At.After(id.clientIDAt)
}

// identify takes in what the server at p's address says of itself.
func (v *View) identify(p *Primary, r Probe, now time.Time) {
	s := *r.Server
	if p.Seen.IsZero() || !p.is(&s) || p.restartedUnseen(r) {
		if !v.accepts(p, r, now) {
			return
		}
		v.replace(p, &s, now)
	} else if v.Mode == Sentinel && !v.disowns(p, &s) {
		v.seeds.memberAt = later(v.seeds.memberAt, r.At) // the primary is a member too
	}

	id := &p.identity
	if r.Dialled {
		id.dialled = later(id.dialled, r.At)
		v.countRepeat(p, &s)
		if s.ClientID > id.clientID {
			id.clientID, id.breaks, id.clientIDAt = s.ClientID, r.Breaks, now
		}
	}
	if r.At.Before(id.asked) {
		return
	}
	if s.ReplID == "" && p.Server.ReplID != "" { // INFO is denied for now
		s.ID, s.ReplID, s.PrevReplID = p.Server.ID, p.Server.ReplID, p.Server.PrevReplID
	}
	p.Server, p.Seen, id.asked = s, now, r.At
	if p.History == Cleared {
		p.History = Known
	}
}

// accepts reports whether another server than the known one may become p.
func (v *View) accepts(p *Primary, r Probe, now time.Time) bool {
	s := r.Server
	if v.disowns(p, s) && now.Sub(s.Boot) > sentinelLag {
		return false // the address leads this client elsewhere than the sentinels
	}
	if p.Seen.IsZero() {
		return true
	}
	deposed := s.ReplID != "" && s.ReplID == p.Server.PrevReplID && now.Sub(p.Seen) < outvotedAfter
	return r.Dialled && !r.At.Before(p.identity.dialled) && !deposed
}

// disowns reports whether the sentinels know p by another run ID than s's.
func (v *View) disowns(p *Primary, s *Server) bool {
	return v.Mode == Sentinel && s.ReplID != "" && p.ID != "" && !slices.ContainsFunc(v.opinions, func(o Opinion) bool {
		return slices.ContainsFunc(o.Shards, func(shard Shard) bool { return shard.Addr == p.Addr && shard.ID == s.ID })
	})
}

// replace makes s the server behind p, and records what that may have lost.
func (v *View) replace(p *Primary, s *Server, now time.Time) {
	old := *p
	predecessor := &old
	if old.Seen.IsZero() {
		predecessor = old.identity.replaced
	}
	v.generations++
	*p = Primary{Shard: old.Shard, Generation: v.generations, Loss: old.Loss, identity: identityState{first: now}}

	switch {
	case predecessor != nil && !predecessor.Seen.IsZero():
		loss := succession(predecessor, p.Addr, s, now)
		p.lose(loss)
		p.History = Inherited
		if s.WasPromoted() {
			p.identity.promoted = now
		}
		// Clients that saw the predecessor before its first replica attached may still
		// have taken it for weak, until its authority's word ran out.
		if at := predecessor.identity.promoted; predecessor.Seen.Sub(at) < VouchFor {
			p.lose(Loss{At: at, Extra: VouchFor, Reason: reasonTwice})
		}
		if v.Mode == Single && loss.Reason == reasonStranger && s.PrevReplID == "" && now.Sub(s.Boot) > now.Sub(old.Seen)+time.Second {
			p.countSwap(&old)
		}
	case v.disowns(p, s):
		p.lose(restart(s, now))
	}
}

// countSwap notes that p's address has passed from old to a server that was
// already running. If that keeps happening, the identities are those of
// proxies, and quarantines for them would never end.
func (p *Primary) countSwap(old *Primary) {
	if p.identity.swaps = 1; old.mayBeFleet(p.identity.first) {
		p.identity.swaps += old.identity.swaps
	}
	if p.identity.swaps >= fleetSwaps {
		p.Loss = Loss{}
	}
}

// countRepeat finds out that what passed for a fleet was one server, whose name led
// elsewhere now and then. Connections from that time may still do so.
func (v *View) countRepeat(p *Primary, s *Server) {
	id := &p.identity
	if id.repeats++; id.swaps < fleetSwaps || s.ReplID != id.dialFound {
		id.repeats, id.dialFound = 0, s.ReplID
	}
	if id.repeats == fleetRepeats {
		v.generations++
		p.Generation, id.swaps, id.repeats = v.generations, 0, 0
	}
}

// succeed makes p, which has not been seen yet, the successor of old.
func (p *Primary) succeed(old *Primary) {
	p.identity.replaced = old
	if old.Seen.IsZero() && old.identity.replaced != nil {
		// Nothing is known of the primary in between, so assume the worst.
		first := *old.identity.replaced
		first.count.exposedAt = later(first.count.exposedAt, first.Seen)
		p.identity.replaced = &first
	}
}

// update takes in the members' newest description of p.
func (p *Primary) update(s Shard, now time.Time) {
	if s.ID == "" || !s.Healthy && p.ID != "" {
		s.ID = p.ID // a sentinel that cannot reach it has no news
	}
	if !p.Identified() && p.ID != "" && s.ID != p.ID {
		p.lose(Loss{At: now, Reason: reasonRestart}) // only the sentinels can tell
	}
	p.Shard = s
}
