package crowd

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// loop has callers take m over and over, and counts their holds.
func loop(t testing.TB, n int, m *lock.Mutex) (holds *atomic.Int64) {
	holds = new(atomic.Int64)
	startCallers(t, n, func(ctx context.Context, i int) error {
		for {
			err := m.Do(ctx, func(context.Context) error {
				holds.Add(1)
				time.Sleep(time.Duration(10+i) * time.Millisecond) // unequal, so that readers overlap
				return nil
			})
			if err != nil {
				return err
			}
		}
	})
	return holds
}

// inOneClientAndTwo runs a test with the writers and readers together, and apart.
func inOneClientAndTwo(t *testing.T, test func(s *harness.Scene, writers, readers *harness.Party)) {
	t.Parallel()
	t.Run("one client", func(t *testing.T) {
		s := harness.Alone(t, 1)
		p := s.Proxied()
		test(s, p, p)
	})
	t.Run("two clients", func(t *testing.T) {
		s := harness.Alone(t, 1)
		test(s, s.Party(), s.Proxied())
	})
}

func TestLoopingWritersLetReadersIn(t *testing.T) {
	t.Parallel()
	for _, loopers := range []int{1, 4} {
		t.Run(fmt.Sprint("writers=", loopers), func(t *testing.T) {
			inOneClientAndTwo(t, func(s *harness.Scene, writers, readers *harness.Party) {
				first := s.Take(s.Party().RWMutex(s.Key).Writer())
				writes := loop(s, loopers, writers.RWMutex(s.Key).Writer())
				awaitWaiters(s, writers.Client, loopers)
				awaitSubscriber(s)

				waiting := readers.Stats().Waiters
				refusal := readers.Net.On(proxy.ReplyTo(":rwlock_timeout:"), proxy.Pass)
				passed := make([]int, entrants) // by how many writes
				crowd := startCallers(s, entrants, func(ctx context.Context, i int) error {
					return readers.RWMutex(s.Key).Reader().Do(ctx, func(context.Context) error {
						passed[i] = int(writes.Load())
						return nil
					})
				})
				awaitWaiters(s, readers.Client, waiting+entrants)
				s.Await(refusal)
				s.Unlock(first)
				crowd.wait()
				// A loaded machine makes readers late for their turn, so the exact count is
				// the simulation's. Here it is only well under a write for each reader.
				wantAtMost(s, "writes before the last reader", slices.Max(passed), entrants/2)
			})
		})
	}
}

func TestLoopingReadersLetAWriterIn(t *testing.T) {
	const loopers = 20
	inOneClientAndTwo(t, func(s *harness.Scene, writers, readers *harness.Party) {
		first := s.Take(readers.RWMutex(s.Key).Reader())
		reads := loop(s, loopers, readers.RWMutex(s.Key).Reader())
		redistest.Eventually(s, "the readers to loop", func() bool { return reads.Load() > 2*loopers })
		writer := s.Start(writers.RWMutex(s.Key).Writer())
		awaitSubscriber(s)

		before := reads.Load()
		s.Unlock(first)
		write := writer.Held(s)
		after := reads.Load()
		wantAtMost(s, "reads before the writer", int(after-before), 2*loopers) // those under way
		s.Unlock(write)
		redistest.Eventually(s, "the readers' next turn", func() bool { return reads.Load() >= after+loopers })
	})
}

func TestDeadReadersAreGoneWithTheirLeaseHoweverMany(t *testing.T) {
	harness.Slow(t)
	const dead = 1000
	s := harness.Alone(t, 1)
	doomed, live := s.Proxied(), s.Party()
	// So long a lease keeps the Hash, and whatever is left in it, past the test.
	reader := live.RWMutex(s.Key, lock.Lease(time.Hour)).Reader()
	last := s.Take(reader)
	takeMany(t, dead, func(int) *lock.Mutex { return doomed.RWMutex(s.Key, lock.Lease(2*harness.Lease)).Reader() })
	doomed.Die()
	if fields := len(s.Redis.Hash(s, s.Key)); fields < dead/2 {
		t.Fatalf("only %d readers died inside", fields)
	}

	redistest.Eventually(t, "the dead readers' leases to end", func() bool {
		s.Unlock(s.Take(reader)) // other reads go on
		return len(s.Redis.Strings(t, "KEYS", "*:rwlock_timeout:*")) == 1
	})
	writer := s.Wait(s.Party().RWMutex(s.Key).Writer())
	s.Unlock(s.HandOver(last, writer))
	s.WantNothingLeft()
}
