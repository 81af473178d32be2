package contract

import (
	"context"
	"errors"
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
	s := harness.Alone(t, 1)
	m := s.Party().Semaphore(s.Key, 2)
	first, second := s.Take(m), s.Take(s.Party().Semaphore(s.Key, 2))
	harness.WantBusy(s, m)
	status := s.Status(m)
	harness.Equal(s, "permits and holders", []int{2, 2}, []int{status.Permits, len(status.Holders)})

	waiter := s.Wait(m)
	s.Unlock(second)
	third := waiter.Held(s)
	harness.WantErr(s, second.Unlock(), lock.ErrNotHeld)
	harness.WantBusy(s, m)
	s.Unlock(first, third)
	s.WantNothingLeft()
}

// The live holder keeps the key alive, so only its deadline frees the permit.
func TestSemaphorePermitOfADeadHolderReturns(t *testing.T) {
	s := harness.Alone(t, 1)
	m, doomed := s.Party().Semaphore(s.Key, 2), s.Proxied()
	live := s.Take(m)
	dead := s.Take(doomed.Semaphore(s.Key, 2, lock.Lease(lease)))
	waiter := s.Wait(m)
	doomed.Die()
	next := waiter.Held(s)
	harness.WantErr(s, dead.Err(), lock.ErrLost)

	doomed.Heal()
	harness.WantErr(s, dead.Unlock(), lock.ErrLost)
	harness.WantBusy(s, m)
	s.Unlock(live, next)
	s.WantNothingLeft()
}

func TestSemaphoreHoldersHaveALeaseEach(t *testing.T) {
	s := harness.Alone(t, 1)
	p := s.Party()
	long := s.Take(p.Semaphore(s.Key, 2, lock.FixedLease(time.Hour)))
	short := s.Take(p.Semaphore(s.Key, 2, lock.Lease(lease)))
	redistest.Eventually(s, "a renewal", func() bool { return p.Stats().Renewed > 0 })
	s.Unlock(short)
	harness.WantWithin(s, "TTL", s.Redis.TTL(s, s.Key), 59*time.Minute, time.Hour)
	s.Unlock(long)
	s.WantNothingLeft()
}

func TestSemaphoreLimits(t *testing.T) {
	s := harness.Alone(t, 1)
	p := s.Party()
	h := s.Take(p.Semaphore(s.Key, 2))
	for _, other := range []int{1, 3} {
		harness.WantErr(s, s.Start(s.Party().Semaphore(s.Key, other)).Err(s), lock.ErrNotLock)
		harness.WantErr(s, s.Start(p.Semaphore(s.Key, other)).Err(s), lock.ErrNotLock)
	}
	s.Unlock(h)

	widest := p.Semaphore(s.Key, math.MaxInt32) // the limit went with the last holder
	h = s.Take(widest)
	harness.Equal(s, "Permits", math.MaxInt32, s.Status(widest).Permits)
	s.Unlock(h)

	for _, bad := range []int{0, -1} {
		wantRefused(s, fmt.Sprint(bad, " permits"), p.Semaphore(s.Key, bad))
	}
}

func TestSemaphoreFreedPermitsAllGoToWaiters(t *testing.T) {
	s := harness.Alone(t, 1)
	const permits = 8
	m, p := s.Party().Semaphore(s.Key, permits), s.Party()
	var holds []*lock.Held
	for range permits {
		holds = append(holds, s.Take(m))
	}
	var waiters []*harness.Waiter
	for range permits {
		waiters = append(waiters, s.Start(p.Semaphore(s.Key, permits)))
	}
	redistest.Eventually(s, "the waiters", func() bool { return p.Stats().Waiters == permits })
	s.Unlock(holds...)
	for _, a := range waiters {
		a.Held(s)
	}
	wantOrder(s, waiters...)
	s.WantNothingLeft()
}

func TestSemaphoreUnderContention(t *testing.T) {
	s := harness.Alone(t, 1)
	const permits = 3
	var inside atomic.Int32
	full := make(chan struct{})
	fill := sync.OnceFunc(func() { close(full) })
	work := func(context.Context) error {
		defer inside.Add(-1)
		if n := inside.Add(1); n > permits {
			return fmt.Errorf("%d holders at once", n)
		} else if n == permits {
			fill()
		}
		select {
		case <-full:
		case <-time.After(redistest.Patience):
			return errors.New("the permits were never all in use")
		}
		time.Sleep(2 * time.Millisecond)
		return nil
	}
	var workers sync.WaitGroup
	for range 3 {
		m := s.Party().Semaphore(s.Key, permits)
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
	s.WantNothingLeft()
}
