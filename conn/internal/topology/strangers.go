package topology

import (
	"slices"
	"time"
)

// Clients exclude each other only on one deployment, so each ends up where a new
// one would: where most of the URL's addresses lead. Any may lead astray for a while.
const (
	// followAfter is how long more of them must lead to strangers than to members.
	followAfter = time.Minute
	// adoptAfter is the same if half of them do and no member answers at all, or if
	// the strangers are those that the client last left.
	adoptAfter = 3 * time.Second
)

// seedState is where the URL's addresses lead.
type seedState struct {
	answers     []seedAnswer // the latest at each address, in order of arrival
	outnumbered time.Time    // since when more lead to strangers than to members; zero if not
	memberAt    time.Time    // when a member last answered, at any address
	left        []Opinion    // of the members before the last move
}

type seedAnswer struct {
	Opinion
	addr    string
	dialled time.Time // when a new connection last showed where addr leads
}

// hear takes in the opinion that r brings. A stranger's counts only at a seed,
// since a member's address may pass to anyone.
func (v *View) hear(r Probe, now time.Time) {
	s, o := &v.seeds, *r.Opinion
	if o.at = r.At; slices.Contains(v.Seeds, r.Addr) {
		answer := seedAnswer{o, r.Addr, r.At}
		if !r.Dialled {
			answer.dialled = s.at(r.Addr).dialled
		}
		outdated := func(a seedAnswer) bool { return a.addr == r.Addr || r.At.Sub(a.at) > outvotedAfter }
		s.answers = append(slices.DeleteFunc(slices.Clone(s.answers), outdated), answer)
	}
	if v.isAmong(o, v.opinions) {
		s.memberAt = later(s.memberAt, r.At)
		v.hearMember(o, now)
	}
}

// at returns the latest answer at addr, which is zero if there is none.
func (s *seedState) at(addr string) seedAnswer {
	if i := slices.IndexFunc(s.answers, func(a seedAnswer) bool { return a.addr == addr }); i >= 0 {
		return s.answers[i]
	}
	return seedAnswer{}
}

// isInDoubt reports whether only a new connection can say where a seed leads now.
func (v *View) isInDoubt(seed string, now time.Time) bool {
	a := v.seeds.at(seed)
	return now.Sub(a.dialled) > redialAfter || !v.isAmong(a.Opinion, v.opinions)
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

// answersFrom returns the seeds' answers that are of the same deployment as these.
func (v *View) answersFrom(deployment ...Opinion) (group []Opinion) {
	for _, a := range v.seeds.answers {
		if v.isAmong(a.Opinion, deployment) {
			group = append(group, a.Opinion)
		}
	}
	return group
}

// strangers returns the answers of the other deployment that most seeds lead to.
func (v *View) strangers() (group []Opinion) {
	for _, a := range v.seeds.answers {
		if v.isAmong(a.Opinion, v.opinions) {
			continue
		}
		if kin := v.answersFrom(a.Opinion); len(kin) >= len(group) {
			group = kin
		}
	}
	return group
}

// Answered says that the members have had time to answer. Until the first, no
// opinion is believed, or a stranger could win by being quick.
type Answered struct{}

func (Answered) apply(v *View, now time.Time) {
	s, group := &v.seeds, v.strangers()
	if len(group) <= len(v.answersFrom(v.opinions...)) {
		s.outnumbered = time.Time{}
		return
	}
	latest := group[len(group)-1]
	if s.outnumbered.IsZero() {
		s.outnumbered = latest.at
	}
	lasted := latest.at.Sub(s.outnumbered)
	replaced := 2*len(group) >= len(v.Seeds) && latest.at.Sub(later(s.outnumbered, s.memberAt)) >= adoptAfter
	if len(v.opinions) == 0 || replaced || lasted >= followAfter || lasted >= adoptAfter && v.isAmong(latest, s.left) {
		v.moveTo(group, now)
	}
}

// moveTo makes group's authors the members.
func (v *View) moveTo(group []Opinion, now time.Time) {
	v.seeds = seedState{answers: v.seeds.answers, left: v.opinions}
	v.opinions, v.Primaries, v.slots = nil, nil, nil
	for _, o := range group {
		v.opinions = withOpinion(v.opinions, o)
	}
	v.elect(now)
	for i := range v.Primaries {
		if len(v.seeds.left) > 0 {
			v.Primaries[i].lose(Loss{At: now, Extra: VouchFor, Reason: "the URL now leads to another deployment"})
		}
	}
}

// Undecided reports whether seeds that have yet to answer could change which
// deployment the first [Answered] chooses.
func (v *View) Undecided() bool { return len(v.Primaries) == 0 && 2*len(v.strangers()) < len(v.Seeds) }
