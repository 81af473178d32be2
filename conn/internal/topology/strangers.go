package topology

import (
	"slices"
	"time"
)

// adoptAfter is how long strangers alone must answer before they are believed.
// If most of the URL's addresses do not lead to them, it takes forgottenAfter.
const adoptAfter = 3 * time.Second

// hearStranger takes in an opinion from outside the deployment. Only the URL can
// lead to another: a member's address may pass to anyone.
func (v *View) hearStranger(o Opinion, addr string, now time.Time) {
	switch {
	case slices.ContainsFunc(v.left, o.isKin): // other clients may never have left it
		v.moveTo([]Opinion{o}, now)
		v.left = nil
	case slices.Contains(v.Seeds, addr):
		if len(v.strangers) == 0 {
			v.strangersSince = now
		}
		v.strangers = withOpinion(v.strangers, o)
	}
}

// Answered says that the members have had time to answer. Until the first, no
// opinion is believed, or a stranger could win by being quick.
type Answered struct{}

func (Answered) apply(v *View, now time.Time) {
	wait := adoptAfter
	if v.strangersAreFew() {
		wait = forgottenAfter
	}
	if len(v.strangers) > 0 && (len(v.opinions) == 0 || v.strangers[0].at.Sub(v.strangersSince) >= wait) {
		v.moveTo(v.largestGroup(), now)
	}
}

// moveTo makes the authors of opinions the members.
func (v *View) moveTo(opinions []Opinion, now time.Time) {
	v.left, v.opinions = v.opinions, opinions
	v.strangers, v.Primaries, v.slots = nil, nil, nil
	v.elect(now)
	for i := range v.Primaries {
		if len(v.left) > 0 {
			v.Primaries[i].lose(Loss{At: now, Extra: VouchFor, Reason: "the URL now leads to another deployment"})
		}
	}
}

// largestGroup returns the most strangers that are of one deployment.
func (v *View) largestGroup() (group []Opinion) {
	for _, o := range v.strangers {
		kin := slices.DeleteFunc(slices.Clone(v.strangers), func(other Opinion) bool { return !o.isKin(other) })
		if len(kin) > len(group) {
			group = kin
		}
	}
	return group
}

func (v *View) strangersAreFew() bool { return 2*len(v.largestGroup()) < len(v.Seeds) }

// Undecided reports whether seeds that have yet to answer could change which
// deployment the first [Answered] chooses.
func (v *View) Undecided() bool { return len(v.Primaries) == 0 && v.strangersAreFew() }
