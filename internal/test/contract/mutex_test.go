package contract

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestLockContextBoundsOnlyTheAttempt(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		type key struct{}
		ctx, cancel := context.WithTimeout(context.WithValue(s.Context(), key{}, "kept"), time.Minute)
		h := harness.Wait(ctx, s.A.Mutex(name)).Held(s)
		cancel()

		harness.WantHeldFor(s, 50*time.Millisecond, h)
		if _, bounded := h.Context().Deadline(); bounded || h.Context().Value(key{}) != "kept" {
			s.Error("the hold's context must keep the values of the attempt's, and not its deadline")
		}
		s.Unlock(h)
		s.WantKeys()
	})
}

func TestLockWithAnEndedContextTakesNothing(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		ctx, cancel := context.WithCancel(s.Context())
		cancel()
		_, err := s.A.Mutex(name).Lock(ctx)
		harness.WantErr(s, err, context.Canceled)
		s.WantKeys()
	})
}

func TestUnlockReportsALossAndSparesTheNextHolder(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		s.Redis.Must(s, "DEL", name)
		next := s.B.Take()

		err := h.Unlock()
		harness.WantErr(s, err, lock.ErrLost, watchdog.Deleted)
		harness.WantFailure(s, err, name)
		s.WantCount(next, 1)
	})
}

func TestCancelledWaiterLeavesItsPlaceToTheNext(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		ctx, cancel := context.WithCancel(s.Context())
		first, second := s.B.Queue(ctx), s.B.Queue(s.Context())
		cancel()
		harness.WantErr(s, first.Err(s), context.Canceled)

		s.Unlock(h)
		s.WantCount(second.Held(s), 1)
	})
}

func TestMaxWaitDoesNotBoundTheWork(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		const limit = 100 * time.Millisecond
		err := s.A.Mutex(name, lock.MaxWait(limit)).Do(s.Context(), func(ctx context.Context) error {
			time.Sleep(2 * limit)
			return ctx.Err()
		})
		if err != nil {
			s.Error(err)
		}
	})
}

// Not parallel: its load would starve tests with short leases.
func TestThousandsOfShortWaitsFailOnlyAsBusy(t *testing.T) {
	harness.Slow(t)
	s := harness.Servers(t, 1).Scene(t)
	parties := []*harness.Party{s.Party(), s.Party()}
	for _, p := range parties {
		s.Unlock(p.Take()) // the first grant of a new server is slow
	}
	var workers sync.WaitGroup
	var refused atomic.Int64
	for i := range 50 {
		m := parties[i%2].Mutex(strconv.Itoa(i%5), lock.MaxWait(2*time.Millisecond))
		workers.Go(func() {
			for range 100 {
				err := m.Do(s.Context(), func(context.Context) error { return nil })
				if errors.Is(err, lock.ErrBusy) {
					refused.Add(1)
				} else if err != nil {
					s.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	if refused.Load() == 0 {
		s.Error("no wait ran out, so nothing was tested")
	}
	harness.AwaitNoChannels(s, s.Redis)
	s.WantKeys()
}

// wantStatus checks the status but for its TTL.
func wantStatus(s *harness.Scene, want lock.Status, ask func(context.Context) (lock.Status, error)) {
	s.Helper()
	got, err := ask(s.Context())
	if err != nil {
		s.Fatal(err)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(got, "TTL")); diff != "" {
		s.Errorf("status (-want +got):\n%s", diff)
	}
	if got.Locked() != (len(want.Holders) > 0) {
		s.Errorf("Locked is %v with holders %v", got.Locked(), got.Holders)
	}
}

// heldBy is the status of a lock that this process holds.
func heldBy(h *lock.Held, count int) lock.Status {
	host, _, _ := strings.Cut(h.ID(), "/")
	token, _ := h.Token()
	holder := lock.Holder{ID: h.ID(), Count: count, Host: host, PID: os.Getpid()}
	return lock.Status{Name: name, Kind: lock.KindMutex, Holders: []lock.Holder{holder}, Token: token}
}

func TestForceUnlockTellsTheHolderAndAdmitsAWaiter(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		force := s.B.Mutex(name).ForceUnlock
		wantStatus(s, lock.Status{Name: name}, force)

		h := s.A.Take(lock.Lease(lease), lock.Fenced())
		w := s.B.Queue(s.Context())
		harness.AwaitWaiter(s, s.Redis, name)
		broken := heldBy(h, 1)
		redistest.Eventually(s, "the waiter to join the wait list", func() bool {
			broken.Waiters = s.Status(s.A.Mutex(name)).Waiters
			return len(broken.Waiters) == 1
		})
		broken.Listeners = 1
		wantStatus(s, broken, force)
		harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Deleted)
		s.WantCount(w.Held(s), 1)
		if !s.Redis.Exists(s, counter) {
			s.Error("the fencing counter was deleted")
		}
	})
}
