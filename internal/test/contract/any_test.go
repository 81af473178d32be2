package contract

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var anyCalls = []clause{{"is one of Any", isOneOfAny}}

var anyFaults = []clause{
	{"is one of Any through a lost reply", isOneOfAnyThroughLostReply},
	{"is given back by a cancelled Any", isGivenBackByAny},
}

func anyOf(s *harness.Scene, p *harness.Party, member maker, n int, opts ...lock.Option) *lock.Mutex {
	var members []*lock.Mutex
	for i := range n {
		members = append(members, member(p, fmt.Sprint(s.Key, i), opts...))
	}
	return lock.Any(members...)
}

func lockedMembers(s *harness.Scene, m *lock.Mutex) (names []string) {
	s.Helper()
	for _, member := range s.Status(m).Members {
		if member.Locked() {
			names = append(names, member.Name)
		}
	}
	return names
}

func isOneOfAny(s *harness.Scene, k kind) {
	p, other := s.Party(), s.Party()
	m := anyOf(s, p, k.own, 3)
	rivals := []*lock.Held{s.Take(k.rival(other, s.Key+"0")), s.Take(k.rival(other, s.Key+"2"))}
	h := s.Take(m)
	harness.Equal(s, "the free member", k.own(p, s.Key+"1").Name(), h.Name())
	harness.Equal(s, "locked", true, s.Status(m).Locked())
	s.Unlock(h)
	harness.Equal(s, "locked", false, s.Status(m).Locked())

	rivals = append(rivals, s.Start(k.rival(other, s.Key+"1")).Held(s))
	harness.WantBusy(s, m)
	h = s.HandOver(rivals[1], s.Wait(m))
	harness.Equal(s, "the freed member", k.own(p, s.Key+"2").Name(), h.Name())
	s.Unlock(h, rivals[0], rivals[2])
	s.WantNothingLeft()
}

func isOneOfAnyThroughLostReply(s *harness.Scene, k kind) {
	p := s.Proxied()
	m, fault := anyOf(s, p, k.own, 3), p.Once(replyTo("acquire"), proxy.Cut)
	h := s.Take(m)
	s.Await(fault)
	harness.Equal(s, "members taken", []string{h.Name()}, lockedMembers(s, m))
	s.Unlock(h)
	s.WantNothingLeft()
}

func isGivenBackByAny(s *harness.Scene, k kind) {
	p := s.Proxied()
	rival := anyOf(s, s.Party(), k.rival, 1)
	h := s.Take(rival)
	waiter := s.Wait(anyOf(s, p, k.own, 1))
	fault := p.Net.On(replyTo("acquire"), proxy.Hold)
	s.Unlock(h)
	s.Await(fault)
	if k.label == "quorum" { // the other two are enough
		s.Unlock(waiter.Held(s))
	} else {
		waiter.Abandon(s)
	}
	p.Heal()
	s.WantNothingLeft()
}

func TestAsManyCallersAsMembersEachGetOne(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		const n = 32
		groups := []*lock.Mutex{anyOf(s, s.A, mutex, n), anyOf(s, s.B, mutex, n)}
		holds := make([]*lock.Held, n)
		harness.InParallel(s, n, func(i int) (err error) {
			holds[i], err = groups[i%2].TryLock(s.Context())
			return err
		})
		harness.Equal(s, "members taken", n, len(lockedMembers(s, groups[0])))
		harness.WantBusy(s, groups[0])
		s.Unlock(holds...)
		s.WantNothingLeft()
	})
}

func TestAnySpreadsOverItsMembers(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	m, seen := anyOf(s, s.B, mutex, 4), map[string]bool{}
	for range 200 { // a fair choice misses a member once in 10^24 runs
		h := s.Take(m)
		seen[h.Name()] = true
		s.Unlock(h)
	}
	harness.Equal(s, "members seen", 4, len(seen))
}

func TestAnyKeepsOneOfMembersThatAreFreedTogether(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	var members []*lock.Mutex
	for i := range 8 {
		members = append(members, s.B.Mutex(fmt.Sprint(name, i)))
	}
	everyone, m := s.Take(lock.All(members...)), anyOf(s, s.A, mutex, 8, lock.MinHold(time.Hour), lock.Note("n"))
	waiter := s.Start(m)
	redistest.Eventually(s, "it to wait for each", func() bool { return len(s.Channels()) == 8 })
	replies := s.A.Net.On(replyTo("acquire"), proxy.Hold)
	s.Unlock(everyone)
	s.Await(replies)
	redistest.Poll(slack, func() bool { return len(lockedMembers(s, anyOf(s, s.B, mutex, 8))) > 1 })
	replies.Remove()
	h := waiter.Held(s)
	redistest.Eventually(s, "the others to be given back, with no MinHold or note", func() bool { return len(s.Keys()) == 2 })
	harness.Equal(s, "members taken", []string{h.Name()}, lockedMembers(s, m))
}

