package contract

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestOwnerReentersAndUnlocksInAnyOrder(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		for _, order := range [][]int{{2, 1, 0}, {0, 1, 2}, {1, 0, 2}} {
			owner := lock.WithOwner(s.Context())
			var holds []*lock.Held
			for depth := 1; depth <= 3; depth++ {
				holds = append(holds, harness.Take(owner, s, s.A.Mutex(name)))
				s.WantCount(holds[0], depth)
			}
			for done, i := range order {
				s.WantCount(holds[i], 3-done)
				harness.WantBusy(s, s.B.Mutex(name))
				harness.WantHeldFor(s, 0, holds[i]) // no other Unlock has ended it
				s.Unlock(holds[i])
				harness.WantErr(s, context.Cause(holds[i].Context()), lock.ErrNotHeld)
				harness.WantErr(s, holds[i].Unlock(), lock.ErrNotHeld)
			}
			s.WantKeys()
		}
	})
}

func TestOwnersAreDistinctAndAnExistingOneIsKept(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
		h := harness.Take(owner, s, m)

		_, err := m.TryLock(lock.WithOwner(s.Context()))
		harness.WantErr(s, err, lock.ErrBusy)

		harness.Take(lock.WithOwner(owner), s, m)
		harness.Take(h.Context(), s, m)
		s.WantCount(h, 3)
	})
}

func TestOwnerReentersPastItsClientsWaiters(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		owner := lock.WithOwner(s.Context())
		h := harness.Take(owner, s, s.A.Mutex(name))
		s.A.Queue(s.Context())
		harness.Wait(owner, s.A.Mutex(name)).Held(s)
		s.WantCount(h, 2)
	})
}

func TestGoroutinesThatShareAnOwnerShareTheLock(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		other, owner := s.B.Take(), lock.WithOwner(s.Context())
		var waiters []*harness.Waiter
		for range 5 {
			waiters = append(waiters, harness.Wait(owner, s.A.Mutex(name)))
		}
		harness.AwaitWaiter(s, s.Redis, name)
		s.Unlock(other)

		for _, w := range waiters {
			w.Held(s)
		}
		s.WantCount(waiters[0].Held(s), 5)
		for _, w := range waiters {
			s.Unlock(w.Held(s))
		}
		s.WantKeys()
	})
}

func TestNestingWithoutAnOwnerFailsInsteadOfHanging(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		inner := harness.Take(h.Context(), s, s.A.Mutex("another name"))
		for _, ctx := range []context.Context{h.Context(), inner.Context(), lock.WithOwner(h.Context())} {
			err := harness.Wait(ctx, s.A.Mutex(name)).Err(s)
			harness.WantErr(s, err, lock.ErrDeadlock)
			harness.WantFailure(s, err, name, "WithOwner")
		}

		// Once the hold is over, its descendants are no risk.
		s.Unlock(h)
		harness.Take(inner.Context(), s, s.A.Mutex(name))
	})
}

func TestLossEndsEveryLevelAndBarsReentry(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m, owner := s.A.Mutex(name, lock.Lease(lease)), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		s.Redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, outer), lock.ErrLost)
		harness.WantErr(s, harness.AwaitEnd(s, inner), lock.ErrLost)

		_, err := m.Lock(owner)
		harness.WantErr(s, err, lock.ErrLost)
		s.WantKeys()

		// When it has unwound, the owner can start afresh.
		harness.WantErr(s, inner.Unlock(), lock.ErrLost)
		harness.WantErr(s, outer.Unlock(), lock.ErrLost)
		s.WantCount(harness.Take(owner, s, m), 1)
	})
}

func TestReentryDoesNotRecreateADeletedLock(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
		h := harness.Take(owner, s, m)
		s.Redis.Must(s, "DEL", name)

		_, err := m.Lock(owner)
		harness.WantErr(s, err, lock.ErrLost)
		harness.WantErr(s, h.Err(), lock.ErrLost)
		s.WantKeys()
	})
}

func TestOutermostOptionsWin(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		owner := lock.WithOwner(s.Context())
		outer := harness.Take(owner, s, s.A.Mutex(name, lock.FixedLease(time.Minute)))
		for _, opt := range []lock.Option{lock.FixedLease(time.Second), lock.Lease(time.Hour), lock.MinHold(time.Hour)} {
			inner := harness.Take(owner, s, s.A.Mutex(name, opt))
			s.WantTTL(time.Minute)
			s.Unlock(inner)
			s.WantTTL(time.Minute)
		}

		_, err := s.A.Mutex(name, lock.Fenced()).Lock(owner)
		harness.WantFailure(s, err, name, "Fenced")
		s.WantCount(outer, 1)
		s.Unlock(outer)
		s.WantKeys()
	})
}
