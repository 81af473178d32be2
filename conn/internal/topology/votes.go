package topology

import (
	"slices"
	"time"
)

// Naming is the authority's word on one primary, under Sentinel or in a cluster.
//
// A member that has named a later primary never again names an earlier one, and
// two majorities share a member. So if a majority named this primary, each when
// asked at Asked or later, no majority had named a later one by Asked.
type Naming struct {
	// Asked is zero unless a majority has named the primary.
	Asked time.Time
	// Undisputed is the same for a set of members which shares one with every
	// majority for the primary's predecessor. In a cluster not every majority does,
	// since a deposed primary votes for itself, and so does its successor.
	Undisputed time.Time
	// Stranger means that a sentinel knows another server by the primary's address.
	Stranger bool
}

// Naming counts the votes for p, at whose address the client has reached the
// server with that run_id. If the server gives none, its address must do.
func (v *View) Naming(p *Primary, runID string) (n Naming) {
	var votes, others []time.Time // newest first, like the opinions
	for _, o := range v.opinions {
		i := slices.IndexFunc(o.Shards, func(s Shard) bool { return v.names(&s, p) })
		if i < 0 || !o.Votes {
			continue
		}
		// For some seconds after a failover, a sentinel knows only the address.
		if id := o.Shards[i].ID; v.Mode == Sentinel && runID != "" && id != "" && id != runID {
			n.Stranger = true
			continue
		}
		votes = append(votes, o.Asked)
		if o.Author != p.ID {
			others = append(others, o.Asked)
		}
	}
	electorate := v.Electorate()
	n.Asked = nth(votes, electorate/2+1)
	if n.Undisputed = n.Asked; v.Mode == Cluster && electorate > 1 {
		n.Undisputed = nth(others, (electorate+1)/2)
	}
	return n
}

// names reports whether s, in some member's opinion, is p with p's keys.
func (v *View) names(s *Shard, p *Primary) bool {
	if v.Mode == Sentinel {
		return s.Addr == p.Addr && s.Epoch == p.Epoch && s.Epoch != failingOver
	}
	// Members learn of a slot's move one by one, so any slot in common will do.
	return s.ID == p.ID && (len(p.Slots) == 0 || slices.ContainsFunc(s.Slots, p.overlaps))
}

func (s *Shard) overlaps(slots [2]int) bool {
	return slices.ContainsFunc(s.Slots, func(own [2]int) bool { return own[0] <= slots[1] && slots[0] <= own[1] })
}

// nth returns the nth time, counting from 1, or zero if there are fewer.
func nth(times []time.Time, n int) time.Time {
	if n > len(times) {
		return time.Time{}
	}
	return times[n-1]
}

// Electorate returns how many members have a vote: the most that any of them says.
func (v *View) Electorate() int {
	electorate := 1
	for _, o := range v.opinions {
		electorate = max(electorate, o.Electorate)
	}
	return electorate
}

// HeardMajority reports whether a majority has answered what it was asked since then.
func (v *View) HeardMajority(since time.Time) bool {
	heard := 0
	for _, o := range v.opinions {
		if o.Votes && !o.Asked.Before(since) {
			heard++
		}
	}
	return 2*heard > v.Electorate()
}

// AreAllReplicas reports whether followers are exactly the servers that any member
// lists as p's replicas, and so could promote.
func (v *View) AreAllReplicas(p *Primary, followers []Follower) bool {
	var listed, following []string
	for _, o := range v.opinions {
		for _, s := range o.Shards {
			if !v.names(&s, p) {
				continue
			}
			if s.HidesReplicas {
				return false
			}
			listed = append(listed, s.Replicas...)
		}
	}
	for _, f := range followers {
		following = append(following, f.Addr)
	}
	slices.Sort(listed)
	slices.Sort(following)
	return len(listed) > 0 && slices.Equal(slices.Compact(listed), following)
}
