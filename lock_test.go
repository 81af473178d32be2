// The mutex's behaviour through the public API. Each test runs on miniredis and
// on a real server, unless it depends on keys expiring. What happens when the
// network or the server fails is in internal/test/network.
package holdfast_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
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

const (
	name  = "orders:42"
	lease = 1500 * time.Millisecond // for tests that outlive one
	slack = 5 * time.Second         // lateness that a loaded machine explains
)

func TestMain(m *testing.M) { harness.Main(m) }

// scene is a server of a test's own, with two clients.
type scene struct {
	*testing.T
	ctx   context.Context
	redis redistest.Endpoint
	a, b  *lock.Client
}

func onRealServer(t *testing.T, test func(*scene)) {
	t.Parallel()
	test(newScene(t, redistest.Start(t).Endpoint))
}

func onBothServers(t *testing.T, test func(*scene)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) { onRealServer(t, test) })
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		test(newScene(t, redistest.StartMini(t).Endpoint))
	})
}

func newScene(t *testing.T, redis redistest.Endpoint) *scene {
	return &scene{t, t.Context(), redis, harness.Dial(t, redis.URL()), harness.Dial(t, redis.URL())}
}

// take locks the name for a new owner.
func (s *scene) take(c *lock.Client, opts ...lock.Option) *lock.Held {
	s.Helper()
	return harness.Take(s.ctx, s, c.Mutex(name, opts...))
}

// wait returns once c is blocked in Lock, behind its earlier waiters.
func (s *scene) wait(ctx context.Context, c *lock.Client) *harness.Waiter {
	s.Helper()
	before := c.Stats().Waiters
	w := harness.Wait(ctx, c.Mutex(name))
	redistest.Eventually(s, "Lock to wait", func() bool { return c.Stats().Waiters > before })
	return w
}

// wantCount checks that h's owner is the only holder, count times over.
func (s *scene) wantCount(h *lock.Held, count int) {
	s.Helper()
	if diff := cmp.Diff(map[string]string{h.ID(): strconv.Itoa(count)}, s.redis.Hash(s, name)); diff != "" {
		s.Fatalf("the lock's Hash (-want +got):\n%s", diff)
	}
}

// wantTTL checks that the key was given this lease a moment ago.
func (s *scene) wantTTL(d time.Duration) {
	s.Helper()
	harness.WantWithin(s, "the key's TTL", s.redis.TTL(s, name), d-slack, d)
}

// wantKeys checks everything that the server stores.
func (s *scene) wantKeys(keys ...string) {
	s.Helper()
	if diff := cmp.Diff(keys, s.redis.Strings(s, "KEYS", "*")); diff != "" {
		s.Fatalf("keys (-want +got):\n%s", diff)
	}
}

// Locking and unlocking

func TestLockExcludesEveryoneUntilUnlock(t *testing.T) {
	onBothServers(t, func(s *scene) {
		m := s.a.Mutex(name)
		h := harness.Take(s.ctx, s, m)
		harness.WantBusy(s, s.b.Mutex(name))
		harness.WantBusy(s, s.a.Mutex(name))
		harness.WantBusy(s, m) // a Mutex is shared, and stands for no owner
		harness.Release(s, harness.Take(s.ctx, s, s.b.Mutex("another name")))

		harness.Release(s, h)
		harness.Release(s, s.take(s.b))
		harness.Release(s, harness.Take(s.ctx, s, m))
		s.wantKeys()
	})
}

func TestLockIsOneHashThatNamesItsHolder(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		s.wantKeys(name)
		s.wantCount(h, 1)
		s.wantTTL(30 * time.Second)
		if form := fmt.Sprintf(`^.+/%d/[0-9a-f]{16}:\d+$`, os.Getpid()); !regexp.MustCompile(form).MatchString(h.ID()) {
			s.Errorf("ID %q does not match %s", h.ID(), form)
		}

		harness.Release(s, h)
		if next := s.take(s.a); next.ID() == h.ID() {
			s.Errorf("two holds share the ID %s", h.ID())
		}
	})
}

func TestLockContextBoundsOnlyTheAttempt(t *testing.T) {
	onBothServers(t, func(s *scene) {
		type key struct{}
		ctx, cancel := context.WithTimeout(context.WithValue(s.ctx, key{}, "kept"), time.Minute)
		h := harness.Wait(ctx, s.a.Mutex(name)).Held(s)
		cancel()

		harness.WantHeldFor(s, 50*time.Millisecond, h)
		if _, bounded := h.Context().Deadline(); bounded || h.Context().Value(key{}) != "kept" {
			s.Error("the hold's context must keep the values of the attempt's, and not its deadline")
		}
		harness.Release(s, h)
		s.wantKeys()
	})
}

func TestLockWithAnEndedContextTakesNothing(t *testing.T) {
	onBothServers(t, func(s *scene) {
		ctx, cancel := context.WithCancel(s.ctx)
		cancel()
		_, err := s.a.Mutex(name).Lock(ctx)
		harness.WantErr(s, err, context.Canceled)
		s.wantKeys()
	})
}

