package topology

import (
	"cmp"
	"slices"
	"sort" // not slices.SortFunc, which adds 20 KB to a program for each type
	"time"
)

const (
	// A silent member's last opinion stands for outvotedAfter while a quorum
	// answers, and for forgottenAfter while none does.
	outvotedAfter  = 10 * time.Second
	forgottenAfter = time.Hour
)

// Opinion is what one member, a sentinel or a node of a cluster, says of the
// whole deployment.
type Opinion struct {
	Author     string // its identity, by whatever address it was reached
	Votes      bool   // it has a say in failovers
	Electorate int    // how many have
	Known      []string
	Peers      []string          // the addresses of other members
	Hostnames  map[string]string // by address, where the deployment announces them
	Shards     []Shard

	at time.Time
}

// Shard is a primary and its replicas, in one member's opinion.
type Shard struct {
	Addr, ID    string
	Epoch       int64    // of two opinions, that with the higher is the newer
	Slots       [][2]int // in a cluster: first and last, for each range
	Healthy     bool
	FailingOver bool
	Migrating   bool // a slot is moving to or from it; only the node itself says so
	Replicas    []Replica
	Hidden      int // replicas that a sentinel can promote, but does not list
}

// Replica is a server that can be promoted.
type Replica struct {
	ID, Addr string
	Peer     string // the address by which its primary would list it
	State    ReplicaState
}

// ReplicaState is how a replica is, from worst to best.
type ReplicaState uint8

// The states.
const (
	Down      ReplicaState = iota
	Detached               // it answers, but does not replicate
	Following              // as far as the member can tell
)

func (v *View) hearMember(o Opinion, now time.Time) {
	v.opinions = withOpinion(v.opinions, o)

	var voted []time.Time
	for _, o := range v.opinions {
		if o.Votes {
			voted = append(voted, o.at)
		}
	}
	limit := forgottenAfter
	if now.Sub(v.quorumAt(voted)) < VouchFor {
		limit = outvotedAfter
	}
	v.opinions = slices.DeleteFunc(v.opinions, func(old Opinion) bool { return o.at.Sub(old.at) > limit })
	v.elect(now)
}

// withOpinion returns a copy of all, in which each author has only its latest
// opinion, and so one vote. The newest come first.
func withOpinion(all []Opinion, o Opinion) []Opinion {
	all = append([]Opinion{o}, all...)
	sort.SliceStable(all, func(i, j int) bool { return all[i].at.After(all[j].at) })
	kept := false
	return slices.DeleteFunc(all, func(other Opinion) bool {
		outdated := kept && other.Author == o.Author
		kept = kept || other.Author == o.Author
		return outdated
	})
}

// quorumAt returns the latest time since which a quorum has voted, given the
// times of the votes, newest first. Half is a quorum, since the other half can
// elect nobody.
func (v *View) quorumAt(votes []time.Time) time.Time {
	electorate := 1
	for _, o := range v.opinions {
		electorate = max(electorate, o.Electorate)
	}
	if quorum := (electorate + 1) / 2; len(votes) >= quorum {
		return votes[quorum-1]
	}
	return time.Time{}
}

// isAbout reports whether two shards have the same primary. Sentinels know it
// by its address, and learn only later that it has restarted.
func (v *View) isAbout(a, b *Shard) bool {
	if v.Mode == Cluster {
		return a.ID == b.ID
	}
	return a.Addr == b.Addr
}

// elect makes the primaries follow from the opinions: the highest epoch wins a
// key. Each primary carries on from the one that had its keys.
func (v *View) elect(now time.Time) {
	old := *v
	v.Primaries = nil
	for _, s := range v.newestShards(&old) {
		v.Primaries = append(v.Primaries, Primary{Shard: s})
	}
	if v.Mode == Cluster {
		v.assignSlots()
	}
	for i := range v.Primaries {
		p := &v.Primaries[i]
		shard, donors := p.Shard, v.donors(&old, p)
		same := slices.IndexFunc(old.Primaries, func(q Primary) bool { return v.isAbout(&q.Shard, &shard) })
		switch {
		case len(donors) > 0 && v.replaces(p, donors[0], same >= 0):
			p.succeed(donors[0])
		case same >= 0:
			*p = old.Primaries[same]
			p.update(shard, now)
		}
		for _, donor := range donors {
			p.lose(donor.Loss)
		}
	}
}

