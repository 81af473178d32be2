// Package group makes one lock of several: all of them, any one, or a quorum. It takes
// its members as any caller would, and adds no way to be granted one. A group's hold ends
// as soon as it has too few members, and before any of them is unlocked.
package group

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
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
	g := m.Group
	if g.policy == oneMember { // it calls whileOpen only if it must wait
		return g.take(g, ctx, maxWait)
	}
	return g.whileOpen(ctx, func(ctx context.Context) (single.Hold, error) { return g.take(g, ctx, maxWait) })
}

// whileOpen calls take with a context that also ends when any of g's clients closes. While
// take waits for one client's member, it would not see that another has closed.
func (g *Group) whileOpen(ctx context.Context, take func(context.Context) (single.Hold, error)) (hold single.Hold, err error) {
	shield, cancel := context.WithCancel(ctx)
	defer single.CancelOrAbandon(cancel, &hold)
	// Ending a context calls methods of its parent. This one's parent is not the user's, so
	// any goroutine may end it.
	open, stop := context.WithCancel(shield)
	defer stop()
	if !(Member{Group: g}).isOwned(ctx) { // an owner may enter again during a shutdown
		for _, c := range g.clients {
			defer context.AfterFunc(c.Open, stop)()
		}
	}
	hold, err = take(open)
	if errors.Is(err, context.Canceled) && open.Err() != nil && ctx.Err() == nil {
		err = g.first().WrapErr(conn.ErrClosed)
	}
	return hold, err
}

// takeApart is Take for a goroutine other than the caller's.
func (m Member) takeApart(ctx context.Context, maxWait time.Duration) (hold single.Hold, err error) {
	defer contain(&err)
	growStack()
	return m.Take(ctx, maxWait)
}

// growStack gives a new goroutine the stack that a try needs. Go would do that in the
// middle of the try, when moving the stack costs a fifth of the whole.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}

// contain turns a panic into an error. A method of the caller's context may panic, and on
// another goroutine than the caller's, that would end the process and every hold in it.
func contain(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v", p)
	}
}

// isOwned reports whether ctx's owner has m, so that Take would enter it again.
func (m Member) isOwned(ctx context.Context) bool {
	if m.Group == nil {
		return reentry.Owns(ctx, m.Lock)
	}
	owned := 0
	for _, member := range m.Group.Members {
		if member.isOwned(ctx) {
			owned++
		}
	}
	return owned >= m.Group.Need() || owned > 0 && m.Group.policy == oneMember
}

// IsPresent reports whether m is worth asking, because its server is not known to be away.
func (m Member) IsPresent() bool { return m.Group != nil || m.Client.Conn.Unreachable(m.Key) == 0 }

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
	take    func(*Group, context.Context, time.Duration) (single.Hold, error)
	clients []*single.Client // of all its single locks, each once

	overlaps bool     // it is an All whose members have names in common
	others   []Member // what the All that it is part of has, or has yet to take
}

func newGroup(members []Member, p policy, take func(*Group, context.Context, time.Duration) (single.Hold, error)) *Group {
	g := &Group{Members: members, policy: p, take: take}
	for l := range (Member{Group: g}).Singles {
		if !slices.Contains(g.clients, l.Client) {
			g.clients = append(g.clients, l.Client)
		}
	}
	return g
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
		name
		group *Group
	}
	seen := make(map[identity]*single.Lock, len(members))
	for _, m := range members {
		parts := []Member{m}
		if m.Group != nil && m.Group.policy == p {
			parts = m.Group.Members
		}
		for _, part := range parts {
			id := identity{nameOf(part.Lock), part.Group}
			if earlier := seen[id]; earlier == nil {
				seen[id], distinct = part.Lock, append(distinct, part)
			} else if err := checkRepeat(p, earlier, part); err != nil {
				return nil, part.WrapErr(err)
			}
		}
	}
	return distinct, nil
}

// checkRepeat returns an error unless m, which has the same name as an earlier member, can
// count as that one.
func checkRepeat(p policy, earlier *single.Lock, m Member) error {
	a, b := earlier.Terms, m.Terms
	switch {
	case m.Group != nil:
	case a.Kind != b.Kind:
		return fmt.Errorf("%w: the group has this name as two kinds of lock", fault.ErrDeadlock)
	case a.Kind == script.Semaphore && p == everyMember:
		return errors.New("the group has this semaphore twice; to take several permits, give it once with lock.Weight")
	case a.Length != b.Length, a.Fixed != b.Fixed, a.Fenced != b.Fenced, a.MinHold != b.MinHold, a.Note != b.Note,
		a.Permits != b.Permits, a.Weight != b.Weight, a.OnlyHolder != b.OnlyHolder, (a.Strategy == nil) != (b.Strategy == nil):
		return errors.New("the group has this name twice, with different options")
	}
	return nil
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
		go func() {
			var err error
			defer func() { results <- err }()
			defer contain(&err)
			err = f(i)
		}()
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