func TestUnlockEndsTheHoldAndWorksOnce(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		harness.Release(s, h)
		harness.WantErr(s, h.Err(), lock.ErrNotHeld)
		harness.WantErr(s, context.Cause(h.Context()), lock.ErrNotHeld)

		next := s.take(s.a)
		harness.WantErr(s, h.Unlock(), lock.ErrNotHeld)
		s.wantCount(next, 1)
	})
}

func TestUnlockReportsALossAndSparesTheNextHolder(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		s.redis.Must(s, "DEL", name)
		next := s.take(s.b)

		err := h.Unlock()
		harness.WantErr(s, err, lock.ErrLost, watchdog.Deleted)
		harness.WantFailure(s, err, name)
		s.wantCount(next, 1)
	})
}

// Waiting

func TestUnlockWakesAWaiterAtOnce(t *testing.T) {
	onBothServers(t, func(s *scene) {
		const rounds = 10
		var waited time.Duration
		for range rounds {
			h := s.take(s.a)
			w := s.wait(s.ctx, s.b)
			harness.AwaitWaiter(s, s.redis, name)
			unlocked := time.Now()
			harness.Release(s, h)
			waited += w.GrantedAt(s).Sub(unlocked)
			harness.Release(s, w.Held(s))
			harness.AwaitNoChannels(s, s.redis)
		}
		// A waiter that only polled would need about a second each time.
		harness.WantWithin(s, "the mean hand-over", waited/rounds, 0, 300*time.Millisecond)
	})
}

func TestWaiterWakesWhenAnAbandonedLeaseEnds(t *testing.T) {
	onRealServer(t, func(s *scene) {
		const rounds = 10
		var late time.Duration
		for range rounds {
			s.redis.Must(s, "HSET", name, "someone:1", "1")
			s.redis.Must(s, "PEXPIRE", name, "200")
			ends := time.Now().Add(200 * time.Millisecond)
			w := harness.Wait(s.ctx, s.b.Mutex(name))
			late += w.GrantedAt(s).Sub(ends)
			harness.Release(s, w.Held(s))
		}
		// Expiry announces nothing, and the next poll is about 800 ms after it.
		harness.WantWithin(s, "the mean lateness", late/rounds, -slack, 300*time.Millisecond)
	})
}

func TestWaitersOfOneClientAreServedInOrder(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		var queue []*harness.Waiter
		for range 8 {
			queue = append(queue, s.wait(s.ctx, s.b))
		}
		for _, w := range queue {
			harness.Release(s, h)
			h = w.Held(s)
			s.wantCount(h, 1)
		}
	})
}

func TestCancelledWaiterLeavesItsPlaceToTheNext(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		ctx, cancel := context.WithCancel(s.ctx)
		first, second := s.wait(ctx, s.b), s.wait(s.ctx, s.b)
		cancel()
		harness.WantErr(s, first.Err(s), context.Canceled)

		harness.Release(s, h)
		s.wantCount(second.Held(s), 1)
	})
}

func TestMaxWaitBoundsTheWait(t *testing.T) {
	onBothServers(t, func(s *scene) {
		s.take(s.a)
		for _, limit := range []time.Duration{0, 700 * time.Millisecond} {
			for _, c := range []*lock.Client{s.a, s.b} {
				start := time.Now()
				_, err := c.Mutex(name, lock.MaxWait(limit)).Lock(s.ctx)
				harness.WantErr(s, err, lock.ErrBusy)
				harness.WantWithin(s, "the wait", time.Since(start), limit, limit+slack)
			}
		}
		harness.AwaitNoChannels(s, s.redis)
	})
}

func TestMaxWaitDoesNotBoundTheWork(t *testing.T) {
	onBothServers(t, func(s *scene) {
		const limit = 100 * time.Millisecond
		err := s.a.Mutex(name, lock.MaxWait(limit)).Do(s.ctx, func(ctx context.Context) error {
			time.Sleep(2 * limit)
			return ctx.Err()
		})
		if err != nil {
			s.Error(err)
		}
	})
}