// newestShards returns the newest opinion of each primary, the highest epoch
// first. Sentinels have only one primary.
func (v *View) newestShards(old *View) (newest []Shard) {
	// In one epoch, a node knows its own slots best, and sentinels that differ
	// must not make the primary swing between them.
	var preferred, rest []Shard
	for _, o := range v.opinions {
		for _, s := range o.Shards {
			if s.ID == o.Author || v.Mode == Sentinel && old.At(s.Addr) != nil {
				preferred = append(preferred, s)
			} else {
				rest = append(rest, s)
			}
		}
	}
	all := slices.Concat(preferred, rest)
	sort.SliceStable(all, func(i, j int) bool {
		return cmp.Or(cmp.Compare(all[i].Epoch, all[j].Epoch), v.dissent(&all[j])-v.dissent(&all[i])) > 0
	})
	if v.Mode != Cluster {
		return all[:min(1, len(all))]
	}
	listed := map[string]bool{}
	for _, s := range all {
		if !listed[s.ID] {
			listed[s.ID], newest = true, append(newest, s)
		}
	}
	return newest
}

// dissent counts the sentinels that name another primary than s in its epoch. One
// that is reset while it leads a failover keeps the new epoch and the old address.
func (v *View) dissent(s *Shard) (n int) {
	if v.Mode != Sentinel {
		return 0
	}
	for _, o := range v.opinions {
		if slices.ContainsFunc(o.Shards, func(other Shard) bool { return other.Epoch == s.Epoch && other.Addr != s.Addr }) {
			n++
		}
	}
	return n
}

// assignSlots gives each slot to the first primary that lists it, drops those
// that this leaves with none, and puts the rest in order of address. One that
// never had a slot stays, since a redirect may lead to it.
func (v *View) assignSlots() {
	owners := make([]uint16, slotCount)
	var kept []Primary
	for _, p := range v.Primaries {
		if slices.ContainsFunc(kept, func(q Primary) bool { return q.Addr == p.Addr }) {
			continue
		}
		useful := len(p.Slots) == 0
		for slot := range p.eachSlot {
			if owners[slot] == 0 {
				owners[slot], useful = uint16(len(kept)+1), true
			}
		}
		if useful {
			kept = append(kept, p)
		}
	}
	v.Primaries = slices.Clone(kept)
	sort.SliceStable(v.Primaries, func(i, j int) bool { return v.Primaries[i].Addr < v.Primaries[j].Addr })
	index := make([]uint16, len(kept)+1)
	for i, p := range kept {
		index[i+1] = uint16(1 + slices.IndexFunc(v.Primaries, func(q Primary) bool { return q.Addr == p.Addr }))
	}
	for slot, owner := range owners {
		owners[slot] = index[owner]
	}
	v.slots = owners
}

func (s *Shard) eachSlot(yield func(int) bool) {
	for _, r := range s.Slots {
		for slot := r[0]; slot <= r[1]; slot++ {
			if !yield(slot) {
				return
			}
		}
	}
}

// donors returns the primaries that had p's keys in the old view.
func (v *View) donors(old *View, p *Primary) (donors []*Primary) {
	if old.slots == nil {
		if len(old.Primaries) > 0 {
			donors = append(donors, &old.Primaries[0])
		}
		return donors
	}
	for slot := range p.eachSlot {
		if i := old.slots[slot]; i > 0 && !slices.Contains(donors, &old.Primaries[i-1]) {
			donors = append(donors, &old.Primaries[i-1])
		}
	}
	return donors
}

// replaces tells a failover from a move of slots, which takes their keys along.
func (v *View) replaces(p, donor *Primary, wasPrimary bool) bool {
	wasReplica := slices.ContainsFunc(donor.Replicas, func(r Replica) bool { return r.ID == p.ID })
	if wasReplica && !wasPrimary {
		return true // though a node that is importing a slot still lists the donor for it
	}
	if slices.ContainsFunc(v.Primaries, func(q Primary) bool { return v.isAbout(&q.Shard, &donor.Shard) && v.Serves(&q) }) {
		return false
	}
	return !wasPrimary || !donor.Healthy || wasReplica
}

// Members returns the addresses to ask for opinions.
func (v *View) Members() []string {
	addrs := slices.Clone(v.Seeds)
	for _, o := range v.opinions {
		addrs = append(addrs, o.Peers...)
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}

// Hostnames returns the name that the deployment announces for addr, if any.
func (v *View) Hostnames(addr string) []string {
	for _, o := range v.opinions {
		if name := o.Hostnames[addr]; name != "" {
			return []string{name}
		}
	}
	return nil
}
