package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// group is a lock made of other locks.
type group struct {
	members []*Mutex
	quorum  bool
	need    int // how many members make a hold
}

// All returns a lock that takes every member or none. The members may be of any
// kind, on any clients, and in any order; one that is repeated counts once. If
// one is lost, the whole hold is. Each keeps its own options, and the shortest
// [MaxWait] bounds the whole wait.
func All(members ...*Mutex) *Mutex {
	g := &group{}
	var err error
	for _, m := range members {
		parts := []*Mutex{m}
		if m.group != nil && !m.group.quorum && m.err == nil {
			parts = m.group.members
		}
		for _, part := range parts {
			i := slices.IndexFunc(g.members, func(o *Mutex) bool {
				return o.client == part.client && o.group == part.group && o.terms.Name == part.terms.Name
			})
			if err = cmp.Or(err, part.err); i < 0 {
				g.members = append(g.members, part)
			} else if g.members[i].kind != part.kind {
				err = part.explain(fmt.Errorf("%w: All has this name as two kinds of lock", ErrDeadlock))
			}
		}
	}
	if err == nil {
		// Callers that take locks in one order cannot wait for each other in a ring.
		slices.SortStableFunc(g.members, func(a, b *Mutex) int {
			return cmp.Or(cmp.Compare(a.terms.Name, b.terms.Name), cmp.Compare(a.server().ID, b.server().ID))
		})
	}
	g.need = len(g.members)
	return g.mutex(err)
}

// Quorum returns a lock that asks all its members at once, and stands while
// most of them do. Each must be on an independent server, and none may be a
// semaphore or a set. It has no fencing token, and its waiters poll.
func Quorum(members ...*Mutex) *Mutex {
	var err error
	for _, m := range members {
		if err = cmp.Or(err, m.err); m.group != nil || m.kind == semaphoreKind {
			err = m.explain(errors.New("a semaphore or a set cannot be a member of a Quorum"))
		}
	}
	return (&group{members: slices.Clone(members), quorum: true, need: len(members)/2 + 1}).mutex(err)
}

func (g *group) mutex(err error) *Mutex {
	m := &Mutex{group: g, err: err}
	if len(g.members) == 0 {
		m.err = errors.New("holdfast: a set of locks needs a member")
		return m
	}
	m.client, m.terms.Name, m.wait = g.members[0].client, g.members[0].terms.Name, forever
	for _, member := range g.members {
		m.wait = min(m.wait, member.wait)
	}
	return m
}

// lockGroup tries in rounds, and holds nothing between them.
func (m *Mutex) lockGroup(ctx context.Context, wait time.Duration) (*Held, error) {
	g, began, told := m.group, time.Now(), false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		s := newSet(ctx, g.need, m.client.grace())
		var err error
		if g.quorum {
			err = m.vote(ctx, s)
		} else {
			err = g.collect(ctx, s, func() time.Duration { return max(0, wait-time.Since(began)) })
		}
		again := errors.Is(err, ErrBusy) || told && conn.Transient(err)
		if err == nil {
			if err = s.complete(); err == nil {
				return &s.held, nil
			}
			again = errors.Is(err, ErrLost) // one was lost while the others came
		}
		m.client.briefly(ctx, func() { _ = s.held.unlock(true) })
		left := wait - time.Since(began)
		if !again || left <= 0 {
			return nil, err
		}
		told = true
		select {
		case <-time.After(min(left, rand.N(pause))):
		case <-ctx.Done():
			return nil, m.explain(ctx.Err())
		}
	}
}

// collect takes every member, in order. While it holds one, it waits for the
// next only briefly, since a Java service may take them in another order.
func (g *group) collect(ctx context.Context, s *set, left func() time.Duration) error {
	for i, member := range g.members {
		wait := left()
		if i > 0 {
			wait = min(wait, poll+rand.N(poll))
		}
		held, err := member.lock(ctx, wait)
		if err != nil {
			return err
		}
		s.add(held)
	}
	return nil
}

