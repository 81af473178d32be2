package network

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// fewConnections is the most that one client may open, however many callers it has.
const fewConnections = 16

// The key would outlast the test's patience, and so would a tracked waiter's poll.
func TestKeyTrackingWakesAWaiter(t *testing.T) {
	t.Parallel()
	for how, step := range map[string]struct{ before, then []string }{
		"deleted":            {[]string{"PEXPIRE", name, "30000"}, []string{"DEL", name}},
		"expired early":      {[]string{"PEXPIRE", name, "30000"}, []string{"PEXPIRE", name, "1"}},
		"deleted, of no TTL": {[]string{"PERSIST", name}, []string{"DEL", name}},
	} {
		t.Run(how, func(t *testing.T) {
			s := harness.Pair(t, lock.Config{})
			s.Redis.Must(s, "HSET", name, "someone:1", "1")
			s.Redis.Must(s, step.before...)
			probed := s.A.Net.On(proxy.ReplyTo(proxy.Word("PTTL")), proxy.Pass)
			w := s.A.Wait()
			s.Await(probed)

			s.Redis.Must(s, step.then...)
			w.Held(s)
		})
	}
}

func TestDarkSubscriberConnectionIsReplaced(t *testing.T) {
	harness.Slow(t)
	s := harness.Pair(t, impatient)
	names := []string{"x", "y", "z"}
	var holds []*lock.Held
	var waiters []*harness.Waiter
	for _, name := range names {
		holds = append(holds, s.Take(s.B.Mutex(name)))
		waiters = append(waiters, s.Start(s.A.Mutex(name)))
		harness.AwaitWaiter(s, s.Redis, name)
	}
	conns := s.A.Net.Conns()
	conns[slices.IndexFunc(conns, func(c *proxy.Conn) bool {
		return c.Sent(proxy.Word("SUBSCRIBE")) && c.Sent(harness.Channel("x"))
	})].Blackhole()

	// The server still counts the dark connection.
	for i, name := range names {
		redistest.Eventually(s, "a second subscription", func() bool {
			return s.Redis.Must(s, "PUBSUB", "NUMSUB", harness.Channel(name)).At(1).Int == 2
		})
		s.Unlock(holds[i])
		waiters[i].Held(s)
	}
}

func TestThousandsOfWaitersShareAFewConnections(t *testing.T) {
	s := harness.SerialPair(t, lock.Config{})
	n := 5000
	if testing.Short() {
		n = 500
	}
	doomed, cancel := context.WithCancel(s.Context())
	defer cancel()
	holds, waiters := make([]*lock.Held, n), make([]*harness.Waiter, n)
	harness.InParallel(s, n, func(i int) (err error) {
		holds[i], err = s.B.Mutex(strconv.Itoa(i), lock.FixedLease(time.Hour)).TryLock(s.Context())
		return err
	})
	for i := range n {
		waiters[i] = harness.Wait([]context.Context{doomed, s.Context()}[i%2], s.A.Mutex(strconv.Itoa(i)))
	}
	redistest.Eventually(s, "every waiter to subscribe", func() bool {
		return len(s.Redis.Strings(s, "PUBSUB", "CHANNELS", "redisson_lock*}")) == n
	})

	cancel()
	for i := 0; i < n; i += 2 {
		harness.WantErr(s, waiters[i].Err(s), context.Canceled)
	}
	harness.InParallel(s, n, func(i int) error { return holds[i].Unlock() })
	for i := 1; i < n; i += 2 {
		holds[i/2] = waiters[i].Held(s)
	}
	harness.InParallel(s, n/2, func(i int) error { return holds[i].Unlock() })

	harness.AwaitNoChannels(s, s.Redis)
	redistest.Eventually(s, "every key to go", func() bool { return s.Redis.Must(s, "DBSIZE").Int == 0 })
	if opened := s.A.Net.Accepted(); opened > fewConnections {
		s.Errorf("the waiters opened %d connections", opened)
	}
}