// contend has each client add to an unguarded counter in Redis, rounds times.
func contend(s *scene, clients []*lock.Client, rounds int) {
	add := func(context.Context) error {
		reply, err := s.redis.Do("GET", "counter")
		if err != nil {
			return err
		}
		n, _ := strconv.Atoi(reply.Str) // 0 at first
		_, err = s.redis.Do("SET", "counter", strconv.Itoa(n+1))
		return err
	}
	var workers sync.WaitGroup
	for _, c := range clients {
		workers.Go(func() {
			for range rounds {
				if err := c.Mutex(name).Do(s.ctx, add); err != nil {
					s.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	if got, want := s.redis.Must(s, "GET", "counter").Str, strconv.Itoa(len(clients)*rounds); got != want {
		s.Errorf("the counter is %s, want %s", got, want)
	}
	s.wantKeys("counter")
}

func TestContendingGoroutinesAllFinishAndLoseNoUpdate(t *testing.T) {
	onBothServers(t, func(s *scene) {
		contend(s, []*lock.Client{s.a, s.a, s.a, s.a, s.b, s.b, s.b, s.b}, 10)
	})
}

// Not parallel, like the next: its load would starve tests with short leases.
func TestContendingClientsAllFinishAndLoseNoUpdate(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds of CPU")
	}
	s := newScene(t, redistest.Start(t).Endpoint)
	clients := make([]*lock.Client, 16)
	for i := range clients {
		clients[i] = harness.Dial(s, s.redis.URL())
	}
	contend(s, clients, 100)
}

func TestThousandsOfShortWaitsFailOnlyAsBusy(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds of CPU")
	}
	s := newScene(t, redistest.Start(t).Endpoint)
	var workers sync.WaitGroup
	for i := range 50 {
		m := []*lock.Client{s.a, s.b}[i%2].Mutex(strconv.Itoa(i%5), lock.MaxWait(2*time.Millisecond))
		workers.Go(func() {
			for range 100 {
				err := m.Do(s.ctx, func(context.Context) error { return nil })
				if err != nil && !errors.Is(err, lock.ErrBusy) {
					s.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	harness.AwaitNoChannels(s, s.redis)
	s.wantKeys()
}

// Do

func TestDoHoldsTheLockAroundTheFunction(t *testing.T) {
	onBothServers(t, func(s *scene) {
		failure := errors.New("out of stock")
		for _, result := range []error{nil, failure} {
			var inside context.Context
			err := s.a.Mutex(name).Do(s.ctx, func(ctx context.Context) error {
				inside = ctx
				harness.WantBusy(s, s.b.Mutex(name))
				return result
			})
			harness.WantErr(s, err, result)
			harness.WantErr(s, inside.Err(), context.Canceled)
			s.wantKeys()
		}
	})
}

func TestDoDoesNotRunWithoutTheLock(t *testing.T) {
	onBothServers(t, func(s *scene) {
		s.take(s.a)
		err := s.b.Mutex(name, lock.MaxWait(0)).Do(s.ctx, func(context.Context) error {
			s.Error("the function ran")
			return nil
		})
		harness.WantErr(s, err, lock.ErrBusy)
	})
}

func TestDoPassesOnCancellationButHoldsUntilTheFunctionReturns(t *testing.T) {
	onBothServers(t, func(s *scene) {
		outer, cancel := context.WithCancel(s.ctx)
		defer cancel()
		err := s.a.Mutex(name, lock.Lease(lease)).Do(outer, func(ctx context.Context) error {
			cancel()
			redistest.Receive(s, "the function's context to end", ctx.Done())
			time.Sleep(lease + lease/3) // slow to wind down
			harness.WantBusy(s, s.b.Mutex(name))
			return ctx.Err()
		})
		harness.WantErr(s, err, context.Canceled)
		s.wantKeys()
	})
}

func TestDoReportsALossThatTheFunctionIgnored(t *testing.T) {
	onBothServers(t, func(s *scene) {
		err := s.a.Mutex(name, lock.Lease(lease)).Do(s.ctx, func(ctx context.Context) error {
			s.redis.Must(s, "DEL", name)
			redistest.Receive(s, "the function's context to end", ctx.Done())
			harness.WantErr(s, context.Cause(ctx), lock.ErrLost, watchdog.Deleted)
			return nil
		})
		harness.WantErr(s, err, lock.ErrLost, watchdog.Deleted)
	})
}

func TestDoReportsBothALossAndTheFunctionsError(t *testing.T) {
	onBothServers(t, func(s *scene) {
		failure := errors.New("out of stock")
		err := s.a.Mutex(name).Do(s.ctx, func(context.Context) error {
			s.redis.Must(s, "DEL", name)
			return failure
		})
		harness.WantErr(s, err, lock.ErrLost, failure)
	})
}

func TestDoReleasesAndLetsAPanicGoOn(t *testing.T) {
	onBothServers(t, func(s *scene) {
		defer func() {
			if got := recover(); got != "boom" {
				s.Errorf("recovered %v, want the function's panic", got)
			}
			s.wantKeys()
		}()
		_ = s.a.Mutex(name).Do(s.ctx, func(context.Context) error { panic("boom") })
	})
}

// Nesting

func TestOwnerReentersAndUnlocksInAnyOrder(t *testing.T) {
	onBothServers(t, func(s *scene) {
		for _, order := range [][]int{{2, 1, 0}, {0, 1, 2}, {1, 0, 2}} {
			owner := lock.WithOwner(s.ctx)
			var holds []*lock.Held
			for depth := 1; depth <= 3; depth++ {
				holds = append(holds, harness.Take(owner, s, s.a.Mutex(name)))
				s.wantCount(holds[0], depth)
			}
			for done, i := range order {
				s.wantCount(holds[i], 3-done)
				harness.WantBusy(s, s.b.Mutex(name))
				harness.WantHeldFor(s, 0, holds[i]) // no other Unlock has ended it
				harness.Release(s, holds[i])
				harness.WantErr(s, context.Cause(holds[i].Context()), lock.ErrNotHeld)
				harness.WantErr(s, holds[i].Unlock(), lock.ErrNotHeld)
			}
			s.wantKeys()
		}
	})
}

func TestOwnersAreDistinctAndAnExistingOneIsKept(t *testing.T) {
	onBothServers(t, func(s *scene) {
		m, owner := s.a.Mutex(name), lock.WithOwner(s.ctx)
		h := harness.Take(owner, s, m)

		_, err := m.TryLock(lock.WithOwner(s.ctx))
		harness.WantErr(s, err, lock.ErrBusy)

		harness.Take(lock.WithOwner(owner), s, m)
		harness.Take(h.Context(), s, m)
		s.wantCount(h, 3)
	})
}

func TestOwnerReentersPastItsClientsWaiters(t *testing.T) {
	onBothServers(t, func(s *scene) {
		owner := lock.WithOwner(s.ctx)
		h := harness.Take(owner, s, s.a.Mutex(name))
		s.wait(s.ctx, s.a)
		harness.Wait(owner, s.a.Mutex(name)).Held(s)
		s.wantCount(h, 2)
	})
}

func TestGoroutinesThatShareAnOwnerShareTheLock(t *testing.T) {
	onBothServers(t, func(s *scene) {
		other, owner := s.take(s.b), lock.WithOwner(s.ctx)
		var waiters []*harness.Waiter
		for range 5 {
			waiters = append(waiters, harness.Wait(owner, s.a.Mutex(name)))
		}
		harness.AwaitWaiter(s, s.redis, name)
		harness.Release(s, other)

		for _, w := range waiters {
			w.Held(s)
		}
		s.wantCount(waiters[0].Held(s), 5)
		for _, w := range waiters {
			harness.Release(s, w.Held(s))
		}
		s.wantKeys()
	})
}

func TestNestingWithoutAnOwnerFailsInsteadOfHanging(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		inner := harness.Take(h.Context(), s, s.a.Mutex("another name"))
		for _, ctx := range []context.Context{h.Context(), inner.Context(), lock.WithOwner(h.Context())} {
			err := harness.Wait(ctx, s.a.Mutex(name)).Err(s)
			harness.WantErr(s, err, lock.ErrDeadlock)
			harness.WantFailure(s, err, name, "WithOwner")
		}

		// Once the hold is over, its descendants are no risk.
		harness.Release(s, h)
		harness.Take(inner.Context(), s, s.a.Mutex(name))
	})
}

func TestLossEndsEveryLevelAndBarsReentry(t *testing.T) {
	onBothServers(t, func(s *scene) {
		m, owner := s.a.Mutex(name, lock.Lease(lease)), lock.WithOwner(s.ctx)
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		s.redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, outer), lock.ErrLost)
		harness.WantErr(s, harness.AwaitEnd(s, inner), lock.ErrLost)

		_, err := m.Lock(owner)
		harness.WantErr(s, err, lock.ErrLost)
		s.wantKeys()

		// When it has unwound, the owner can start afresh.
		harness.WantErr(s, inner.Unlock(), lock.ErrLost)
		harness.WantErr(s, outer.Unlock(), lock.ErrLost)
		s.wantCount(harness.Take(owner, s, m), 1)
	})
}

func TestReentryDoesNotRecreateADeletedLock(t *testing.T) {
	onBothServers(t, func(s *scene) {
		m, owner := s.a.Mutex(name), lock.WithOwner(s.ctx)
		h := harness.Take(owner, s, m)
		s.redis.Must(s, "DEL", name)

		_, err := m.Lock(owner)
		harness.WantErr(s, err, lock.ErrLost)
		harness.WantErr(s, h.Err(), lock.ErrLost)
		s.wantKeys()
	})
}

func TestOutermostOptionsWin(t *testing.T) {
	onBothServers(t, func(s *scene) {
		owner := lock.WithOwner(s.ctx)
		outer := harness.Take(owner, s, s.a.Mutex(name, lock.FixedLease(time.Minute)))
		for _, opt := range []lock.Option{lock.FixedLease(time.Second), lock.Lease(time.Hour), lock.MinHold(time.Hour)} {
			inner := harness.Take(owner, s, s.a.Mutex(name, opt))
			s.wantTTL(time.Minute)
			harness.Release(s, inner)
			s.wantTTL(time.Minute)
		}

		_, err := s.a.Mutex(name, lock.Fenced()).Lock(owner)
		harness.WantFailure(s, err, name, "Fenced")
		s.wantCount(outer, 1)
		harness.Release(s, outer)
		s.wantKeys()
	})
}

// Leases

func TestWatchdogKeepsALockPastItsLease(t *testing.T) {
	onRealServer(t, func(s *scene) {
		h := s.take(s.a, lock.Lease(lease))
		first := h.Expiry()
		harness.WantHeldFor(s, 2*lease, h)
		s.wantCount(h, 1)
		harness.WantWithin(s, "the key's TTL", s.redis.TTL(s, name), time.Millisecond, lease)
		harness.WantWithin(s, "Expiry's advance", h.Expiry().Sub(first), lease, 2*lease+slack)
	})
}

func TestHoldThatFollowsANestedOrLostOneIsRenewed(t *testing.T) {
	onRealServer(t, func(s *scene) {
		m, owner := s.a.Mutex(name, lock.Lease(lease)), lock.WithOwner(s.ctx)
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		harness.Release(s, inner)
		harness.Release(s, outer)

		lost := harness.Take(s.ctx, s, m)
		s.redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, lost), lock.ErrLost)

		// The lost hold's late Unlock must not stop its successor's renewal.
		h := harness.Take(s.ctx, s, m)
		harness.WantErr(s, lost.Unlock(), lock.ErrLost)
		harness.WantHeldFor(s, 2*lease, h)
		s.wantCount(h, 1)
	})
}

func TestSurvivorOfRacingTriesIsRenewed(t *testing.T) {
	onRealServer(t, func(s *scene) {
		m := s.a.Mutex(name, lock.Lease(lease))
		var grants atomic.Int32
		var survivor *lock.Held
		var racers sync.WaitGroup
		const last = 50
		for range 4 {
			racers.Go(func() {
				for grants.Load() < last && !s.Failed() {
					h, err := m.TryLock(s.ctx)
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
		s.wantCount(survivor, 1)
	})
}

func TestFixedLeaseRunsOutAndPassesOn(t *testing.T) {
	onRealServer(t, func(s *scene) {
		start := time.Now()
		h := s.take(s.a, lock.FixedLease(lease))
		harness.WantWithin(s, "Expiry", h.Expiry().Sub(start), lease*9/10, lease+time.Since(start))

		w := harness.Wait(s.ctx, s.b.Mutex(name))
		next := w.Held(s)
		harness.WantErr(s, h.Err(), lock.ErrLost, watchdog.Expired)
		harness.WantErr(s, context.Cause(h.Context()), lock.ErrLost, watchdog.Expired)
		harness.WantWithin(s, "the wait", w.GrantedAt(s).Sub(start), lease-time.Millisecond, lease+slack)

		harness.WantErr(s, h.Unlock(), lock.ErrLost)
		s.wantCount(next, 1)
	})
}

func TestExtendProlongsAFixedLeaseAndNeverShortensIt(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a, lock.FixedLease(lease))
		for _, d := range []time.Duration{time.Minute, 100 * time.Millisecond} {
			if err := h.Extend(s.ctx, d); err != nil {
				s.Fatal(err)
			}
			s.wantTTL(time.Minute)
		}
		harness.WantWithin(s, "time to Expiry", time.Until(h.Expiry()), time.Minute-slack, time.Minute)
		harness.WantFailure(s, h.Extend(s.ctx, -time.Second))
		harness.WantHeldFor(s, lease, h)
	})
}

func TestExtendIsRefusedWhereTheWatchdogRenews(t *testing.T) {
	onBothServers(t, func(s *scene) {
		harness.WantFailure(s, s.take(s.a).Extend(s.ctx, time.Hour), "FixedLease")
		s.wantTTL(30 * time.Second)
	})
}

func TestExtendRevivesNothing(t *testing.T) {
	onBothServers(t, func(s *scene) {
		unlocked := s.take(s.a, lock.FixedLease(time.Minute))
		harness.Release(s, unlocked)
		harness.WantErr(s, unlocked.Extend(s.ctx, time.Hour), lock.ErrNotHeld)

		deleted := s.take(s.a, lock.FixedLease(time.Minute))
		s.redis.Must(s, "DEL", name)
		harness.WantErr(s, deleted.Extend(s.ctx, time.Hour), lock.ErrLost, watchdog.Deleted)
		harness.WantErr(s, deleted.Err(), lock.ErrLost)
		s.wantKeys()
	})
}

func TestMinHoldKeepsTheNameAfterUnlock(t *testing.T) {
	onRealServer(t, func(s *scene) {
		start := time.Now()
		h := s.take(s.a, lock.MinHold(lease))
		harness.Release(s, h)
		harness.WantErr(s, h.Err(), lock.ErrNotHeld)

		granted := harness.Wait(s.ctx, s.a.Mutex(name)).GrantedAt(s)
		harness.WantWithin(s, "the time to the next hold", granted.Sub(start), lease-time.Millisecond, lease+slack)
	})
}

func TestMinHoldOutlastsAShorterLeaseAndItsClient(t *testing.T) {
	onBothServers(t, func(s *scene) {
		harness.WantHeldFor(s, lease/2, s.take(s.a, lock.Lease(lease), lock.MinHold(time.Minute)))
		if err := s.a.Close(); err != nil {
			s.Fatal(err)
		}
		s.wantTTL(time.Minute)
	})
}

func TestMinHoldThatHasPassedDelaysNobody(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a, lock.MinHold(20*time.Millisecond))
		harness.WantHeldFor(s, 50*time.Millisecond, h)
		harness.Release(s, h)
		s.wantKeys()
	})
}

