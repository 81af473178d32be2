package lock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// setState is a stage in a set's life.
type setState uint8

const (
	filling setState = iota
	whole            // it has had enough members, so having too few is a loss
	givenUp          // a member that comes now is given up too
)

// set is the hold of All or Quorum: its members' Helds, of which it needs so many.
type set struct {
	held       Held
	need       int
	grace      time.Duration
	cancelLate context.CancelFunc // ends the tries that are still out; may be nil

	// mu guards what follows. It is never held across I/O or users' code.
	mu      sync.Mutex
	state   setState
	members []*Held // only appended to
	over    func()
}

func newSet(need int, grace time.Duration) *set {
	s := &set{need: need, grace: grace}
	s.held.hold = s
	return s
}

func (s *set) add(member *Held) {
	s.review() // a newcomer must not hide that the majority had lapsed
	member.follow(s.review)
	s.mu.Lock()
	late := s.state == givenUp
	if !late {
		s.members = append(s.members, member)
	}
	s.mu.Unlock()
	if late {
		member.abandon()
	}
}

// complete makes s a hold, if its members all stand at this moment.
func (s *set) complete() error {
	s.mu.Lock()
	s.state = whole
	s.mu.Unlock()
	return s.held.Err()
}

// whenOver has f called once, when s is lost or has been released.
func (s *set) whenOver(f func()) {
	s.mu.Lock()
	s.over = f
	s.mu.Unlock()
	s.review()
}

func (s *set) reportOver() {
	s.mu.Lock()
	over := s.over
	s.over = nil
	s.mu.Unlock()
	if over != nil {
		over()
	}
}

// review ends the hold if too few members are left.
func (s *set) review() {
	if err := s.err(); err != nil && s.held.end(err) == nil {
		go s.reportOver() // which takes the client's mutex, as the loss signal must not
	}
}

func (s *set) snapshot() (members []*Held, state setState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members, s.state
}

// err stops at the member that decides it. Each lost member asks again, on the
// watchdog's goroutine, and a full scan each time would delay other losses.
func (s *set) err() error {
	members, state := s.snapshot()
	for i, spare := 0, len(members)-s.need; state == whole && i < len(members); i++ {
		if err := members[i].Err(); err != nil {
			if spare--; spare < 0 {
				return err
			}
		}
	}
	return nil
}

func (s *set) only() *lease { return nil }

func (s *set) leases() (leases []*lease) {
	members, _ := s.snapshot()
	for _, member := range members {
		leases = append(leases, member.hold.leases()...)
	}
	return leases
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

func (s *set) unlock(_ *Held, why reason) error {
	defer s.reportOver()
	lost := s.err()
	s.mu.Lock()
	s.state = givenUp
	s.mu.Unlock()
	if s.cancelLate != nil {
		s.cancelLate()
	}
	return cmp.Or(lost, s.each(func(member *Held) error { return member.unlock(why) }))
}

// each calls f on all members at once. The loss of some that s can spare is no
// part of its error.
func (s *set) each(f func(*Held) error) error {
	members, _ := s.snapshot()
	var losses atomic.Int64
	return atOnce(len(members), s.need, s.grace, func(i int) error {
		err := f(members[i])
		if errors.Is(err, ErrLost) && int(losses.Add(1)) <= len(members)-s.need {
			return errSpared
		}
		return err
	})
}

var errSpared = errors.New("holdfast: a member of the Quorum was lost")
