package contract

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestSemaphoreAdmitsItsLimit(t *testing.T) {
	s := alone(t, 1)
	m := s.party().Semaphore(s.name, 2)
	first, second := s.take(m), s.take(s.party().Semaphore(s.name, 2))
	harness.WantBusy(s, m)
	status := s.status(m)
	equal(s, "permits and holders", []int{2, 2}, []int{status.Permits, len(status.Holders)})

	waiter := s.wait(m)
	s.unlock(second)
	third := waiter.Held(s)
	harness.WantErr(s, second.Unlock(), lock.ErrNotHeld)
	harness.WantBusy(s, m)
	s.unlock(first, third)
	s.wantNothingLeft()
}

// The live holder keeps the key alive, so only its deadline frees the permit.
func TestSemaphorePermitOfADeadHolderReturns(t *testing.T) {
	s := alone(t, 1)
	m, doomed := s.party().Semaphore(s.name, 2), s.proxied()
	live := s.take(m)
	dead := s.take(doomed.Semaphore(s.name, 2, lock.Lease(lease)))
	waiter := s.wait(m)
	doomed.die()
	died := time.Now()
	next := waiter.Held(s)
	harness.WantErr(s, dead.Err(), lock.ErrLost)
	harness.WantWithin(s, "the wait", time.Since(died), 0, lease+slack)

	doomed.heal(s)
	harness.WantErr(s, dead.Unlock(), lock.ErrLost)
	harness.WantBusy(s, m)
	s.unlock(live, next)
	s.wantNothingLeft()
}

func TestSemaphoreHoldersHaveALeaseEach(t *testing.T) {
	s := alone(t, 1)
	p := s.party()
	long := s.take(p.Semaphore(s.name, 2, lock.FixedLease(time.Hour)))
	short := s.take(p.Semaphore(s.name, 2, lock.Lease(lease)))
	redistest.Eventually(s, "a renewal", func() bool { return p.Stats().Renewed > 0 })
	s.unlock(short)
	harness.WantWithin(s, "TTL", s.redis().TTL(s, s.name), 59*time.Minute, time.Hour)
	s.unlock(long)
	s.wantNothingLeft()
}

func TestSemaphoreLimits(t *testing.T) {
	s := alone(t, 1)
	p := s.party()
	h := s.take(p.Semaphore(s.name, 2))
	for _, other := range []int{1, 3} {
		harness.WantErr(s, s.start(s.party().Semaphore(s.name, other)).Err(s), lock.ErrNotLock)
		harness.WantErr(s, s.start(p.Semaphore(s.name, other)).Err(s), lock.ErrNotLock)
	}
	s.unlock(h)

	widest := p.Semaphore(s.name, math.MaxInt32) // the limit went with the last holder
	h = s.take(widest)
	equal(s, "Permits", math.MaxInt32, s.status(widest).Permits)
	s.unlock(h)

	for _, bad := range []int{0, -1} {
		s.wantRefused(fmt.Sprint(bad, " permits"), p.Semaphore(s.name, bad))
	}
}

func TestSemaphoreFreedPermitsAllGoToWaiters(t *testing.T) {
	s := alone(t, 1)
	const permits = 8
	m, p := s.party().Semaphore(s.name, permits), s.party()
	var holds []*lock.Held
	for range permits {
		holds = append(holds, s.take(m))
	}
	var waiters []attempt
	for range permits {
		waiters = append(waiters, s.start(p.Semaphore(s.name, permits)))
	}
	redistest.Eventually(s, "the waiters", func() bool { return p.Stats().Waiters == permits })
	s.unlock(holds...)
	freed := time.Now()
	for _, a := range waiters {
		a.Held(s)
	}
	harness.WantWithin(s, "the last waiter's wait", time.Since(freed), 0, slack)
	s.wantOrder(waiters...)
	s.wantNothingLeft()
}

func TestSemaphoreUnderContention(t *testing.T) {
	s := alone(t, 1)
	const permits = 3
	var inside atomic.Int32
	work := func(context.Context) error {
		defer inside.Add(-1)
		if n := inside.Add(1); n > permits {
			return fmt.Errorf("%d holders at once", n)
		}
		time.Sleep(2 * time.Millisecond)
		return nil
	}
	var workers sync.WaitGroup
	for range 3 {
		m := s.party().Semaphore(s.name, permits)
		for range 4 {
			workers.Go(func() {
				for range 15 {
					if err := m.Do(t.Context(), work); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	workers.Wait()
	s.wantNothingLeft()
}