func TestDefaultsApplyUnlessALockOverridesThem(t *testing.T) {
	onBothServers(t, func(s *scene) {
		c := harness.DialWith(s, lock.Config{Defaults: []lock.Option{lock.Lease(time.Hour), lock.Fenced()}}, s.redis.URL())
		h := s.take(c)
		s.wantTTL(time.Hour)
		harness.Release(s, h)

		harness.Token(s, s.take(c, lock.Lease(time.Minute)))
		s.wantTTL(time.Minute)
	})
}

// Strategies

func TestStrategyChoosesWhenToRenew(t *testing.T) {
	onBothServers(t, func(s *scene) {
		var first atomic.Pointer[watchdog.Progress]
		s.take(s.a, lock.Lease(time.Hour), lock.Renewal(func(p watchdog.Progress) (time.Duration, bool) {
			first.CompareAndSwap(nil, &p)
			return 50 * time.Millisecond, false
		}))
		redistest.Eventually(s, "three early renewals", func() bool { return s.a.Stats().Renewed >= 3 })

		p := first.Load()
		if p.Name != name || p.Lease != time.Hour || p.Failures != 0 || p.Err != nil {
			s.Errorf("the strategy was told %+v", *p)
		}
		harness.WantWithin(s, "the default wait", p.Wait, time.Hour/3-slack, time.Hour/3)
	})
}

