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
func wantRefused(s *harness.Scene, what string, m *lock.Mutex) {
	s.Helper()
	if _, err := m.TryLock(s.Context()); err == nil || errors.Is(err, lock.ErrBusy) {
		s.Errorf("%s: TryLock gave the error %v", what, err)
	}
	s.WantNothingLeft()
}

func TestAllInOppositeOrders(t *testing.T) {
	s := harness.Alone(t, 2)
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
		p := s.Party()
		a, b, elsewhere := mutex(p, s.Key+"a"), fair(p, s.Key+"b"), p.Clients[1].Mutex(s.Key+"a")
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
	s.WantNothingLeft()
}

func TestAllOrNone(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for suffix, member := range map[string]maker{"a": mutex, "b": reader, "c": semaphore} {
		site.Run(t, suffix, func(s *harness.Scene) {
			h := s.Take(member(s.Party(), s.Key+suffix))
			before := s.Keys()
			set := all(s.Party(), s.Key, lock.MinHold(time.Minute)) // undoing ignores it
			harness.WantBusy(s, set)
			redistest.Eventually(s, "the other members to be given back", func() bool { return slices.Equal(before, s.Keys()) })
			s.Wait(set).Abandon(s)
			s.Unlock(h)
			s.WantNothingLeft()
		})
	}
}

func TestAllSimultaneousTriesHaveOneWinner(t *testing.T) {
	s := harness.Alone(t, 1)
	const callers = 10
	winners, begin := make(chan *lock.Held, callers), make(chan struct{})
	var tries sync.WaitGroup
	for range callers {
		set := all(s.Party(), s.Key)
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
	harness.Equal(s, "winners", 1, len(winners))
	s.Unlock(<-winners)
	s.WantNothingLeft()
}

func TestAllKeepsTheRestUntilUnlock(t *testing.T) {
	s := harness.Alone(t, 2)
	p, other := s.Party(), s.Party()
	h := s.Take(lock.All(p.Mutex(s.Key, lock.Lease(lease)), p.Clients[1].Mutex(s.Key)))
	s.Primaries[1].Must(s, "DEL", s.Key)
	s.WantLost(h)
	time.Sleep(lease / 10)
	harness.WantBusy(s, other.Mutex(s.Key))
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.Unlock(s.Take(other.Mutex(s.Key)))
	s.WantNothingLeft()
}

func TestQuorumStandsWhileAMajorityDoes(t *testing.T) {
	s := harness.Alone(t, 3)
	p := s.Proxied()
	m := quorum(p, s.Key, lock.Lease(lease))
	h := s.Take(m)
	awaitCount(s, m, 1)
	p.Proxies[0].Refuse()
	time.Sleep(lease + lease/2)
	s.Must(h.Err())
	harness.WantBusy(s, quorum(s.Party(), s.Key))

	s.Primaries[1].Must(s, "DEL", s.Key)
	s.WantLost(h)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.WantNothingLeft()
}

func TestQuorumNeedsAMajority(t *testing.T) {
	s := harness.Alone(t, 3)
	other, m := s.Party(), quorum(s.Party(), s.Key)
	one := s.Take(other.Clients[0].Mutex(s.Key))
	h := s.Take(m)
	if token, ok := h.Token(); ok {
		t.Errorf("a quorum has the token %d", token)
	}
	s.Unlock(h)

	two := s.Start(other.Clients[1].Mutex(s.Key)).Held(s)
	harness.WantBusy(s, m)
	s.Unlock(one, two)
	s.WantNothingLeft()
}

func TestQuorumWithoutAMajorityOfServers(t *testing.T) {
	s := harness.Alone(t, 3)
	p := s.Proxied()
	p.Proxies[0].Refuse()
	p.Proxies[1].Refuse()
	wantRefused(s, "two servers of three away", quorum(p, s.Key))
	p.Heal()
}

func TestMeaninglessSetsAreRefused(t *testing.T) {
	s := harness.Alone(t, 3)
	p, viaProxy := s.Party(), s.Proxied()
	a, b, c := p.Clients[0].Mutex(s.Key), p.Clients[1].Mutex(s.Key), p.Clients[2].Mutex(s.Key)
	for what, m := range map[string]*lock.Mutex{
		"an empty All":               lock.All(),
		"an empty Quorum":            lock.Quorum(),
		"one member twice":           lock.Quorum(a, a, b),
		"two names on one server":    lock.Quorum(a, p.Mutex(s.Key+"2"), b),
		"two clients of one server":  lock.Quorum(a, s.Party().Mutex(s.Key), b),
		"one server, two addresses":  lock.Quorum(a, viaProxy.Mutex(s.Key+"2"), b),
		"a semaphore in a Quorum":    lock.Quorum(p.Semaphore(s.Key, 2), b, c),
		"a set in a Quorum":          lock.Quorum(lock.All(a), b, c),
		"a member with a bad option": lock.All(a, p.Mutex(s.Key+"2", lock.Lease(0))),
	} {
		wantRefused(s, what, m)
	}
}
