// Package topology works out a deployment's layout from what its servers say:
// which are the primaries, which keys each has, and whether a majority of the
// members names it.
//
// That is one pure function, [Next], from the old [View] and some reports to a
// new view. The package does no I/O and reads no clock. Reports may be
// duplicated, late, missing or a stranger's.
//
// A wrong view only sends calls to a server at which they do not count. Safety
// rests on votes.go, and on the parsers.
package topology

import (
	"slices"
	"time"
)

// Mode is the kind of a deployment.
type Mode string

// The modes.
const (
	Single   Mode = "single"
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

// View is one snapshot of a deployment. It never changes once [Next] has
// returned it.
type View struct {
	Seeds     []string // the URL's addresses
	Mode      Mode     // empty until a server has answered, unless the URL names sentinels
	Primaries []Primary
	Moves     int // how often the client has left one deployment for another

	slots     []uint16  // in a cluster, each slot's index in Primaries plus one; 0 if it has no owner
	opinions  []Opinion // the latest of each member, newest first
	strangers strangers
}

// Primary is a server that takes writes.
type Primary struct {
	Shard // as the members describe it; only Addr on a plain URL

	// RunID is that of the server which the latest connection to Addr reached, and
	// Dialled is when that was opened. Both are zero until there has been one.
	RunID   string
	Dialled time.Time
}

// Report is one piece of news for [Next]: a [Probe] or [Answered].
type Report interface{ apply(v *View) }

// Probe is what one connection said about its server.
type Probe struct {
	Addr    string
	Dialled time.Time // before the connection was opened
	Server  *Server   // nil from a sentinel
	Opinion *Opinion  // from a sentinel or a node of a cluster
}

func (r Probe) apply(v *View) {
	switch {
	case v.Mode != "":
	case r.Opinion != nil:
		v.Mode = Cluster
	default:
		v.Mode, v.Primaries = Single, []Primary{{Shard: Shard{Addr: r.Addr}}}
	}
	if r.Opinion != nil && v.Mode != Single {
		v.hear(r.Addr, *r.Opinion)
	}
	if p := v.At(r.Addr); p != nil && v.canBe(r, p) && !r.Dialled.Before(p.Dialled) {
		p.RunID, p.Dialled = r.Server.Term.RunID, r.Dialled
	}
}

// canBe reports whether r's server can be p, by its node ID or else its role.
func (v *View) canBe(r Probe, p *Primary) bool {
	if v.Mode == Cluster {
		return r.Opinion != nil && r.Opinion.Author == p.ID
	}
	return r.Server != nil && !r.Server.Replica
}

// Next returns the view that follows from old and a report.
func Next(old *View, r Report) *View {
	v := *old
	v.Primaries = slices.Clone(old.Primaries)
	r.apply(&v)
	return &v
}

// At returns the primary at addr, or nil.
func (v *View) At(addr string) *Primary {
	for i := range v.Primaries {
		if v.Primaries[i].Addr == addr {
			return &v.Primaries[i]
		}
	}
	return nil
}

// Owner returns the index in Primaries of key's primary, or -1.
func (v *View) Owner(key string) int {
	if v.slots == nil {
		return len(v.Primaries) - 1
	}
	return int(v.slots[Slot(key)]) - 1
}

// Serves reports whether some key belongs to p. A node that has just joined a
// cluster has none.
func (v *View) Serves(p *Primary) bool { return v.Mode != Cluster || len(p.Slots) > 0 }

// RoutesLike reports whether both views send every key to the same server.
func (v *View) RoutesLike(other *View) bool {
	return slices.Equal(v.slots, other.slots) && slices.EqualFunc(v.Primaries, other.Primaries,
		func(a, b Primary) bool { return a.Addr == b.Addr && a.RunID == b.RunID })
}

// Lineage says where the keys of v's ith primary were in old, by index in
// old.Primaries. predecessor is the primary that it is or has replaced, or -1.
// donors are those from which slots have moved to it.
func (v *View) Lineage(old *View, i int) (predecessor int, donors []int) {
	if v.Mode != Cluster || old.slots == nil {
		return len(old.Primaries) - 1, nil
	}
	predecessor = old.indexOf(v.Primaries[i].ID)
	for slot, owner := range v.slots {
		from := int(old.slots[slot]) - 1
		if int(owner) == i+1 && from >= 0 && from != predecessor && !slices.Contains(donors, from) {
			donors = append(donors, from)
		}
	}
	if predecessor >= 0 && old.Serves(&old.Primaries[predecessor]) {
		return predecessor, donors
	}
	for j, donor := range donors {
		if now := v.indexOf(old.Primaries[donor].ID); now < 0 || !v.Serves(&v.Primaries[now]) {
			return donor, slices.Delete(donors, j, j+1)
		}
	}
	return predecessor, donors
}

func (v *View) indexOf(id string) int {
	return slices.IndexFunc(v.Primaries, func(p Primary) bool { return p.ID == id })
}
