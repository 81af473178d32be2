package group

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// setState is a stage in a set's life.
type setState uint8

const (
	filling setState = iota
	whole            // it has had enough members, so having too few is a loss
	givenUp          // a member that comes now is given up too
)

// set is the hold of All or Quorum: its members' holds, of which it needs so many. It
// implements single.Hold.
type set struct {
	signal     lease.Signal
	need       int
	grace      time.Duration      // how long to wait for the members that it can spare
	cancelLate context.CancelFunc // ends the tries that are still in flight; may be nil

	// mu guards the following fields. It is never held during I/O or users' code.
	mu      sync.Mutex
	state   setState
	members []single.Hold // only appended to
	onOver  func()
}

func (s *set) add(member single.Hold) {
	s.review() // a newcomer must not hide that the majority had lapsed
	member.Signal().Follow(s.review)
	s.mu.Lock()
	isLate := s.state == givenUp
	if !isLate {
		s.members = append(s.members, member)
	}
	s.mu.Unlock()
	if isLate {
		member.Abandon()
	}
}

// complete makes s a hold, and returns nil if enough members stand at this moment.
func (s *set) complete() error {
	s.mu.Lock()
	s.state = whole
	s.mu.Unlock()
	return s.Err()
}

// whenOver has f called once, when s is lost or has been unlocked.
func (s *set) whenOver(f func()) {
	s.mu.Lock()
	s.onOver = f
	s.mu.Unlock()
	if s.Err() != nil {
		s.reportOver()
	}
}

func (s *set) reportOver() {
	s.mu.Lock()
	onOver := s.onOver
	s.onOver = nil
	s.mu.Unlock()
	if onOver != nil {
		onOver()
	}
}

// review ends the hold if too few members are left.
func (s *set) review() {
	if s.signal.Err() != nil {
		return
	}
	if err := s.shortfall(); err != nil && s.signal.End(err) == nil {
		go s.reportOver() // which takes the scheduler's mutex, as the kernel's timer must not
	}
}

func (s *set) snapshot() (members []single.Hold, state setState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members, s.state
}

// shortfall returns the loss of the first member that s cannot spare, or nil.
func (s *set) shortfall() error {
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

func (s *set) Signal() *lease.Signal { return &s.signal }
func (s *set) Only() *single.Own     { return nil }

func (s *set) Err() error {
	s.review()
	return s.signal.Err()
}

func (s *set) Parts() (parts []*single.Own) {
	members, _ := s.snapshot()
	for _, member := range members {
		parts = append(parts, member.Parts()...)
	}
	return parts
}

// Expiry returns when too few members could be left.
func (s *set) Expiry() time.Time {
	members, _ := s.snapshot()
	times, isLive := make([]time.Time, len(members)), s.Err() == nil
	for i, member := range members {
		if !isLive || member.Err() == nil {
			times[i] = member.Expiry()
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[len(times)-s.need]
}

func (s *set) Extend(ctx context.Context, ttl time.Duration) error {
	return s.each(func(member single.Hold) error {
		if err := member.Err(); err != nil {
			return err
		}
		return member.Extend(ctx, ttl)
	})
}

func (s *set) Unlock() error { return s.giveUp(single.Hold.Unlock) }

func (s *set) Abandon() {
	_ = s.giveUp(func(member single.Hold) error {
		member.Abandon()
		return nil
	})
}

func (s *set) giveUp(giveUpMember func(single.Hold) error) error {
	defer s.reportOver()
	// End the set's own context first. Only then may others have its members.
	s.review()
	lost := s.signal.End(fault.ErrNotHeld)

	s.mu.Lock()
	s.state = givenUp
	s.mu.Unlock()
	if s.cancelLate != nil {
		s.cancelLate()
	}
	return cmp.Or(lost, s.each(giveUpMember))
}

var errSpared = errors.New("holdfast: a member of the Quorum was lost")

// each calls f on all members at once. The loss of members that s can spare is no part
// of its error.
func (s *set) each(f func(single.Hold) error) error {
	members, _ := s.snapshot()
	var losses atomic.Int64
	return AtOnce(len(members), s.need, s.grace, func(i int) error {
		err := f(members[i])
		if errors.Is(err, fault.ErrLost) && int(losses.Add(1)) <= len(members)-s.need {
			return errSpared
		}
		return err
	})
}
