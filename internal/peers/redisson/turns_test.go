package redisson_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// loopInGo has one caller for each mutex take it over and over until the test ends, and
// counts the grants. Their holds differ a little, so that readers overlap.
func loopInGo(t *testing.T, hold time.Duration, mutexes ...*lock.Mutex) *atomic.Int64 {
	grants, ctx := new(atomic.Int64), t.Context()
	var callers sync.WaitGroup
	t.Cleanup(callers.Wait)
	for i, m := range mutexes {
		callers.Go(func() {
			for ctx.Err() == nil {
				err := m.Do(ctx, func(context.Context) error {
					grants.Add(1)
					time.Sleep(hold + hold*time.Duration(i)/16)
					return nil
				})
				if err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	redistest.Eventually(t, "Go's callers to loop", func() bool { return grants.Load() > int64(len(mutexes)) })
	return grants
}

// loopInJava has some threads do the same for d, and returns their grants.
func (w *world) loopInJava(t *testing.T, k kind, threads int, hold, d time.Duration) int64 {
	var grants atomic.Int64
	harness.InParallel(t, threads, func(i int) error {
		answer, err := w.inJava(t, k, nameFor(t)).call("loop", fmt.Sprint(hold.Milliseconds()+int64(i)), fmt.Sprint(d.Milliseconds()))
		n, _ := strconv.ParseInt(answer, 10, 64)
		grants.Add(n)
		return err
	})
	return grants.Load()
}

// Java takes no part in the wait list, and leaves no mark when it waits for readers.
func (w *world) testTurns(t *testing.T) {
	if w.version != redisson.V4 {
		t.Skip("these keep the machine busy, so they run with one release")
	}
	const hold = 10 * time.Millisecond
	for _, k := range []kind{plain, write} {
		t.Run(fmt.Sprint("half a fleet,", k), func(t *testing.T) {
			const each = 4
			var mutexes []*lock.Mutex
			for range each {
				mutexes = append(mutexes, k.mutex(w.dial(t), nameFor(t)))
			}
			grants := loopInGo(t, hold, mutexes...)
			before := grants.Load()
			java := w.loopInJava(t, k, each, hold, 2*time.Second)
			golang := grants.Load() - before
			if t.Logf("Go had %d grants, and Java %d", golang, java); min(golang, java)*10 < golang+java {
				t.Error("want at least a tenth for each")
			}
		})
	}
	t.Run("tryLock beside a busy client", func(t *testing.T) {
		m := w.dial(t).Mutex(nameFor(t))
		loopInGo(t, 0, m, m, m, m)
		w.wantTimedTries(t, plain, 20, 19)
	})
	t.Run("a Java writer among overlapping Go readers", func(t *testing.T) {
		a, b := read.mutex(w.dial(t), nameFor(t)), read.mutex(w.dial(t), nameFor(t))
		loopInGo(t, 5*hold, a, a, a, b, b, b)
		w.wantTimedTries(t, write, 4, 4)
	})
	t.Run("Go readers beside overlapping Java readers and a Go writer", func(t *testing.T) {
		const window = 2 * time.Second
		long := w.inJava(t, read, nameFor(t)) // so that Java's readers are sure to overlap
		must(t, long.lock())
		grants := loopInGo(t, hold, read.mutex(w.dial(t), nameFor(t)))
		writer := background(w.inGo(t, write, nameFor(t)).lock)
		w.awaitSleeper(t, nameFor(t))
		before := grants.Load()
		java := w.loopInJava(t, read, 1, hold, window)
		golang := grants.Load() - before
		if t.Logf("Go's reader had %d grants, and Java's %d", golang, java); 3*golang < java {
			t.Error("want at least a third as many")
		}
		must(t, long.unlock())
		must(t, redistest.Receive(t, "the writer", writer))
	})
}

// wantTimedTries has Java call tryLock(2s) n times.
func (w *world) wantTimedTries(t *testing.T, k kind, n, least int) {
	java, granted := timed{w.inJava(t, k, nameFor(t)), 2 * time.Second}, 0
	began := time.Now()
	for range n {
		if java.lock() == nil {
			granted++
			must(t, java.unlock())
		}
	}
	if t.Logf("%d of %d succeeded, in %v", granted, n, time.Since(began)); granted < least {
		t.Errorf("want at least %d", least)
	}
}

// Java sleeps for the TTL that it has read, unless it is told to read it again.
func (w *world) testShortenedLease(t *testing.T) {
	for _, k := range []kind{plain, fair} {
		parallel(t, string(k), func(t *testing.T) {
			name := nameFor(t)
			ticket, err := harness.Take(t.Context(), t, k.mutex(w.dial(t), name, lock.Lease(time.Hour))).Detach(t.Context())
			must(t, err)
			java := w.inJava(t, k, name)
			entered := background(java.lock)
			w.awaitSleeper(t, name)

			client, kill := w.dialMortal(t)
			_, err = k.mutex(client, name, lock.Lease(2*time.Second)).Resume(t.Context(), ticket)
			must(t, err)
			kill()
			must(t, redistest.Receive(t, "Java to take the lock", entered))
			must(t, java.unlock())
		})
	}
}
