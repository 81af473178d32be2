package network

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// fewConnections is the most that one client may open, however many callers it has.
const fewConnections = 16

func TestUnlockBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	s := newScene(t, lock.Config{})
	h := s.take(s.b)
	late := s.net.On(proxy.Request(proxy.Word("SUBSCRIBE")), proxy.Hold)
	w := harness.Wait(s.ctx, s.a.Mutex(name))
	s.await(late)
	harness.Release(s, h)
	late.Remove()

	subscribed := time.Now()
	// The first poll would come later than this.
	harness.WantWithin(s, "the wait after subscribing", w.GrantedAt(s).Sub(subscribed), -slack, 700*time.Millisecond)
}

func TestWaiterNoticesALockThatVanishesInSilence(t *testing.T) {
	t.Parallel()
	for how, step := range map[string]struct{ before, then []string }{
		"deleted":            {[]string{"PEXPIRE", name, "30000"}, []string{"DEL", name}},
		"expired early":      {[]string{"PEXPIRE", name, "30000"}, []string{"PEXPIRE", name, "1"}},
		"deleted, of no TTL": {[]string{"PERSIST", name}, []string{"DEL", name}},
	} {
		t.Run(how, func(t *testing.T) {
			s := newScene(t, lock.Config{})
			s.redis.Must(s, "HSET", name, "someone:1", "1")
			s.redis.Must(s, step.before...)
			tries, start := s.watch(acquire), time.Now()
			w := s.wait(s.a)
			redistest.Eventually(s, "the waiter to poll", func() bool { return tries.Hits() >= 3 })

			vanished := time.Now()
			s.redis.Must(s, step.then...)
			harness.WantWithin(s, "the wait", w.GrantedAt(s).Sub(vanished), 0, time.Second+slack)
			if waited := time.Since(start); tries.Hits() > 3+int(2*waited.Seconds()) {
				s.Errorf("the waiter tried %d times in %v", tries.Hits(), waited)
			}
		})
	}
}

func TestDarkSubscriberConnectionIsReplaced(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a PING to go unanswered")
	}
	s := newScene(t, impatient)
	names := []string{"x", "y", "z"}
	var holds []*lock.Held
	var waiters []*harness.Waiter
	for _, name := range names {
		holds = append(holds, harness.Take(s.ctx, s, s.b.Mutex(name)))
		waiters = append(waiters, harness.Wait(s.ctx, s.a.Mutex(name)))
		harness.AwaitWaiter(s, s.redis.Endpoint, name)
	}
	conns := s.net.Conns()
	conns[slices.IndexFunc(conns, func(c *proxy.Conn) bool {
		return c.Sent(proxy.Word("SUBSCRIBE")) && c.Sent(harness.Channel("x"))
	})].Blackhole()

	// The server still counts the dark connection.
	for i, name := range names {
		redistest.Eventually(s, "a second subscription", func() bool {
			return s.redis.Must(s, "PUBSUB", "NUMSUB", harness.Channel(name)).At(1).Int == 2
		})
		harness.Release(s, holds[i])
		waiters[i].Held(s)
	}
}

func TestWaiterWaitsThroughAnOutage(t *testing.T) {
	s := newScene(t, lock.Config{Retries: -1})
	h := s.take(s.b)
	w := s.wait(s.a)
	s.net.Refuse()
	harness.Release(s, h)
	time.Sleep(2 * time.Second) // its polls fail meanwhile
	s.heal()
	s.wantCount(w.Held(s), 1)
}

func TestWaitThatEndsInAnOutageIsNotBusy(t *testing.T) {
	s := newScene(t, lock.Config{Retries: -1})
	s.take(s.b)
	w := s.wait(s.a, lock.MaxWait(3*time.Second))
	s.net.Refuse()
	harness.WantFailure(s, w.Err(s), name)
}

func TestThousandsOfWaitersShareAFewConnections(t *testing.T) {
	s := newSerialScene(t, lock.Config{})
	n := 5000
	if testing.Short() {
		n = 500
	}
	doomed, cancel := context.WithCancel(s.ctx)
	defer cancel()
	holds, waiters := make([]*lock.Held, n), make([]*harness.Waiter, n)
	inParallel(s, n, func(i int) (err error) {
		holds[i], err = s.b.Mutex(strconv.Itoa(i), lock.FixedLease(time.Hour)).TryLock(s.ctx)
		return err
	})
	for i := range n {
		waiters[i] = harness.Wait([]context.Context{doomed, s.ctx}[i%2], s.a.Mutex(strconv.Itoa(i)))
	}
	redistest.Eventually(s, "every waiter to subscribe", func() bool {
		return len(s.redis.Strings(s, "PUBSUB", "CHANNELS", "redisson_lock*")) == n
	})

	cancel()
	for i := 0; i < n; i += 2 {
		harness.WantErr(s, waiters[i].Err(s), context.Canceled)
	}
	inParallel(s, n, func(i int) error { return holds[i].Unlock() })
	for i := 1; i < n; i += 2 {
		holds[i/2] = waiters[i].Held(s)
	}
	inParallel(s, n/2, func(i int) error { return holds[i].Unlock() })

	harness.AwaitNoChannels(s, s.redis.Endpoint)
	redistest.Eventually(s, "every key to go", func() bool { return s.redis.Must(s, "DBSIZE").Int == 0 })
	if opened := s.net.Accepted(); opened > fewConnections {
		s.Errorf("the waiters opened %d connections", opened)
	}
}

// inParallel runs step for 0 to n-1, and fails t if any of them does.
func inParallel(t testing.TB, n int, step func(i int) error) {
	t.Helper()
	errs := make([]error, 64)
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			for i := w; i < n && errs[w] == nil; i += len(errs) {
				errs[w] = step(i)
			}
		})
	}
	workers.Wait()
	harness.WantErr(t, cmp.Or(errs...), nil)
}