func TestAnyNeverAdmitsMoreThanItHasMembers(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	groups := []*lock.Mutex{anyOf(s, s.A, mutex, 3), anyOf(s, s.B, mutex, 3)}
	var inside sync.Map
	harness.InParallel(s, 12, func(i int) error {
		for range 10 {
			h, err := groups[i%2].Lock(s.Context())
			if err != nil {
				return err
			}
			if _, twice := inside.LoadOrStore(h.Name(), i); twice {
				err = fmt.Errorf("%s has two holders", h.Name())
			}
			time.Sleep(time.Millisecond)
			inside.Delete(h.Name())
			if err = errors.Join(err, h.Unlock()); err != nil {
				return err
			}
		}
		return nil
	})
	s.WantNothingLeft()
}

func TestAnyAndTheCallersOwnHolds(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m, owner := anyOf(s, s.A, mutex, 2), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		harness.Equal(s, "the member that an owner enters", outer.ID(), inner.ID())
		s.Unlock(inner, outer)

		outer = s.Take(m)
		inner = harness.Take(outer.Context(), s, m)
		harness.Equal(s, "members taken", 2, len(lockedMembers(s, m)))
		harness.WantErr(s, harness.Wait(inner.Context(), m).Err(s), lock.ErrDeadlock)
		s.Unlock(inner, outer)
		s.WantNothingLeft()
	})
}

func TestHowAWaitForAnyEnds(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	for _, bad := range []*lock.Mutex{lock.Any(), lock.Any(nil), lock.Any(s.A.Mutex(name), s.A.Mutex(""))} {
		harness.WantFailure(s, s.Start(bad).Err(s))
	}
	s.Take(anyOf(s, s.B, mutex, 2))
	s.Take(anyOf(s, s.B, mutex, 2))
	harness.WantErr(s, s.Start(anyOf(s, s.A, mutex, 2, lock.MaxWait(20*time.Millisecond))).Err(s), lock.ErrBusy)
	harness.AwaitNoChannels(s, s.Redis)

	m := anyOf(s, s.A, mutex, 2)
	waiter := s.Wait(m)
	waiter.Abandon(s)
	harness.WantErr(s, waiter.Err(s), lock.ErrBusy)
	harness.AwaitNoChannels(s, s.Redis)

	waiter = s.Wait(m)
	s.Must(s.A.Close())
	harness.WantErr(s, waiter.Err(s), lock.ErrClosed)
}

func TestAnyCancelledBetweenMembersSaysThatOneWasBusy(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.Take(anyOf(s, s.B, mutex, 2))
	s.Take(anyOf(s, s.B, mutex, 2))
	probe := s.A.Net.On(proxy.Request(proxy.Word("PTTL")+"$"), proxy.Hold)
	waiter := s.Start(anyOf(s, s.A, mutex, 2))
	s.Await(probe)
	waiter.Abandon(s)
	harness.WantErr(s, waiter.Err(s), lock.ErrBusy)
}

func TestAnyGoesRoundAServerThatIsAway(t *testing.T) {
	s := harness.Alone(t, 2)
	// With so many retries, a try on the dead server would never end.
	p := s.ProxiedWith(lock.Config{Retries: 1000})
	away, present := p.Clients[0], p.Clients[1]
	m := lock.Any(away.Mutex("a"), away.Mutex("b", lock.Fair()), away.Mutex("c"), present.Mutex(name))
	p.Net.Refuse()
	harness.WantErr(s, away.Ping(s.Context()), lock.ErrUnavailable)
	for range 20 {
		h := s.Start(m).Held(s)
		harness.Equal(s, "the member", name, h.Name())
		s.Unlock(h)
	}

	h := s.Take(m)
	_, err := m.TryLock(s.Context())
	harness.WantErr(s, err, lock.ErrUnavailable)
	harness.WantFailure(s, err) // not ErrBusy, since the others may be free
	s.Unlock(s.HandOver(h, s.Wait(m)))
}

func TestAnyWaitsThroughAnOutage(t *testing.T) {
	harness.Slow(t)
	s := harness.Pair(t, lock.Config{Retries: -1})
	m := anyOf(s, s.A, mutex, 2)
	first, _ := s.Take(anyOf(s, s.B, mutex, 2)), s.Take(anyOf(s, s.B, mutex, 2))
	waiter := s.Wait(m)
	s.A.Die()
	harness.WantErr(s, s.Start(m).Err(s), lock.ErrUnavailable)
	s.Unlock(first)
	s.A.Heal()
	harness.Equal(s, "the member", first.Name(), waiter.Held(s).Name())
}
