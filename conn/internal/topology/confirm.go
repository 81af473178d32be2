package topology

import (
	"cmp"
	"slices"
	"time"
)

const (
	// VouchFor is how long an authority's word makes a weak primary's writes count.
	VouchFor = 3 * time.Second
	// lowerAfter is how long a replica must be missing before it need not
	// confirm. One that was promoted is known as the primary by then.
	lowerAfter = 3 * time.Second
	// suspectAfter is how long after it was last seen that other clients, which
	// may have missed it sooner, are taken to have stopped waiting for it.
	suspectAfter = lowerAfter / 2
	// peakFor is how long a plain URL's server is weak after it lost a replica.
	peakFor = 5 * time.Minute
	// redialAfter is how often the URL is checked in any case.
	redialAfter = 20 * time.Second
)

// Confirmation says whether replicas confirm a primary's writes.
type Confirmation uint8

// The states.
const (
	Required Confirmation = iota // by as many as Confirm says, which may be none
	Denied                       // the server refused the last WAIT; the next write asks again
	Off                          // by the settings
)

func (c Confirmation) String() string { return [...]string{"required", "denied", "off"}[c] }

// countState is how the number of confirming replicas has moved.
type countState struct {
	settled  int       // how many can confirm; it rises at once and falls slowly
	members  []string  // the followers that settled stands for, where they are listed
	fullAt   time.Time // when that many last could
	lowSince time.Time // since when fewer could
	peak     int       // on a plain URL, the most that there have lately been
	peakAt   time.Time
	// A plain URL does not say which followers can be promoted, so one that has
	// taken another's place does not stand for it.
	followers []string // all that there have lately been
	acked     int64    // an offset that a successor must have reached

	// A primary is exposed from when it is weak, for this client or another,
	// until every replica follows it again.
	exposed   bool
	exposedAt time.Time
}

// Wait says that a primary has refused WAIT, or taken it again.
type Wait struct {
	Generation int
	Denied     bool
}

func (r Wait) apply(v *View, _ time.Time) {
	if p := v.generation(r.Generation); p != nil {
		if p.Confirmation = Required; r.Denied {
			p.Confirmation = Denied
		}
	}
}

func (v *View) generation(g int) *Primary {
	if i := slices.IndexFunc(v.Primaries, func(p Primary) bool { return p.Generation == g }); i >= 0 {
		return &v.Primaries[i]
	}
	return nil
}

// Counts reports whether a write that was sent to p at that time counts, once
// as many replicas have it as p asks for.
func (p *Primary) Counts(sent time.Time) bool { return !p.NeedsVouch || sent.Sub(p.Vouched) < VouchFor }

// NeedsDial reports whether the next probe of addr should use a new connection.
// The URL speaks only through a dial, and on a plain URL it is the authority.
// One name for all sentinels gives a quorum the same way, one dial at a time.
func (v *View) NeedsDial(addr string, now time.Time) bool {
	if len(v.Primaries) == 0 {
		return false
	}
	p := &v.Primaries[0]
	switch {
	case !slices.Contains(v.Seeds, addr):
		return p.Disowned && addr == p.Addr // the connection may be to a stranger that has left
	case v.Mode != Single:
		return v.isInDoubt(addr, now) || v.Mode == Sentinel && p.Healthy && p.Weak && now.Sub(p.Vouched) > VouchFor/3
	}
	return p.NeedsVouch || !p.count.lowSince.IsZero() || p.mayBeFleet(now) || p.identity.repeats > 0 || now.Sub(p.Vouched) > redialAfter
}

// count decides how many replicas must confirm p's writes, and whether that
// covers every server that could replace p.
func (v *View) count(p *Primary, now time.Time) {
	failingOver := v.gather(p, now)
	live, able, all := v.census(p, now)

	// A follower that takes another's place counts as one more, so the other is
	// missed like any replica that has gone.
	c, present := &p.count, slices.DeleteFunc(liveAddrs(p.Server.Followers), p.isDown)
	c.members = slices.Concat(c.members, without(present, c.members))
	c.settled = max(c.settled, len(c.members))
	switch {
	case able >= c.settled:
		c.settled, c.fullAt, c.lowSince = able, p.Seen, time.Time{}
	case c.lowSince.IsZero():
		c.lowSince = now
	case p.Vouched.Sub(c.lowSince) >= lowerAfter:
		c.settled, c.members, c.lowSince = able, present, time.Time{}
	}
	missing := true // a replica that could be promoted may be out of p's sight
	if v.Mode == Single {
		all = max(all, c.notePeak(&p.Server, now))
		if live >= c.settled {
			c.acked = p.Server.Acked
		}
		if p.Server.HadFollowers {
			all = max(all, 1)
		}
		missing = c.settled < all
	}

	confirm := c.settled
	switch {
	case v.Replicas < 0:
		p.Confirmation, confirm = Off, 0
	case v.Replicas > 0:
		confirm = v.Replicas
	}
	p.Confirm = confirm
	if p.Confirmation == Denied {
		confirm = 0
	}
	p.Weak = confirm < all
	suspect := !c.lowSince.IsZero() && p.Vouched.Sub(c.fullAt) >= suspectAfter
	// A replica knows of no migration, so once promoted it takes a key that has
	// moved for a free lock.
	if c.exposed = p.Weak && !p.Vouched.IsZero() || suspect || p.Migrating || c.exposed && live < all; c.exposed {
		c.exposedAt = now
	}
	if v.waitsForAll(p) && (failingOver || p.Vouched.IsZero()) {
		// The replica that is missing may be the next primary.
		p.Confirm, p.Weak = max(confirm, all), false
	}
	p.NeedsVouch = p.Weak && missing || v.dissent(&p.Shard) > 0
}