func TestVetoEndsTheContextButOnlyUnlockReleases(t *testing.T) {
	onBothServers(t, func(s *scene) {
		const longest = 300 * time.Millisecond
		start := time.Now()
		h := s.take(s.a, lock.Renewal(watchdog.MaxHold(longest)))
		harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Vetoed)
		harness.WantWithin(s, "the hold", time.Since(start), longest, longest+slack)
		harness.WantBusy(s, s.b.Mutex(name))
		harness.WantBusy(s, s.a.Mutex(name))

		harness.WantErr(s, h.Unlock(), lock.ErrLost, watchdog.Vetoed)
		harness.AwaitGone(s, s.redis, name)
	})
}

// Fencing

const counter = "redisson_lock_token:{" + name + "}"

func TestTokensGrowWithEveryHold(t *testing.T) {
	onBothServers(t, func(s *scene) {
		var last int64
		check := func(token int64, ok bool) {
			s.Helper()
			stored, err := s.b.Mutex(name).Status(s.ctx)
			if !ok || token <= last || err != nil || stored.Token != token {
				s.Fatalf("after %d came token %d (%v), with the counter at %d (%v)", last, token, ok, stored.Token, err)
			}
			last = token
		}
		for _, m := range []*lock.Mutex{
			s.a.Mutex(name, lock.Fenced()),
			s.b.Mutex(name, lock.Fenced(), lock.FixedLease(time.Minute)),
		} {
			tried := harness.Take(s.ctx, s, m)
			check(tried.Token())
			w := harness.Wait(s.ctx, m)
			harness.Release(s, tried)
			check(w.Held(s).Token())
			harness.Release(s, w.Held(s))

			harness.WantErr(s, m.Do(s.ctx, func(ctx context.Context) error {
				check(lock.Token(ctx))
				return nil
			}), nil)
		}
		s.wantKeys(counter)
		if ttl := s.redis.TTL(s, counter); ttl >= 0 {
			s.Errorf("the counter expires in %v", ttl)
		}
	})
}

