// A short tour of the library from end to end, on a real server and on
// miniredis. The suites in internal/test go into depth.
package holdfast_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

const name = harness.Name

func TestMain(m *testing.M) { harness.Main(m) }

func TestLockExcludesEveryoneUntilUnlock(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m := s.A.Mutex(name)
		h := s.Take(m)
		harness.WantBusy(s, s.B.Mutex(name))
		harness.WantBusy(s, m) // a Mutex is shared, and stands for no owner
		s.Unlock(s.Take(s.B.Mutex("another name")))

		s.Unlock(s.HandOver(h, s.B.Wait()))
		s.WantKeys()
	})
}

func TestContendersLoseNoUpdate(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		const workers, rounds = 8, 10
		var counter atomic.Int64
		add := func(ctx context.Context) error {
			n := counter.Load()
			time.Sleep(time.Millisecond)
			counter.Store(n + 1)
			return ctx.Err()
		}
		harness.InParallel(s, workers, func(i int) (err error) {
			m := []*harness.Party{s.A, s.B}[i%2].Mutex(name)
			for range rounds {
				err = errors.Join(err, m.Do(s.Context(), add))
			}
			return err
		})
		harness.Equal(s, "the counter", workers*rounds, counter.Load())
		s.WantKeys()
	})
}

func TestOwnerReenters(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m := s.A.Mutex(name)
		outer := harness.Take(lock.WithOwner(s.Context()), s, m)
		s.Must(m.Do(outer.Context(), func(context.Context) error {
			s.WantCount(outer, 2)
			return nil
		}))
		s.WantCount(outer, 1)
		s.Unlock(outer)
		s.WantKeys()
	})
}

func TestWatchdogKeepsALockPastItsLease(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take(lock.Lease(harness.Lease))
		harness.WantHeldFor(s, 2*harness.Lease, h)
		s.WantCount(h, 1)
		harness.WantWithin(s, "the key's TTL", s.Redis.TTL(s, name), time.Millisecond, harness.Lease)
	})
}

func TestCrashedHoldersLockPassesOnWithAGreaterToken(t *testing.T) {
	harness.OnRealServer(t, func(s *harness.Scene) {
		doomed := s.Proxied()
		h := doomed.Take(lock.Lease(harness.Lease), lock.Fenced())
		waiter := s.B.Wait(lock.Fenced())
		doomed.Die()

		next := waiter.Held(s)
		harness.WantErr(s, context.Cause(h.Context()), lock.ErrLost, watchdog.Unreachable)
		if before, after := harness.Token(s, h), harness.Token(s, next); after <= before {
			s.Errorf("token %d came after %d", after, before)
		}
	})
}

func TestReadersShareAndAWriterWaits(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		first, second := s.Take(s.A.RWMutex(name).Reader()), s.Take(s.B.RWMutex(name).Reader())
		writer := s.Wait(s.B.RWMutex(name).Writer())
		s.Unlock(first)
		s.Unlock(s.HandOver(second, writer))
		s.WantNothingLeft()
	})
}
