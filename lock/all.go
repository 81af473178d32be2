package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// maxTries bounds the members that All tries at once.
const maxTries = 1024

// All returns a lock that takes every member or none. The members may be of any
// kind, on any clients, and in any order; one that is repeated counts once. If
// one is lost, the whole hold is. Each keeps its own options, and the shortest
// [MaxWait] bounds the whole wait.
func All(members ...*Mutex) *Mutex {
	distinct, err := flatten(everyMember, members)
	// Callers that wait for locks in one order cannot wait for each other in a ring.
	slices.SortStableFunc(distinct, func(a, b *Mutex) int {
		if a.key != b.key {
			return strings.Compare(a.key, b.key)
		}
		return cmp.Compare(a.server().ID, b.server().ID)
	})
	return newGroup(everyMember, (*Mutex).takeAll, distinct, err)
}

// flatten returns each member once, with groups of the same policy opened up.
func flatten(p policy, members []*Mutex) (distinct []*Mutex, _ error) {
	if err := checkMembers(members); err != nil {
		return nil, err
	}
	type identity struct {
		client *Client
		key    string
		group  *group
	}
	seen := make(map[identity]*Mutex, len(members))
	for _, m := range members {
		parts := []*Mutex{m}
		if m.group != nil && m.group.policy == p {
			parts = m.group.members
		}
		for _, part := range parts {
			id := identity{part.client, part.key, part.group}
			if seen[id] == nil {
				seen[id], distinct = part, append(distinct, part)
			} else if seen[id].kind != part.kind {
				return nil, part.explain(fmt.Errorf("%w: the group has this name as two kinds of lock", ErrDeadlock))
			}
		}
	}
	return distinct, nil
}

// takeAll tries in rounds. Like a single lock, it waits through outages once
// Redis has answered.
func (m *Mutex) takeAll(ctx context.Context, wait time.Duration) (*Held, error) {
	var last error
	for rounds, b := 0, newBudget(wait); ; rounds++ {
		s, err := m.round(ctx, b, m.group.collect)
		switch unavailable := errors.Is(err, ErrUnavailable); {
		case err == nil:
			return &s.held, nil
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			if last != nil && !unavailable && !errors.Is(err, ErrBusy) {
				err = interrupted(ctx, last)
			}
			return nil, err
		case b.left() == 0, !errors.Is(err, ErrBusy) && !deferred(err) && !errors.Is(err, errLapsed) && (last == nil || !unavailable):
			return nil, err
		}
		last = err
		select {
		case <-time.After(min(b.left(), roundPause(rounds))):
		case <-ctx.Done():
			return nil, interrupted(ctx, last)
		}
	}
}

// collect takes every member. It waits for them only in order, and tries those
// after each wait all at once. While it holds one, it waits for the next only
// briefly, since a Java service may take them in another order.
func (g *group) collect(ctx context.Context, s *set, b budget) error {
	rest, patience, tries := g.members, forever, maxTries
	for len(rest) > 0 {
		held, err := rest[0].take(ctx, claim{wait: min(b.left(), patience)})
		if err != nil {
			return err
		}
		s.add(held)
		rest, patience = rest[1:], time.Second+rand.N(time.Second)
		if len(rest) < 2 {
			continue
		}
		taken, err := tryInOrder(ctx, s, rest[:min(len(rest), tries)])
		if err != nil && (!errors.Is(err, ErrBusy) && !deferred(err) || b.left() == 0) {
			return err
		}
		rest, tries = rest[taken:], min(2*(taken+1), maxTries)
	}
	return nil
}

// tryInOrder tries members at once. It adds to s those before the first failure,
// and gives the later ones up, since to keep them would be out of order.
func tryInOrder(ctx context.Context, s *set, members []*Mutex) (taken int, err error) {
	helds, errs := make([]*Held, len(members)), make([]error, len(members))
	_ = atOnce(len(members), len(members), 0, func(i int) error {
		helds[i], errs[i] = members[i].take(ctx, claim{})
		return nil
	})
	for ; taken < len(members) && errs[taken] == nil; taken++ {
		s.add(helds[taken])
	}
	abandonAll(helds[taken:])
	return taken, cmp.Or(errs...)
}

// abandonAll gives up those of helds that are not nil.
func abandonAll(helds []*Held) {
	helds = slices.DeleteFunc(helds, func(h *Held) bool { return h == nil })
	_ = atOnce(len(helds), len(helds), 0, func(i int) error {
		helds[i].abandon()
		return nil
	})
}