func TestTokenIsTheLargerOfTheCounterAndTheClock(t *testing.T) {
	onBothServers(t, func(s *scene) {
		next := func() int64 {
			h := s.take(s.a, lock.Fenced())
			defer harness.Release(s, h)
			return harness.Token(s, h)
		}
		first := next()
		s.redis.Must(s, "DEL", counter)
		if second := next(); second <= first {
			s.Errorf("without the counter, token %d came after %d", second, first)
		}

		ahead := time.Now().Add(time.Hour).UnixMicro()
		s.redis.Must(s, "SET", counter, strconv.FormatInt(ahead, 10))
		if got := next(); got != ahead+1 {
			s.Errorf("got token %d from a counter at %d", got, ahead)
		}
	})
}

func TestReentryKeepsTheToken(t *testing.T) {
	onBothServers(t, func(s *scene) {
		m, owner := s.a.Mutex(name, lock.Fenced()), lock.WithOwner(s.ctx)
		want := harness.Token(s, harness.Take(owner, s, m))
		got := []int64{
			harness.Token(s, harness.Take(owner, s, m)),
			harness.Token(s, harness.Take(owner, s, s.a.Mutex(name))),
		}
		if diff := cmp.Diff([]int64{want, want}, got); diff != "" {
			s.Errorf("inner tokens (-want +got):\n%s", diff)
		}
	})
}

