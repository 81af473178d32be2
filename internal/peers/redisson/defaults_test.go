package redisson_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// prompt is well over the 5 s for which a dead Go waiter keeps its place, and
// well under the 20 s or more for which a Java waiter sleeps if nobody wakes it.
const prompt = 12 * time.Second

// TestDefaults leaves both libraries at their default lease of 30 s, so that a
// missed wakeup shows.
func TestDefaults(t *testing.T) {
	worlds := cases{}
	for _, w := range startWorlds(t, 0, redisson.V4) {
		all := cases{}
		w.longReaders(all)
		w.minHolds(all)
		w.fairOrders(all)
		w.deadFairWaiters(all)
		worlds[w.label] = all.run
	}
	worlds.run(t)
}

// minHolds has Java wait for a hold that ends within its minimum, which cuts
// the TTL that Java sleeps for.
func (w *world) minHolds(all cases) {
	const least = 3 * time.Second
	for _, c := range conflicts {
		all[fmt.Sprint("MinHold,", c.held, "-", c.wanted)] = func(t *testing.T) {
			name := nameFor(t)
			golang, java := w.inGo(t, c.held, name, lock.MinHold(least)), w.inJava(t, c.wanted, name)
			start := time.Now()
			must(t, golang.lock())
			entered := background(java.lock)
			w.awaitSleeper(t, name)
			must(t, golang.unlock())
			setUp := time.Since(start)
			must(t, redistest.Receive(t, "the Java waiter", entered))
			harness.WantWithin(t, "Java's wait", time.Since(start), least-10*time.Millisecond, setUp+prompt)
			must(t, java.unlock())
		}
	}
}
