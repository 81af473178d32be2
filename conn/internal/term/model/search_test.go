package model

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
)

// result is what a search found.
type result struct {
	states int
	// These count the steps, during the followed hold, that a safe result must have.
	lifts, renewals int
	// twoHolders is the shortest way to two holders, or nil if there is none.
	twoHolders []string
}

// trail is the steps that led to a state, latest first.
type trail struct {
	step   step
	before *trail
}

func (t *trail) lines() (lines []string) {
	for ; t != nil; t = t.before {
		names := strings.NewReplacer("%[1]d", fmt.Sprint(t.step.i), "%[2]d", fmt.Sprint(t.step.j))
		lines = append(lines, names.Replace(t.step.format))
	}
	slices.Reverse(lines)
	return lines
}

// search visits every state, breadth first, unless it finds two holders.
func search(c config) (r result) {
	type node struct {
		state state
		trail *trail
	}
	m, seed := newModel(c), maphash.MakeSeed()
	level := []node{{state: m.first()}}
	seen := map[state]struct{}{m.canonical(&level[0].state, seed): {}}
	for len(level) > 0 && r.twoHolders == nil {
		var nextLevel []node
		for _, n := range level {
			m.next(&n.state, func(t *state, s step) {
				r.count(&n.state, s)
				key := m.canonical(t, seed)
				if _, found := seen[key]; found || r.twoHolders != nil {
					return
				}
				seen[key] = struct{}{}
				reached := node{*t, &trail{s, n.trail}}
				if nextLevel = append(nextLevel, reached); m.hasTwoHolders(t) {
					r.twoHolders = reached.trail.lines()
				}
			})
		}
		level = nextLevel
	}
	r.states = len(seen)
	return r
}

func (r *result) count(from *state, s step) {
	switch {
	case from.lease == 0:
	case s.format == lifts:
		r.lifts++
	case s.format == holds:
		r.renewals++
	}
}

// canonical returns the same state for all that differ only in how the servers
// are numbered. The one that the authority names comes first.
func (m *model) canonical(t *state, seed maphash.Seed) state {
	var order [maxServers]int
	for i := range m.count {
		order[i] = (i - int(t.named) + m.count) % m.count
	}
	one := m.renumber(t, order)
	if m.count < 3 {
		return one
	}
	for i, n := range order {
		order[i] = (m.count - n) % m.count
	}
	if other := m.renumber(t, order); maphash.Comparable(seed, other) < maphash.Comparable(seed, one) {
		return other
	}
	return one
}

func (m *model) renumber(t *state, order [maxServers]int) state {
	var ids [len(replIDs)]id
	for i := range m.count {
		ids[present(i)], ids[past(i)] = present(order[i]), past(order[i])
	}
	renumbered := state{lease: t.lease}
	for i := range m.count {
		s := t.servers[i]
		s.replID.id, s.replID2.id, s.witness.replID = ids[s.replID.id], ids[s.replID2.id], ids[s.witness.replID]
		renumbered.servers[order[i]] = s
	}
	return renumbered
}
