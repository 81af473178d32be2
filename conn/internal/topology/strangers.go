package topology

import (
	"slices"
	"time"
)

// adoptAfter is how long strangers alone must answer before they are believed.
const adoptAfter = 3 * time.Second

// seedState is where the URL's addresses lead. Only they can take a client to
// another deployment, since a member's address may pass to anyone.
type seedState struct {
	answers        []seedAnswer // the latest at each address, in order of arrival
	reached        int          // the most addresses that have led to the members at once
	strangersSince time.Time    // zero unless a stranger has answered since any member did
	left           []Opinion    // of the members, if their silence made the client move
}

type seedAnswer struct {
	Opinion
	addr string
}

// hear takes in the opinion given at addr.
func (v *View) hear(o Opinion, addr string, now time.Time) {
	s, seed := &v.seeds, slices.Contains(v.Seeds, addr)
	if seed {
		outdated := func(a seedAnswer) bool { return a.addr == addr || o.at.Sub(a.at) > outvotedAfter }
		s.answers = append(slices.DeleteFunc(slices.Clone(s.answers), outdated), seedAnswer{o, addr})
	}
	switch {
	case slices.ContainsFunc(v.opinions, o.isKin):
		s.strangersSince = time.Time{}
		s.reached = max(s.reached, len(s.kin(o)))
		v.hearMember(o, now)
	case slices.ContainsFunc(s.left, o.isKin): // other clients may never have left
		v.moveTo([]Opinion{o}, nil, now)
	case seed && s.strangersSince.IsZero():
		s.strangersSince = o.at
	}
}

// kin returns the answers from o's deployment.
func (s *seedState) kin(o Opinion) (group []Opinion) {
	for _, a := range s.answers {
		if o.isKin(a.Opinion) {
			group = append(group, a.Opinion)
		}
	}
	return group
}

// strangers returns the answers of the other deployment that most addresses lead to.
func (v *View) strangers() (group []Opinion) {
	for _, a := range v.seeds.answers {
		if kin := v.seeds.kin(a.Opinion); len(kin) >= len(group) && !slices.ContainsFunc(v.opinions, a.isKin) {
			group = kin
		}
	}
	return group
}

// Answered says that the members have had time to answer. Until the first, no
// opinion is believed, or a stranger could win by being quick.
type Answered struct{}

func (Answered) apply(v *View, now time.Time) {
	switch s, group := &v.seeds, v.strangers(); {
	case len(group) > s.reached: // the first choice, or one that was made on too few answers
		v.moveTo(group, nil, now)
	case len(group) == 0, 2*len(group) < s.reached, s.strangersSince.IsZero():
	case group[len(group)-1].at.Sub(s.strangersSince) >= adoptAfter:
		v.moveTo(group, v.opinions, now)
	}
}

// moveTo makes group's authors the members. The client goes back if one of left answers.
func (v *View) moveTo(group, left []Opinion, now time.Time) {
	moved := len(v.opinions) > 0
	v.seeds = seedState{answers: v.seeds.answers, reached: max(v.seeds.reached, len(group)), left: left}
	v.opinions, v.Primaries, v.slots = nil, nil, nil
	for _, o := range group {
		v.opinions = withOpinion(v.opinions, o)
	}
	v.elect(now)
	for i := range v.Primaries {
		if moved {
			v.Primaries[i].lose(Loss{At: now, Extra: VouchFor, Reason: "the URL now leads to another deployment"})
		}
	}
}

// Undecided reports whether seeds that have yet to answer could change which
// deployment the first [Answered] chooses.
func (v *View) Undecided() bool { return len(v.Primaries) == 0 && 2*len(v.strangers()) < len(v.Seeds) }