func TestPlainLockHasNoTokenButExcludesAFencedOne(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		harness.WantBusy(s, s.b.Mutex(name, lock.Fenced()))
		_, ofHold := h.Token()
		_, ofContext := lock.Token(h.Context())
		stored, err := s.a.Mutex(name).Status(s.ctx)
		if ofHold || ofContext || stored.Token != 0 || err != nil {
			s.Errorf("tokens: hold %v, context %v, counter %d (%v)", ofHold, ofContext, stored.Token, err)
		}
		s.wantKeys(name)
	})
}

// Status and ForceUnlock

// wantStatus checks the status but for its TTL, which it returns.
func (s *scene) wantStatus(want lock.Status, ask func(context.Context) (lock.Status, error)) time.Duration {
	s.Helper()
	got, err := ask(s.ctx)
	if err != nil {
		s.Fatal(err)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(got, "TTL")); diff != "" {
		s.Errorf("status (-want +got):\n%s", diff)
	}
	if got.Locked() != (len(want.Holders) > 0) {
		s.Errorf("Locked is %v with holders %v", got.Locked(), got.Holders)
	}
	return got.TTL
}

// heldBy is the status of a lock that this process holds.
func heldBy(h *lock.Held, count int) lock.Status {
	host, _, _ := strings.Cut(h.ID(), "/")
	token, _ := h.Token()
	holder := lock.Holder{ID: h.ID(), Count: count, Host: host, PID: os.Getpid()}
	return lock.Status{Name: name, Kind: lock.KindMutex, Holders: []lock.Holder{holder}, Token: token}
}

func TestStatusShowsTheHolderToEveryone(t *testing.T) {
	onBothServers(t, func(s *scene) {
		status := s.b.Mutex(name).Status
		s.wantStatus(lock.Status{Name: name}, status)

		m, owner := s.a.Mutex(name, lock.Lease(time.Minute)), lock.WithOwner(s.ctx)
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		ttl := s.wantStatus(heldBy(outer, 2), status)
		harness.WantWithin(s, "TTL", ttl, time.Minute-slack, time.Minute)

		harness.Release(s, inner)
		s.wantStatus(heldBy(outer, 1), status)
		harness.Release(s, outer)
		s.wantStatus(lock.Status{Name: name}, status)
	})
}

func TestJavaHolderIsRespectedAndShown(t *testing.T) {
	onBothServers(t, func(s *scene) {
		const java = "0f8fad5b-d9cb-469f-a165-70867728950e:57"
		s.redis.Must(s, "HSET", name, java, "2")
		s.redis.Must(s, "PEXPIRE", name, "30000")

		m := s.a.Mutex(name)
		harness.WantBusy(s, m)
		s.wantStatus(lock.Status{Name: name, Kind: lock.KindMutex, Holders: []lock.Holder{{ID: java, Count: 2}}}, m.Status)
	})
}

func TestForceUnlockTellsTheHolderAndAdmitsAWaiter(t *testing.T) {
	onBothServers(t, func(s *scene) {
		force := s.b.Mutex(name).ForceUnlock
		s.wantStatus(lock.Status{Name: name}, force)

		h := s.take(s.a, lock.Lease(lease), lock.Fenced())
		w := s.wait(s.ctx, s.b)
		s.wantStatus(heldBy(h, 1), force)
		harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Deleted)
		s.wantCount(w.Held(s), 1)
		if !s.redis.Exists(s, counter) {
			s.Error("the fencing counter was deleted")
		}
	})
}

// Listeners and Stats

func TestListenersHearEachStepOfAHold(t *testing.T) {
	onBothServers(t, func(s *scene) {
		events := make(chan watchdog.Event, 100)
		listener := func(e watchdog.Event) { events <- e }
		c := harness.DialWith(s, lock.Config{Listeners: []watchdog.Listener{listener}}, s.redis.URL())
		hear := func(kind watchdog.EventKind) watchdog.Event {
			s.Helper()
			e := redistest.Receive(s, "an event", events)
			for e.Kind == watchdog.Renewed && kind != watchdog.Renewed {
				e = redistest.Receive(s, "an event", events)
			}
			if e.Kind != kind || e.Name != name {
				s.Fatalf("heard %+v, want %v of %s", e, kind, name)
			}
			return e
		}

		h := s.take(c, lock.Lease(lease))
		hear(watchdog.Acquired)
		hear(watchdog.Renewed)
		harness.Release(s, h)
		hear(watchdog.Released)

		s.take(c, lock.Lease(lease))
		hear(watchdog.Acquired)
		s.redis.Must(s, "DEL", name)
		harness.WantErr(s, hear(watchdog.Lost).Err, watchdog.Deleted)
	})
}

