package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only ages what sync.Pool keeps
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

const cycleLease = 5 * time.Second

// cycle takes and gives up a name of its own, in one of five ways.
func cycle(s *harness.Scene, i int) error {
	name := "cycle:" + strconv.Itoa(i)
	m, owner := s.A.Mutex(name, lock.Lease(cycleLease)), lock.WithOwner(s.Context())
	nothing := func(context.Context) error { return nil }
	var err, allowed error
	switch i % 5 {
	case 0:
		err = m.Do(s.Context(), nothing)
	case 1: // nested
		err = m.Do(owner, func(ctx context.Context) error { return m.Do(ctx, nothing) })
	case 2: // cancelled at some point of the acquire
		ctx, cancel := context.WithTimeout(s.Context(), time.Duration(i%2000)*time.Microsecond)
		defer cancel()
		err, allowed = m.Do(ctx, nothing), context.DeadlineExceeded
	case 3: // tired of waiting
		err, allowed = s.B.Mutex(name).Do(s.Context(), func(context.Context) error {
			return s.A.Mutex(name, lock.MaxWait(5*time.Millisecond)).Do(s.Context(), nothing)
		}), lock.ErrBusy
	case 4: // lost
		err, allowed = m.Do(s.Context(), func(context.Context) error {
			_, err := m.ForceUnlock(s.Context())
			return err
		}), lock.ErrLost
	}
	if err != nil && !errors.Is(err, allowed) {
		return fmt.Errorf("cycle %d: %w", i, err)
	}
	return nil
}

func TestThousandsOfCyclesLeaveNothingBehind(t *testing.T) {
	harness.Slow(t)
	s := harness.SerialPair(t, lock.Config{Logger: slog.New(slog.DiscardHandler)})
	const cycles = 10000
	run := func(first, n int) {
		harness.InParallel(s, n, func(i int) error { return cycle(s, first+i) })
		redistest.Eventually(s, "every key to go", func() bool { return s.Redis.Must(s, "DBSIZE").Int == 0 })
		harness.AwaitNoChannels(s, s.Redis)
	}
	run(cycles, 500) // opens connections and grows buffers
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	run(0, cycles)

	// A connection more costs goroutines and buffers, here and in the proxy, but
	// nothing may stay for each cycle.
	redistest.Eventually(s, "the goroutines to end", func() bool { return runtime.NumGoroutine() < goroutines+50 })
	// A client remembers for a second that a name was contended.
	if !redistest.Poll(harness.Slack, func() bool { return liveHeap()-heap <= 1<<20 }) {
		s.Errorf("the heap grew by %d bytes", liveHeap()-heap)
	}
	if open := len(s.A.Net.Conns()); open > fewConnections {
		s.Errorf("%d connections are open", open)
	}
	stats := s.A.Stats()
	for state, n := range stats.Leases {
		if n > 0 {
			s.Errorf("%d leases are still %v", n, state)
		}
	}
	scripts := s.A.Count("EVAL")
	if redistest.Poll(cycleLease/3, scripts.Fired) || stats.Waiters > 0 {
		s.Errorf("an idle client has sent %d scripts and has %d waiters", scripts.Hits(), stats.Waiters)
	}
}

// BenchmarkHold100000Locks has one client hold them through three renewals. It
// fails if any is lost, or if goroutines grow with the number of locks.
func BenchmarkHold100000Locks(b *testing.B) {
	const locks, lease = 100000, 15 * time.Second
	redis := redistest.Start(b)
	for b.Loop() {
		c := harness.Dial(b, redis.URL())
		holds := make([]*lock.Held, locks)
		goroutines, heap := runtime.NumGoroutine(), liveHeap()
		harness.InParallel(b, locks, func(i int) (err error) {
			holds[i], err = c.Mutex("hold:"+strconv.Itoa(i), lock.Lease(lease)).TryLock(b.Context())
			return err
		})

		peak := 0
		for end := time.Now().Add(lease + lease/6); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			peak = max(peak, runtime.NumGoroutine()-goroutines)
		}
		b.ReportMetric(float64(liveHeap()-heap)/locks, "B/lock")
		b.ReportMetric(float64(peak), "goroutines")
		renewed := c.Stats().Renewed
		b.ReportMetric(float64(renewed)/locks, "renewals/lock")

		harness.WantHeldFor(b, 0, holds...)
		if keys := redis.Must(b, "DBSIZE").Int; keys != locks || renewed < 3*locks || peak > locks/100 {
			b.Fatalf("%d keys after %d renewals, with up to %d more goroutines", keys, renewed, peak)
		}
		harness.InParallel(b, locks, func(i int) error { return holds[i].Unlock() })
	}
}