// notePeak returns how many followers a plain URL's server has lately had.
func (c *countState) notePeak(s *Server, now time.Time) int {
	if now.Sub(c.peakAt) > peakFor {
		c.peak, c.peakAt, c.followers = 0, now, nil
	}
	for _, f := range s.Followers {
		if !slices.Contains(c.followers, f.Addr) {
			c.followers = append(slices.Clip(c.followers), f.Addr)
		}
	}
	if c.peak = max(c.peak, c.settled, len(c.followers)); c.settled == c.peak {
		c.peakAt = now
	}
	return c.peak
}

// gather sets p.Vouched, and p.Replicas to all that any member lists, each in
// the best state that one has lately given it.
func (v *View) gather(p *Primary, now time.Time) (failingOver bool) {
	if v.Mode == Single {
		p.Vouched = p.identity.dialled
		return false
	}
	var votes []time.Time
	p.Replicas = nil
	for _, o := range v.opinions {
		i := slices.IndexFunc(o.Shards, func(s Shard) bool { return v.isAbout(&s, &p.Shard) })
		if i < 0 {
			continue
		}
		s, recent := &o.Shards[i], v.opinions[0].at.Sub(o.at) < VouchFor
		if o.Votes && s.Healthy {
			votes = append(votes, o.at)
		}
		failingOver = failingOver || s.FailingOver && recent
		for _, r := range s.Replicas {
			if !recent {
				r.State = Down
			}
			if j := slices.IndexFunc(p.Replicas, func(known Replica) bool { return known.Peer == r.Peer }); j < 0 {
				p.Replicas = append(p.Replicas, r)
			} else if r.State > p.Replicas[j].State {
				p.Replicas[j] = r
			}
		}
	}
	p.Vouched = later(p.Vouched, earlier(v.quorumAt(votes), now))
	return failingOver
}

// census returns how many followers p has, how many servers are thought able to
// confirm its writes, and how many must for all that can be promoted to have
// them. WAIT counts any follower, so that is the listed replicas plus the
// followers that nobody lists.
func (v *View) census(p *Primary, now time.Time) (live, able, all int) {
	// By identity, since one server may be listed at two addresses.
	listed, following := map[string]bool{}, map[string]bool{}
	for _, r := range p.Replicas {
		id := cmp.Or(r.ID, r.Peer)
		if listed[id] = true; r.State == Following {
			following[id] = true
		}
	}
	unlisted := 0
	for _, f := range p.Server.Followers {
		if f.Addr != "" && !slices.ContainsFunc(p.Replicas, func(r Replica) bool { return r.Peer == f.Addr }) {
			unlisted++
		}
		if f.Live && !p.isDown(f.Addr) {
			live++
		}
	}
	all = max(len(listed)+max(unlisted, p.Hidden), len(p.Server.Followers))

	switch current := p.Server.Counted && now.Sub(p.Seen) < VouchFor; {
	case v.Mode == Single, v.Mode == Cluster && current:
		return live, live, all // the cluster's links say nothing of replication's
	case current:
		return live, max(live, len(following)), all
	case !p.Server.Counted:
		live = len(following)
	}
	return live, len(following) + unlisted, all
}

// isDown reports whether the members have given up on the follower at addr.
func (p *Primary) isDown(addr string) bool {
	return slices.ContainsFunc(p.Replicas, func(r Replica) bool { return r.Peer == addr && r.State == Down })
}

// Unexpected returns how many of these followers have come since p was seen. WAIT
// may have counted each in the place of a replica.
func (p *Primary) Unexpected(followers []Follower) int {
	return len(without(liveAddrs(followers), liveAddrs(p.Server.Followers)))
}

func liveAddrs(followers []Follower) (addrs []string) {
	for _, f := range followers {
		if f.Live && f.Addr != "" {
			addrs = append(addrs, f.Addr)
		}
	}
	return addrs
}

// without removes from addrs one for each of the others, since followers may
// announce the same address.
func without(addrs, others []string) []string {
	addrs = slices.Clone(addrs)
	for _, other := range others {
		if i := slices.Index(addrs, other); i >= 0 {
			addrs = slices.Delete(addrs, i, i+1)
		}
	}
	return addrs
}

// waitsForAll reports whether writes to p wait for every replica that keeps up.
func (v *View) waitsForAll(p *Primary) bool { return v.Replicas == 0 && p.Confirmation == Required }

// Lagging returns the replicas that could be promoted without the writes that
// now count: their primaries, by the replicas' addresses.
func (v *View) Lagging() map[string]*Primary {
	lagging := map[string]*Primary{}
	for i := range v.Primaries {
		p := &v.Primaries[i]
		for _, r := range p.Replicas {
			confirms := v.waitsForAll(p) && slices.Contains(p.Server.Followers, Follower{Addr: r.Peer, Live: true})
			if v.Quarantine > 0 && p.Weak && p.Identified() && r.State != Down && !confirms {
				lagging[r.Addr] = p
			}
		}
	}
	return lagging
}
