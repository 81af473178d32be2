package crowd

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	waiters = 500
	window  = 2 * time.Second // longer than a waiter's poll
)

// wantQuiet bounds the server's commands a second for each of n, over a window in
// which meanwhile runs. It first waits out their first tries, whose end shows only
// as quiet.
func wantQuiet(s *harness.Scene, n int, limit float64, meanwhile func()) {
	s.Helper()
	var each float64
	redistest.Poll(redistest.Patience, func() bool {
		start, before := time.Now(), tallyOf(s, s.Redis)
		meanwhile()
		added := tallyOf(s, s.Redis).since(before)
		s.Logf("commands in one window: %v", added)
		// Any client in use sends these, whatever it holds or awaits.
		delete(added, "info")
		delete(added, "ping")
		each = float64(added.total()) / time.Since(start).Seconds() / float64(n)
		return each <= limit
	})
	wantAtMost(s, "commands a second for each", each, limit)
}

func sleep() { time.Sleep(window) }

func TestFairWaitersAreQuiet(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 1)
	// Neither an eviction record nor a token may add to a poll.
	s.Redis.Must(t, "CONFIG", "SET", "maxmemory", "1gb")
	s.Redis.Must(t, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	first := s.Party().Take(lock.Fair())
	m := s.Party().Mutex(s.Key, lock.Fair(), lock.Fenced())
	startCallers(t, waiters, func(ctx context.Context, _ int) error { return m.Do(ctx, nothing) })
	redistest.Eventually(t, "every waiter to queue", func() bool { return len(s.Status(m).Queue) == waiters })

	wantQuiet(s, waiters, 1.1, sleep)
	harness.Equal(t, "waiters still queued", waiters, len(s.Status(m).Queue))
	s.Unlock(first)
	redistest.Eventually(t, "the queue to move", func() bool { return len(s.Status(m).Queue) < waiters-10 })
}

func TestAwaitedNamesAreQuiet(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 1)
	a, b := s.Party(), s.Party()
	name := func(i int) string { return s.Key + strconv.Itoa(i) }
	// No renewal falls within so long a lease.
	takeMany(t, waiters, func(i int) *lock.Mutex { return a.Mutex(name(i), lock.Lease(time.Hour)) })
	crowd := startCallers(t, waiters, func(ctx context.Context, i int) error { return b.Mutex(name(i)).Do(ctx, nothing) })
	redistest.Eventually(t, "every name to be awaited", func() bool { return len(s.Channels()) == waiters })

	wantQuiet(s, waiters, 0.3, sleep)
	// Quiet must not mean deaf: these locks vanish with no message.
	for _, key := range s.Keys() {
		s.Redis.Must(t, "DEL", key)
	}
	crowd.wait()
}

func TestARenewedPermitDoesNotStirEveryHolder(t *testing.T) {
	const clients = 100
	harness.Slow(t)
	s := harness.Alone(t, 1)
	var holds []*lock.Held
	for range clients {
		h := s.Take(s.PartyWith(lock.Config{Quarantine: -1}).Semaphore(s.Key, clients+1, lock.Lease(time.Hour))) // which dials at once
		h.Context()                                                                                              // as a holder that is to be told of a loss does
		holds = append(holds, h)
	}
	// One more stands in for the renewals of them all under default leases.
	const renewalsASecond = 10
	renewing := s.Take(s.Party().Semaphore(s.Key, clients+1, lock.FixedLease(time.Minute)))
	wantQuiet(s, clients, 2, func() {
		for range renewalsASecond * window / time.Second {
			s.Must(renewing.Extend(t.Context(), time.Minute))
			time.Sleep(time.Second / renewalsASecond)
		}
	})
	s.Unlock(holds...)
}
