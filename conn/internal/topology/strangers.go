package topology

import (
	"maps"
	"slices"
	"time"
)

// An address can pass to a member of another deployment, which must get no vote.
// But a deployment can also be built anew at the same addresses. So a client takes
// the strangers for its members once half of the URL's addresses have led to them
// for adoptAfter, with no answer from any member of its own.
const adoptAfter = 10 * time.Second

// strangers is what the URL's addresses have led to since a member last answered.
type strangers struct {
	bySeed map[string]Opinion
	since  time.Time
}

// hear takes in an opinion from the server at addr.
func (v *View) hear(addr string, o Opinion) {
	switch s := &v.strangers; {
	case v.isAmong(o, v.opinions):
		*s = strangers{}
		v.hearMember(o)
	case !slices.Contains(v.Seeds, addr):
	case s.bySeed == nil:
		*s = strangers{map[string]Opinion{addr: o}, o.Asked}
	default:
		s.bySeed = maps.Clone(s.bySeed)
		s.bySeed[addr] = o
	}
}

// isAmong reports whether o is of the same deployment as one of the others.
// Identities are random, so one in common is proof. But a node that leaves one
// cluster for another keeps its own.
func (v *View) isAmong(o Opinion, others []Opinion) bool {
	return slices.ContainsFunc(others, func(other Opinion) bool {
		return slices.ContainsFunc(o.Known, func(id string) bool {
			portable := v.Mode == Cluster && id == o.Author && len(other.Known) > 1
			return !portable && slices.Contains(other.Known, id)
		})
	})
}

// largestGroup returns the opinions of the other deployment that most of the URL's
// addresses lead to.
func (v *View) largestGroup() (largest []Opinion) {
	for _, seed := range v.Seeds {
		var group []Opinion
		for _, other := range v.Seeds {
			if o := v.strangers.bySeed[other]; v.isAmong(o, []Opinion{v.strangers.bySeed[seed]}) || other == seed && o.Author != "" {
				group = append(group, o)
			}
		}
		if len(group) > len(largest) {
			largest = group
		}
	}
	return largest
}

// Answered says that the members have had time to answer. Until the first, no
// opinion is believed, or a stranger could win by being quick.
type Answered struct{}

func (Answered) apply(v *View) {
	group := v.largestGroup()
	if len(group) == 0 {
		return
	}
	if len(v.opinions) > 0 {
		if 2*len(group) < len(v.Seeds) || group[0].Asked.Sub(v.strangers.since) < adoptAfter {
			return
		}
		v.Moves++
	}
	v.opinions, v.strangers = nil, strangers{}
	for _, o := range group {
		v.hearMember(o)
	}
}

// Undecided reports whether seeds that have yet to answer could change which
// deployment the first [Answered] chooses.
func (v *View) Undecided() bool {
	return len(v.Primaries) == 0 && 2*len(v.largestGroup()) < len(v.Seeds)
}
