package topology

import (
	"cmp"
	"slices"
	"sort" // not slices.SortFunc, which adds 20 KB to a program for each type
	"time"
)

const (
	// A silent member's last opinion stands for outvotedAfter while a majority
	// answers, and for forgottenAfter while none does.
	outvotedAfter  = 10 * time.Second
	forgottenAfter = time.Hour
)

// Opinion is what one member, a sentinel or a node of a cluster, says of the
// whole deployment.
type Opinion struct {
	Author     string            // its identity, by whatever address it was reached
	Votes      bool              // it has a say in failovers
	Electorate int               // how many have
	Known      []string          // the identities of the servers that it knows
	Peers      []string          // the addresses of other members
	Hostnames  map[string]string // by address, where the deployment announces them
	Shards     []Shard
	Asked      time.Time // from just before the member was asked
}

// Shard is a primary and its replicas, in one member's opinion.
type Shard struct {
	Addr  string
	ID    string // its node ID in a cluster, and its run_id under Sentinel
	Epoch int64  // of two opinions, that with the higher is the newer

	Replicas      []string // by the addresses at which the primary would list them
	HidesReplicas bool     // a sentinel can promote some that it does not list

	Slots     [][2]int // in a cluster: first and last, for each range
	Leaving   []int    // slots that are moving to another primary; only the node itself says so
	Importing bool     // a slot is moving to it; the same
}

// failingOver is the Epoch of a sentinel that leads a failover. It shows the new
// epoch beside the old address, so it names nobody.
const failingOver = -1

func (v *View) hearMember(o Opinion) {
	v.opinions = withOpinion(v.opinions, o)
	limit := forgottenAfter
	if v.HeardMajority(o.Asked.Add(-time.Second)) {
		limit = outvotedAfter
	}
	v.opinions = slices.DeleteFunc(v.opinions, func(old Opinion) bool { return o.Asked.Sub(old.Asked) > limit })
	v.elect()
}

// withOpinion returns a copy of all, in which each author has only its latest
// opinion, and so one vote. The newest come first.
func withOpinion(all []Opinion, o Opinion) []Opinion {
	all = append([]Opinion{o}, all...)
	sort.SliceStable(all, func(i, j int) bool { return all[i].Asked.After(all[j].Asked) })
	kept := false
	return slices.DeleteFunc(all, func(other Opinion) bool {
		outdated := kept && other.Author == o.Author
		kept = kept || other.Author == o.Author
		return outdated
	})
}

// elect makes the primaries follow from the opinions: the highest epoch wins a key.
func (v *View) elect() {
	old := *v
	v.Primaries = nil
	for _, s := range v.newestShards(&old) {
		p := Primary{Shard: s}
		if known := old.At(s.Addr); known != nil {
			p.RunID, p.Dialled = known.RunID, known.Dialled
		}
		v.Primaries = append(v.Primaries, p)
	}
	if v.Mode == Cluster {
		v.assignSlots()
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
