package crowd

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestMain(m *testing.M) { harness.Main(m) }

// tally is how often a server has run each command, in scripts too.
type tally map[string]int

func tallyOf(t testing.TB, redis redistest.Endpoint) tally {
	t.Helper()
	stats, err := redis.Info("commandstats")
	harness.Must(t, err)
	calls := tally{}
	for field, line := range stats {
		var n int
		_, err := fmt.Sscanf(line, "calls=%d", &n)
		harness.Must(t, err)
		calls[strings.TrimPrefix(field, "cmdstat_")] = n
	}
	return calls
}

func (now tally) since(before tally) tally {
	added := tally{}
	for command, n := range now {
		if n > before[command] {
			added[command] = n - before[command]
		}
	}
	return added
}

func (now tally) scripts() int { return now["eval"] + now["evalsha"] }

func (now tally) total() (total int) {
	for _, n := range now {
		total += n
	}
	return total
}

// wantAtMost logs the figure either way, so that -v shows how much room is left.
func wantAtMost[N int | float64](t testing.TB, what string, got, limit N) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %.1f, want at most %v", what, float64(got), limit)
	}
	t.Logf("%s: %.1f", what, float64(got))
}

// callers are goroutines that run in the background of a test, and no longer.
type callers struct {
	t    testing.TB
	done chan struct{}
}

func startCallers(t testing.TB, n int, call func(ctx context.Context, i int) error) callers {
	c, ctx := callers{t, make(chan struct{})}, t.Context()
	var group sync.WaitGroup
	var report sync.Once
	for i := range n {
		group.Go(func() {
			if err := call(ctx, i); err != nil && ctx.Err() == nil {
				report.Do(func() { t.Errorf("caller %d: %v", i, err) })
			}
		})
	}
	go func() {
		group.Wait()
		close(c.done)
	}()
	t.Cleanup(func() { <-c.done })
	return c
}

func (c callers) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c callers) wait() {
	c.t.Helper()
	redistest.Receive(c.t, "every caller to finish", c.done)
}

func nothing(context.Context) error { return nil }

// takeMany takes n holds, of the locks that m returns.
func takeMany(t *testing.T, n int, m func(i int) *lock.Mutex) []*lock.Held {
	t.Helper()
	holds := make([]*lock.Held, n)
	harness.InParallel(t, n, func(i int) (err error) {
		holds[i], err = m(i).Lock(t.Context())
		return err
	})
	return holds
}

func awaitWaiters(t testing.TB, c *lock.Client, n int) {
	t.Helper()
	redistest.Eventually(t, "every caller to wait", func() bool { return c.Stats().Waiters >= n })
}

// awaitSubscriber waits until a client has been refused the scene's lock.
func awaitSubscriber(s *harness.Scene) {
	s.Helper()
	redistest.Eventually(s, "a waiter to subscribe", func() bool { return len(s.Channels()) > 0 })
}
