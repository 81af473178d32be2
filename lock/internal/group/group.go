// Package group makes one lock of several: all of them, any one, or a quorum. It takes
// its members as any caller would, and adds no way to be granted one. A group's hold ends
// as soon as it has too few members, and before any of them is unlocked.
package group

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Member is a single lock, or a group.
type Member struct {
	*single.Lock        // for a group, its first single lock, whose name it goes by
	Group        *Group // nil for a single lock
}

// Take acquires m. If it is busy, Take waits for up to maxWait.
func (m Member) Take(ctx context.Context, maxWait time.Duration) (single.Hold, error) {
	if m.Group == nil {
		return reentry.Take(ctx, m.Lock, maxWait, script.ID{})
	}
	if err := ctx.Err(); err != nil {
		return nil, m.WrapErr(err)
	}
	return m.Group.take(m.Group, ctx, maxWait)
}

// IsPresent reports whether m is worth asking, because its server is not known to be away.
func (m Member) IsPresent() bool { return m.Group != nil || m.Outage() == 0 }

// Alternatives yields the single locks whose hold can be m's own.
func (m Member) Alternatives(yield func(*single.Lock) bool) {
	m.walk(func(g *Group) bool { return g.policy == oneMember }, yield)
}

// Singles yields every single lock in m.
func (m Member) Singles(yield func(*single.Lock) bool) {
	m.walk(func(*Group) bool { return true }, yield)
}

func (m Member) walk(enters func(*Group) bool, yield func(*single.Lock) bool) (more bool) {
	if m.Group == nil {
		return yield(m.Lock)
	}
	for _, member := range m.Group.Members {
		if enters(m.Group) && !member.walk(enters, yield) {
			return false
		}
	}
	return true
}

// policy says how many of a group's members make a hold.
type policy uint8

const (
	everyMember policy = iota
	oneMember
	mostMembers
)

// Group is a lock made of other locks. It does not change once it is made.
type Group struct {
	Members []Member // there is at least one
	policy  policy
	// take is a field so that a program links only the kinds of group that it makes.
	take func(*Group, context.Context, time.Duration) (single.Hold, error)
}

// Need returns how many members must be held or, for a group that takes any one, busy.
func (g *Group) Need() int {
	if g.policy == mostMembers {
		return len(g.Members)/2 + 1
	}
	return len(g.Members)
}

// IsBusyWith reports whether the group cannot be taken while so many members are locked.
func (g *Group) IsBusyWith(locked int) bool {
	return locked >= g.Need() || locked > 0 && g.policy == everyMember
}

func (g *Group) first() *single.Lock { return g.Members[0].Lock }

// flatten returns each member once, with groups of the same policy opened up.
func flatten(p policy, members []Member) (distinct []Member, _ error) {
	type identity struct {
		client *single.Client
		key    string
		group  *Group
	}
	seen := make(map[identity]*single.Lock, len(members))
	for _, m := range members {
		parts := []Member{m}
		if m.Group != nil && m.Group.policy == p {
			parts = m.Group.Members
		}
		for _, part := range parts {
			id := identity{part.Client, part.Key, part.Group}
			if earlier := seen[id]; earlier == nil {
				seen[id], distinct = part.Lock, append(distinct, part)
			} else if earlier.Kind != part.Kind {
				return nil, part.WrapErr(fmt.Errorf("%w: the group has this name as two kinds of lock", fault.ErrDeadlock))
			}
		}
	}
	return distinct, nil
}

// budget is what is left of a wait.
type budget struct {
	began time.Time
	total time.Duration
}

func newBudget(total time.Duration) budget { return budget{time.Now(), total} }

func (b budget) left() time.Duration {
	if b.total == wait.Forever {
		return wait.Forever
	}
	return max(0, b.total-time.Since(b.began))
}

// round tries once to fill a set. If that fails, it holds nothing.
func (g *Group) round(ctx context.Context, b budget, fill func(context.Context, *set, budget) error) (whole *set, _ error) {
	s := &set{need: g.Need(), grace: g.first().Client.Grace()}
	defer func() {
		if whole == nil { // also if one of ctx's methods has panicked
			s.Abandon()
		}
	}()
	if err := fill(ctx, s, b); err != nil {
		return nil, err
	}
	switch err := s.complete(); {
	case errors.Is(err, fault.ErrLost):
		return nil, g.first().WrapErr(fmt.Errorf("%w: %s", fault.ErrLapsed, err.Error()))
	case err != nil:
		return nil, err
	}
	return s, nil
}

// roundPause is random, so that rivals who split the members fall out of step.
func roundPause(rounds int) time.Duration {
	return rand.N(min(10*time.Millisecond<<min(rounds, 5), 250*time.Millisecond))
}

// AtOnce makes n calls of f in parallel. It succeeds if need of them do, and then waits
// at most grace for the rest.
func AtOnce(n, need int, grace time.Duration, f func(i int) error) error {
	results := make(chan error, n)
	for i := range n {
		go func() { results <- f(i) }()
	}
	var errs []error
	var enough <-chan time.Time
	for done := range n {
		select {
		case err := <-results:
			if err != nil {
				errs = append(errs, err)
			} else if done+1-len(errs) == need {
				enough = time.After(grace)
			}
		case <-enough:
			return nil
		}
	}
	if enough != nil {
		return nil
	}
	return errors.Join(errs...)
}