// vote tries every member at once, and returns when the outcome is clear. Those
// that answer later still join s.
func (m *Mutex) vote(ctx context.Context, s *set) error {
	members := m.group.members
	servers := map[string]bool{}
	for _, member := range members {
		server := member.server()
		if servers[server.ID] {
			return m.explain(fmt.Errorf("two members of the Quorum are on the same server, %s", server.Addr))
		}
		servers[server.ID] = true
	}
	votes := make(chan error, len(members))
	for _, member := range members {
		go func() {
			held, err := member.lock(context.WithoutCancel(ctx), 0)
			if err == nil {
				s.add(held)
			}
			votes <- err
		}()
	}

	var refusal error
	var failures []error
	var split <-chan time.Time
	for granted, open := 0, len(members); granted < s.need; open-- {
		if len(failures) > len(members)-s.need {
			return errors.Join(failures...)
		}
		if granted+open < s.need {
			return refusal
		}
		select {
		case err := <-votes:
			switch {
			case err == nil:
				granted++
			case errors.Is(err, ErrDeadlock), errors.Is(err, ErrClosed):
				return err
			case !errors.Is(err, ErrBusy):
				failures = append(failures, err)
			case refusal == nil:
				// A dead server must not keep a split vote open.
				refusal, split = err, time.After(s.grace)
			}
		case <-split:
			return refusal
		case <-ctx.Done():
			return m.explain(ctx.Err())
		}
	}
	return nil
}

// set is the hold of a group: its members' holds, of which it needs so many.
type set struct {
	held  Held
	need  int
	grace time.Duration

	mu      sync.Mutex
	members []*Held // only appended to
	ended   bool    // a member that comes now is given up
	whole   bool    // it has had enough members, so having too few is a loss
}

func newSet(ctx context.Context, need int, grace time.Duration) *set {
	s := &set{need: need, grace: grace}
	s.held.grip, s.held.values = s, ctx
	return s
}

func (s *set) add(member *Held) {
	s.review() // a newcomer must not hide that the majority had lapsed
	member.mu.Lock()
	member.onEnd = s.review
	member.mu.Unlock()
	s.mu.Lock()
	late := s.ended
	if !late {
		s.members = append(s.members, member)
	}
	s.mu.Unlock()
	if late {
		_ = member.unlock(true)
	}
}

// complete makes s a hold, if its members all stand at this moment.
func (s *set) complete() error {
	s.mu.Lock()
	s.whole = true
	s.mu.Unlock()
	return s.held.Err()
}

func (s *set) review() { _ = s.held.Err() }

func (s *set) snapshot() (members []*Held, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members, s.whole
}

// err stops at the member that decides it. Each lost member asks again, on the
// watchdog's goroutine, and a full scan each time would delay other losses.
func (s *set) err() error {
	members, whole := s.snapshot()
	for i, spare := 0, len(members)-s.need; whole && i < len(members); i++ {
		if err := members[i].Err(); err != nil {
			if spare--; spare < 0 {
				return err
			}
		}
	}
	return nil
}

func (s *set) holds() (holds []*hold) {
	members, _ := s.snapshot()
	for _, member := range members {
		holds = append(holds, member.grip.holds()...)
	}
	return holds
}

// expiry is when too few members could be left.
func (s *set) expiry() time.Time {
	members, _ := s.snapshot()
	times := make([]time.Time, len(members))
	for i, member := range members {
		if times[i] = member.Expiry(); member.Err() != nil && s.err() == nil {
			times[i] = time.Time{}
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[len(times)-s.need]
}

func (s *set) extend(ctx context.Context, d time.Duration) error {
	return s.each(func(member *Held) error { return member.Extend(ctx, d) })
}

func (s *set) unlock(_ *Held, undo bool) error {
	lost := s.err()
	s.mu.Lock()
	s.ended, s.whole = true, false
	s.mu.Unlock()
	return cmp.Or(lost, s.each(func(member *Held) error { return member.unlock(undo) }))
}

func (s *set) each(f func(*Held) error) error {
	members, _ := s.snapshot()
	return atOnce(len(members), s.need, s.grace, func(i int) error { return f(members[i]) })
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
