package group

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// This file is for an All whose members have names in common, such as All(b, Any(a, b)).
// No name may serve two members, so an Any leaves out the choices that the others need.

// maxDeadEnds bounds a search, which could otherwise take exponential time. One that gives
// up has found no way.
const maxDeadEnds = 10_000

var errOverlap = fmt.Errorf("%w: no way was found to give each member of All a name of its own", fault.ErrDeadlock)

// name is one name on one client.
type name struct {
	client *single.Client
	key    string
}

func nameOf(l *single.Lock) name { return name{l.Client, l.Key} }

// overlap reports whether any name occurs twice in members.
func overlap(members []Member) bool {
	seen := make(map[name]bool, len(members))
	for _, m := range members {
		for l := range m.Singles {
			if seen[nameOf(l)] {
				return true
			}
			seen[nameOf(l)] = true
		}
	}
	return false
}

// fitTogether reports whether members could all be held at once.
func fitTogether(members []Member) bool {
	choices := func(m Member) int {
		if m.Group == nil || m.Group.policy != oneMember {
			return 0
		}
		return len(m.Group.Members)
	}
	s := search{used: map[name]bool{}}
	return s.fits(slices.SortedStableFunc(slices.Values(members), func(a, b Member) int { return cmp.Compare(choices(a), choices(b)) }))
}

type search struct {
	used     map[name]bool
	deadEnds int
}

// fits reports whether each of members can have names that are not used yet.
func (s *search) fits(members []Member) bool {
	if len(members) == 0 {
		return true
	}
	switch m, rest := members[0], members[1:]; {
	case m.Group == nil && s.used[nameOf(m.Lock)]:
		return false
	case m.Group == nil:
		s.used[nameOf(m.Lock)] = true
		defer delete(s.used, nameOf(m.Lock))
		return s.fits(rest)
	case m.Group.policy != oneMember:
		return s.fits(slices.Concat(m.Group.Members, rest))
	default:
		found := slices.ContainsFunc(m.Group.Members, func(choice Member) bool {
			isUsed := choice.Group == nil && s.used[nameOf(choice.Lock)]
			return !isUsed && s.deadEnds < maxDeadEnds && s.fits(slices.Concat([]Member{choice}, rest))
		})
		if !found {
			s.deadEnds++
		}
		return found
	}
}

// beside returns m without the choices that others need, and whether any is left.
func (m Member) beside(others []Member) (_ Member, fits bool) {
	if m.Group == nil {
		return m, true
	}
	g := *m.Group
	g.others = others
	if g.policy == oneMember {
		g.Members = nil
		for _, choice := range m.Group.Members {
			if fitTogether(slices.Concat([]Member{choice}, others)) {
				choice, _ = choice.beside(others) // it is no Any, as those were opened up
				g.Members = append(g.Members, choice)
			}
		}
	}
	return Member{m.Lock, &g}, len(g.Members) > 0
}
