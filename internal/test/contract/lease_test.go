package contract

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestHoldThatFollowsANestedOrLostOneIsRenewed(t *testing.T) {
	harness.OnRealServer(t, func(s *harness.Scene) {
		m, owner := s.A.Mutex(name, lock.Lease(lease)), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		s.Unlock(inner)
		s.Unlock(outer)

		lost := s.Take(m)
		s.Redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, lost), lock.ErrLost)

		// The lost hold's late Unlock must not stop its successor's renewal.
		h := s.Take(m)
		harness.WantErr(s, lost.Unlock(), lock.ErrLost)
		harness.WantHeldFor(s, 2*lease, h)
		s.WantCount(h, 1)
	})
}

func TestSurvivorOfRacingTriesIsRenewed(t *testing.T) {
	harness.OnRealServer(t, func(s *harness.Scene) {
		m := s.A.Mutex(name, lock.Lease(lease))
		var grants atomic.Int32
		var survivor *lock.Held
		var racers sync.WaitGroup
		const last = 50
		for range 4 {
			racers.Go(func() {
				for grants.Load() < last && !s.Failed() {
					h, err := m.TryLock(s.Context())
					switch {
					case errors.Is(err, lock.ErrBusy):
						time.Sleep(time.Millisecond)
					case err != nil:
						s.Error(err)
					case grants.Add(1) == last:
						survivor = h
					default:
						_ = h.Unlock()
					}
				}
			})
		}
		racers.Wait()
		harness.WantHeldFor(s, 2*lease, survivor)
		s.WantCount(survivor, 1)
	})
}

func TestExtendProlongsAFixedLeaseAndNeverShortensIt(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take(lock.FixedLease(lease))
		for _, d := range []time.Duration{time.Minute, 100 * time.Millisecond} {
			if err := h.Extend(s.Context(), d); err != nil {
				s.Fatal(err)
			}
			s.WantTTL(time.Minute)
		}
		harness.WantWithin(s, "time to Expiry", time.Until(h.Expiry()), 0, lease)
		harness.WantFailure(s, h.Extend(s.Context(), -time.Second))
		harness.WantHeldFor(s, lease, h)
	})
}

func TestExtendIsRefusedWhereTheWatchdogRenews(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		harness.WantFailure(s, s.A.Take().Extend(s.Context(), time.Hour), "FixedLease")
		s.WantTTL(30 * time.Second)
	})
}

func TestExtendRevivesNothing(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		unlocked := s.A.Take(lock.FixedLease(time.Minute))
		s.Unlock(unlocked)
		harness.WantErr(s, unlocked.Extend(s.Context(), time.Hour), lock.ErrNotHeld)

		deleted := s.A.Take(lock.FixedLease(time.Minute))
		s.Redis.Must(s, "DEL", name)
		harness.WantErr(s, deleted.Extend(s.Context(), time.Hour), lock.ErrLost, watchdog.Deleted)
		harness.WantErr(s, deleted.Err(), lock.ErrLost)
		s.WantKeys()
	})
}

func TestMinHoldOutlastsAShorterLeaseAndItsClient(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		harness.WantHeldFor(s, lease/2, s.A.Take(lock.Lease(lease), lock.MinHold(time.Minute)))
		if err := s.A.Close(); err != nil {
			s.Fatal(err)
		}
		s.WantTTL(time.Minute)
	})
}

func TestMinHoldThatHasPassedDelaysNobody(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take(lock.MinHold(20 * time.Millisecond))
		harness.WantHeldFor(s, 50*time.Millisecond, h)
		s.Unlock(h)
		s.WantKeys()
	})
}

func TestDefaultsApplyUnlessALockOverridesThem(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		c := harness.DialWith(s, lock.Config{Defaults: []lock.Option{lock.Lease(time.Hour), lock.Fenced()}}, s.Redis.URL())
		h := s.Take(c.Mutex(name))
		s.WantTTL(time.Hour)
		s.Unlock(h)

		harness.Token(s, s.Take(c.Mutex(name, lock.Lease(time.Minute))))
		s.WantTTL(time.Minute)
	})
}

func TestStrategyChoosesWhenToRenew(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		const defaultQuarantine = 2 * time.Minute // which bounds the trust in a longer lease
		var first atomic.Pointer[watchdog.Progress]
		s.A.Take(lock.Lease(time.Hour), lock.Renewal(func(p watchdog.Progress) (time.Duration, bool) {
			first.CompareAndSwap(nil, &p)
			return 50 * time.Millisecond, false
		}))
		redistest.Eventually(s, "three early renewals", func() bool { return s.A.Stats().Renewed >= 3 })

		p := first.Load()
		if p.Name != name || p.Lease != time.Hour || p.Failures != 0 || p.Err != nil {
			s.Errorf("the strategy was told %+v", *p)
		}
		harness.WantWithin(s, "the default wait", p.Wait, defaultQuarantine/3-slack, defaultQuarantine/3)
	})
}
