package contract

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// wantRefused checks that a lock is an error in itself, and takes nothing.
func (s *scene) wantRefused(what string, m *lock.Mutex) {
	s.Helper()
	if _, err := m.TryLock(s.Context()); err == nil || errors.Is(err, lock.ErrBusy) {
		s.Errorf("%s: TryLock gave the error %v", what, err)
	}
	s.wantNothingLeft()
}

func TestAllInOppositeOrders(t *testing.T) {
	s := alone(t, 2)
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	var inside sync.Mutex
	work := func(context.Context) error {
		if !inside.TryLock() {
			return errors.New("two holders at once")
		}
		defer inside.Unlock()
		time.Sleep(time.Millisecond)
		return nil
	}
	var workers sync.WaitGroup
	for range 2 {
		p := s.party()
		a, b, elsewhere := mutex(p, s.name+"a"), fair(p, s.name+"b"), p.clients[1].Mutex(s.name+"a")
		for _, set := range []*lock.Mutex{lock.All(a, b, elsewhere), lock.All(elsewhere, b, a)} {
			workers.Go(func() {
				for range 15 {
					if err := set.Do(ctx, work); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
	}
	workers.Wait()
	s.wantNothingLeft()
}

func TestAllOrNone(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	for suffix, member := range map[string]maker{"a": mutex, "b": reader, "c": semaphore} {
		site.run(t, suffix, func(s *scene) {
			h := s.take(member(s.party(), s.name+suffix))
			before := s.keys()
			set := all(s.party(), s.name, lock.MinHold(time.Minute)) // undoing ignores it
			harness.WantBusy(s, set)
			redistest.Eventually(s, "the other members to be given back", func() bool { return slices.Equal(before, s.keys()) })
			s.wait(set).abandon(s)
			s.unlock(h)
			s.wantNothingLeft()
		})
	}
}

func TestAllSimultaneousTriesHaveOneWinner(t *testing.T) {
	s := alone(t, 1)
	const callers = 10
	winners, begin := make(chan *lock.Held, callers), make(chan struct{})
	var tries sync.WaitGroup
	for range callers {
		set := all(s.party(), s.name)
		tries.Go(func() {
			<-begin
			if h, err := set.TryLock(t.Context()); err == nil {
				winners <- h
			} else if !errors.Is(err, lock.ErrBusy) {
				t.Error(err)
			}
		})
	}
	close(begin)
	tries.Wait()
	equal(s, "winners", 1, len(winners))
	s.unlock(<-winners)
	s.wantNothingLeft()
}

func TestAllKeepsTheRestUntilUnlock(t *testing.T) {
	s := alone(t, 2)
	p, other := s.party(), s.party()
	h := s.take(lock.All(p.Mutex(s.name, lock.Lease(lease)), p.clients[1].Mutex(s.name)))
	s.primaries[1].Must(s, "DEL", s.name)
	s.wantLost(h)
	time.Sleep(lease / 10)
	harness.WantBusy(s, other.Mutex(s.name))
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.unlock(s.take(other.Mutex(s.name)))
	s.wantNothingLeft()
}

func TestQuorumStandsWhileAMajorityDoes(t *testing.T) {
	s := alone(t, 3)
	p := s.proxied()
	m := quorum(p, s.name, lock.Lease(lease))
	h := s.take(m)
	s.wantCount(m, 1)
	p.proxies[0].Refuse()
	time.Sleep(lease + lease/2)
	s.must(h.Err())
	harness.WantBusy(s, quorum(s.party(), s.name))

	s.primaries[1].Must(s, "DEL", s.name)
	s.wantLost(h)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.wantNothingLeft()
}

// Asked in turn, the dark server would use up the lease before the others heard.
func TestQuorumDoesNotWaitForADarkServer(t *testing.T) {
	t.Parallel()
	site := servers(t, 3)
	for dark, label := range []string{"first", "second", "third"} {
		site.run(t, label, func(s *scene) {
			p := s.proxied()
			p.proxies[dark].Blackhole()
			began := time.Now()
			h := s.take(quorum(p, s.name))
			harness.WantWithin(s, "the time to acquire", time.Since(began), 0, slack)
			harness.WantBusy(s, quorum(s.party(), s.name))
			p.heal(s)
			s.unlock(h)
			s.wantNothingLeft()
		})
	}
}

func TestQuorumNeedsAMajority(t *testing.T) {
	s := alone(t, 3)
	other, m := s.party(), quorum(s.party(), s.name)
	one := s.take(other.clients[0].Mutex(s.name))
	h := s.take(m)
	if token, ok := h.Token(); ok {
		t.Errorf("a quorum has the token %d", token)
	}
	s.unlock(h)

	two := s.start(other.clients[1].Mutex(s.name)).Held(s)
	harness.WantBusy(s, m)
	s.unlock(one, two)
	s.wantNothingLeft()
}

func TestQuorumWithoutAMajorityOfServers(t *testing.T) {
	s := alone(t, 3)
	p := s.proxied()
	p.proxies[0].Refuse()
	p.proxies[1].Refuse()
	s.wantRefused("two servers of three away", quorum(p, s.name))
	p.heal(s)
}

func TestMeaninglessSetsAreRefused(t *testing.T) {
	s := alone(t, 3)
	p, viaProxy := s.party(), s.proxied()
	a, b, c := p.clients[0].Mutex(s.name), p.clients[1].Mutex(s.name), p.clients[2].Mutex(s.name)
	for what, m := range map[string]*lock.Mutex{
		"an empty All":               lock.All(),
		"an empty Quorum":            lock.Quorum(),
		"one member twice":           lock.Quorum(a, a, b),
		"two names on one server":    lock.Quorum(a, p.Mutex(s.name+"2"), b),
		"two clients of one server":  lock.Quorum(a, s.party().Mutex(s.name), b),
		"one server, two addresses":  lock.Quorum(a, viaProxy.Mutex(s.name+"2"), b),
		"a semaphore in a Quorum":    lock.Quorum(p.Semaphore(s.name, 2), b, c),
		"a set in a Quorum":          lock.Quorum(lock.All(a), b, c),
		"a member with a bad option": lock.All(a, p.Mutex(s.name+"2", lock.Lease(0))),
	} {
		s.wantRefused(what, m)
	}
}
