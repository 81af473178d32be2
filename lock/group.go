package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// policy says how many of a group's members make a hold.
type policy uint8

const (
	everyMember policy = iota
	oneMember
	mostMembers
)

// group is a lock made of other locks.
type group struct {
	policy  policy
	members []*Mutex
	take    taker // a field, so that a program links only the groups that it makes
}

type taker func(m *Mutex, ctx context.Context, wait time.Duration) (*Held, error)

// newGroup returns the lock for members, unless err or one of them is bad.
func newGroup(p policy, take taker, members []*Mutex, err error) *Mutex {
	if err == nil && len(members) == 0 {
		err = errors.New("holdfast: a group of locks needs a member")
	}
	if err != nil {
		return &Mutex{err: err}
	}
	first := members[0]
	m := &Mutex{group: &group{p, members, take}, client: first.client, key: first.key}
	m.terms.Name, m.wait, m.details = first.terms.Name, forever, noDetails
	for _, member := range members {
		m.wait = min(m.wait, member.wait)
	}
	return m
}

func checkMembers(members []*Mutex) (err error) {
	for _, m := range members {
		if m == nil {
			return errors.New("holdfast: a member of a group of locks is nil")
		}
		err = cmp.Or(err, m.unusable())
	}
	return err
}

// need returns how many members must answer, or be held in a set.
func (g *group) need() int {
	if g.policy == mostMembers {
		return len(g.members)/2 + 1
	}
	return len(g.members)
}

// busyWith reports whether the group cannot be taken while so many members are.
func (g *group) busyWith(locked int) bool {
	return locked >= g.need() || locked > 0 && g.policy == everyMember
}

// alternatives yields the single locks whose Held can be m's own.
func (m *Mutex) alternatives(yield func(*Mutex) bool) {
	m.walk(func(g *group) bool { return g.policy == oneMember }, yield)
}

// singles yields every single lock in m.
func (m *Mutex) singles(yield func(*Mutex) bool) {
	m.walk(func(*group) bool { return true }, yield)
}

func (m *Mutex) walk(enter func(*group) bool, yield func(*Mutex) bool) (more bool) {
	if m.group == nil {
		return yield(m)
	}
	for _, member := range m.group.members {
		if enter(m.group) && !member.walk(enter, yield) {
			return false
		}
	}
	return true
}

// budget is what is left of a wait.
type budget struct {
	began time.Time
	wait  time.Duration
}

func newBudget(wait time.Duration) budget { return budget{time.Now(), wait} }
func (b budget) left() time.Duration      { return max(0, b.wait-time.Since(b.began)) }

// errLapsed is no ErrLost, since the caller never held the lock.
var errLapsed = fmt.Errorf("%w: a member ended while the others came", ErrUnavailable)

// round tries once to fill a set. If that fails, it holds nothing.
func (m *Mutex) round(ctx context.Context, b budget, fill func(context.Context, *set, budget) error) (*set, error) {
	s := newSet(m.group.need(), m.client.grace())
	err := fill(ctx, s, b)
	if err == nil {
		if err = s.complete(); errors.Is(err, ErrLost) {
			err = m.explain(fmt.Errorf("%w: %s", errLapsed, err.Error()))
		}
	}
	if err != nil {
		s.held.abandon()
	}
	return s, err
}

// roundPause is random, so that rivals who split the members fall out of step.
func roundPause(rounds int) time.Duration {
	return rand.N(min(10*time.Millisecond<<min(rounds, 5), 250*time.Millisecond))
}

// atOnce makes n calls of f in parallel. It succeeds if need of them do, and
// then waits at most grace for the rest.
func atOnce(n, need int, grace time.Duration, f func(i int) error) error {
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
