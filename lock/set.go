package lock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// set is the hold of a group: its members' holds, of which it needs so many.
type set struct {
	held  Held
	need  int
	grace time.Duration

	asking     context.Context // for members that have not answered yet
	stopAsking context.CancelFunc

	mu      sync.Mutex
	members []*Held // only appended to
	whole   bool    // it has had enough members, so having too few is a loss
}

func newSet(ctx context.Context, need int, grace time.Duration) *set {
	s := &set{need: need, grace: grace}
	s.held.grip, s.held.values = s, ctx
	s.asking, s.stopAsking = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *set) add(member *Held) {
	s.review() // a newcomer must not hide that the majority had lapsed
	member.mu.Lock()
	member.onEnd = s.review
	member.mu.Unlock()
	s.mu.Lock()
	late := s.asking.Err() != nil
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
	s.stopAsking()
	s.whole = false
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
