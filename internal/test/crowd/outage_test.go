package crowd

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// It counts the process's goroutines, so it runs alone.
func TestUnlocksInAnOutageCostNoGoroutineAndNoWaitEach(t *testing.T) {
	harness.Slow(t)
	const locks = 5000
	for name, fault := range map[string]func(*harness.Party){
		"refused": (*harness.Party).Die,
		"hung":    func(p *harness.Party) { p.Net.Blackhole() },
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.SerialPair(t, lock.Config{Timeout: time.Second})
			holds := takeMany(t, locks, func(i int) *lock.Mutex { return s.A.Mutex(s.Key+strconv.Itoa(i), lock.Lease(time.Hour)) })
			idle := runtime.NumGoroutine()
			fault(s.A)

			// One after another: at even 5 ms each, they would outlast the test's patience.
			most := 0
			startCallers(t, 1, func(ctx context.Context, _ int) error {
				for i := 0; i < locks && ctx.Err() == nil; i++ {
					if holds[i].Unlock() == nil {
						return errors.New("Unlock reported a release that Redis never saw")
					}
					most = max(most, runtime.NumGoroutine())
				}
				return nil
			}).wait()
			wantAtMost(t, "goroutines added", most-idle, locks/10)
			harness.Equal(t, "keys in the outage", locks, len(s.Keys()))

			s.A.Heal()
			redistest.Eventually(t, "every release to land", func() bool { return s.Redis.Must(t, "DBSIZE").Int == 0 })
		})
	}
}