func TestStatsCountHoldsWaitersAndLosses(t *testing.T) {
	onBothServers(t, func(s *scene) {
		type counts struct {
			Acquired, Released, Deleted, Timed uint64
			Active, Waiters                    int
		}
		want := func(want counts) {
			s.Helper()
			stats := s.a.Stats()
			got := counts{stats.Acquired, stats.Released, stats.Lost[watchdog.Deleted], stats.HoldTime.Count, 0, stats.Waiters}
			got.Active = stats.Leases[watchdog.Initial] + stats.Leases[watchdog.Running]
			if diff := cmp.Diff(want, got); diff != "" {
				s.Fatalf("stats (-want +got):\n%s", diff)
			}
		}
		want(counts{})

		first := s.take(s.a)
		w := harness.Wait(s.ctx, s.a.Mutex(name, lock.Lease(lease)))
		redistest.Eventually(s, "Lock to wait", func() bool { return s.a.Stats().Waiters == 1 })
		want(counts{Acquired: 1, Active: 1, Waiters: 1})

		harness.Release(s, first)
		second := w.Held(s)
		want(counts{Acquired: 2, Released: 1, Timed: 1, Active: 1})

		redistest.Eventually(s, "a timed renewal", func() bool { return s.a.Stats().RenewalTime.Count > 0 })
		s.redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, second), lock.ErrLost)
		want(counts{Acquired: 2, Released: 1, Deleted: 1, Timed: 2})
		if s.a.Stats().WaitTime.Sum <= 0 {
			s.Error("the wait was not timed")
		}
	})
}

// Shutdown and Close

func TestShutdownFailsWaitersAndLetsHoldersFinish(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := harness.Take(lock.WithOwner(s.ctx), s, s.a.Mutex(name, lock.Lease(lease)))
		w := s.wait(s.ctx, s.a)
		done := make(chan error, 1)
		go func() { done <- s.a.Shutdown(s.ctx) }()

		harness.WantErr(s, w.Err(s), lock.ErrClosed)
		_, err := s.a.Mutex("another name").Lock(s.ctx)
		harness.WantErr(s, err, lock.ErrClosed)

		harness.Release(s, harness.Take(h.Context(), s, s.a.Mutex(name))) // re-entry is not new work
		harness.WantHeldFor(s, lease+lease/3, h)
		if len(done) > 0 {
			s.Fatal("Shutdown returned under a holder")
		}
		harness.Release(s, h)
		harness.WantErr(s, redistest.Receive(s, "Shutdown to return", done), nil)
		s.wantKeys()
	})
}

func TestShutdownNeverOvertakesTheLastUnlock(t *testing.T) {
	s := newScene(t, redistest.Start(t).Endpoint)
	for range 150 {
		c := harness.Dial(s, s.redis.URL())
		var holders sync.WaitGroup
		finish := make(chan struct{})
		for i := range 16 {
			h := harness.Take(s.ctx, s, c.Mutex(strconv.Itoa(i)))
			holders.Go(func() {
				<-finish
				if err := h.Unlock(); err != nil {
					s.Error(err)
				}
			})
		}
		close(finish)
		err := c.Shutdown(s.ctx)
		holders.Wait()
		harness.WantErr(s, err, nil)
		s.wantKeys()
	}
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		ctx, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
		defer cancel()
		harness.WantErr(s, s.a.Shutdown(ctx), context.DeadlineExceeded)
		harness.WantErr(s, context.Cause(h.Context()), lock.ErrClosed)
		s.wantCount(h, 1)
	})
}

func TestCloseEndsEverythingButReleasesNothing(t *testing.T) {
	onBothServers(t, func(s *scene) {
		h := s.take(s.a)
		w := s.wait(s.ctx, s.a)
		harness.WantErr(s, s.a.Close(), nil)
		harness.WantErr(s, s.a.Close(), nil)

		m := s.a.Mutex("another name")
		_, lockErr := m.Lock(s.ctx)
		_, statusErr := m.Status(s.ctx)
		for _, err := range []error{context.Cause(h.Context()), h.Err(), w.Err(s), lockErr, statusErr} {
			harness.WantErr(s, err, lock.ErrClosed)
		}
		s.wantCount(h, 1) // its holder may still be winding down
	})
}

func TestClosedClientsLockPassesOnWhenItsLeaseEnds(t *testing.T) {
	onRealServer(t, func(s *scene) {
		h := s.take(s.a, lock.Lease(lease))
		harness.WantErr(s, s.a.Close(), nil)
		granted := harness.Wait(s.ctx, s.b.Mutex(name)).GrantedAt(s)
		harness.WantWithin(s, "the time from Expiry to the next hold", granted.Sub(h.Expiry()), -time.Millisecond, slack)
	})
}
