package locktest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/faketime"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/lock/locktest"
	"github.com/holdfast/holdfast/watchdog"
)

func TestMain(m *testing.M) { harness.Main(m) }

// everyKind has long leases, so that no renewal reveals a loss.
func everyKind(t *testing.T, test func(*testing.T, *locktest.Client, *lock.Mutex)) {
	t.Parallel()
	for label, kind := range map[string]func(*lock.Client) *lock.Mutex{
		"mutex":     func(c *lock.Client) *lock.Mutex { return c.Mutex("x") },
		"fixed":     func(c *lock.Client) *lock.Mutex { return c.Mutex("x", lock.FixedLease(time.Hour)) },
		"fair":      func(c *lock.Client) *lock.Mutex { return c.Mutex("x", lock.Fair()) },
		"reader":    func(c *lock.Client) *lock.Mutex { return c.RWMutex("x").Reader() },
		"writer":    func(c *lock.Client) *lock.Mutex { return c.RWMutex("x").Writer() },
		"semaphore": func(c *lock.Client) *lock.Mutex { return c.Semaphore("x", 3) },
		"all":       func(c *lock.Client) *lock.Mutex { return lock.All(c.Mutex("w"), c.Mutex("x")) },
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			c := locktest.NewWith(t, lock.Config{Prefix: "app:", Defaults: []lock.Option{lock.Lease(time.Hour)}})
			test(t, c, kind(c.Client))
		})
	}
}

func TestBusy(t *testing.T) {
	everyKind(t, func(t *testing.T, c *locktest.Client, m *lock.Mutex) {
		free := c.Busy("x")
		harness.WantBusy(t, m)
		waiter := harness.Wait(t.Context(), m)
		free()
		harness.Release(t, waiter.Held(t))
	})
}

func TestLose(t *testing.T) {
	everyKind(t, func(t *testing.T, c *locktest.Client, m *lock.Mutex) {
		bystander := harness.Take(t.Context(), t, c.Mutex("y"))
		for range 2 { // the second time, the client is listening for changes already
			h := harness.Take(t.Context(), t, m)
			c.Lose("x")
			harness.WantErr(t, h.Err(), lock.ErrLost, watchdog.Deleted)
			harness.WantErr(t, context.Cause(h.Context()), lock.ErrLost)
			harness.WantErr(t, h.Unlock(), lock.ErrLost)
		}
		harness.Release(t, bystander)
	})
}

func TestLoseTellsEveryHolder(t *testing.T) {
	t.Parallel()
	c := locktest.New(t)
	var holds []*lock.Held
	for range 10 {
		holds = append(holds, harness.Take(t.Context(), t, c.RWMutex("x").Reader()))
	}
	c.Lose("x")
	for _, h := range holds {
		harness.WantErr(t, h.Err(), lock.ErrLost)
	}
}

func TestOutage(t *testing.T) {
	everyKind(t, func(t *testing.T, c *locktest.Client, m *lock.Mutex) {
		lasting := harness.Take(t.Context(), t, c.Mutex("y"))
		end := c.Outage()
		_, err := m.Lock(t.Context())
		harness.WantErr(t, err, lock.ErrUnavailable)
		harness.WantErr(t, c.Ping(t.Context()), lock.ErrUnavailable)
		end()
		end()
		harness.Release(t, harness.Wait(t.Context(), m).Held(t))
		harness.Release(t, lasting)
	})
}

func TestKeysExpireDuringAnOutage(t *testing.T) {
	t.Parallel()
	c := locktest.New(t)
	h := harness.Take(t.Context(), t, c.Mutex("x", lock.Lease(harness.Lease)))
	c.Outage()
	next := harness.Wait(t.Context(), harness.Dial(t, c.URL()).Mutex("x")).Held(t)
	harness.WantErr(t, h.Err(), lock.ErrLost, watchdog.Unreachable)
	harness.Release(t, next)
}

func TestRevocationNeedsNoRenewal(t *testing.T) {
	everyKind(t, func(t *testing.T, _ *locktest.Client, m *lock.Mutex) {
		revoked := make(chan error, 1)
		err := m.Do(t.Context(), func(ctx context.Context) error {
			go func() {
				_, err := m.Revoke(t.Context())
				revoked <- err
			}()
			select {
			case <-ctx.Done():
			case <-time.After(2 * harness.Slack):
			}
			return nil
		})
		harness.WantErr(t, err, lock.ErrRevoked)
		harness.Must(t, <-revoked)
	})
}

// recorder keeps the failures that a test would have had.
type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestMistakesFailTheTest(t *testing.T) {
	t.Parallel()
	r := &recorder{TB: t}
	c := locktest.New(r)
	c.Lose("typo")
	c.Busy("x")
	c.Busy("x")()
	harness.Equal(t, "failures", []string{
		`locktest: Lose: nobody holds "typo"`,
		`locktest: Busy: holdfast: "x": lock is busy`,
	}, r.failures)
}

func TestOnFakeTime(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		c := locktest.New(t)
		m := c.Mutex("x")
		free := c.Busy("x")
		time.AfterFunc(10*time.Minute, free)
		start := time.Now()
		h, err := m.Lock(t.Context())
		harness.Must(t, err)
		harness.WantWithin(t, "the wait", time.Since(start), 10*time.Minute, 10*time.Minute+time.Second)

		time.Sleep(10 * time.Minute)
		harness.Must(t, h.Err())
		c.Lose("x")
		harness.WantErr(t, h.Unlock(), lock.ErrLost, watchdog.Deleted)

		h = harness.Take(t.Context(), t, m)
		end := c.Outage()
		time.Sleep(time.Minute)
		harness.WantErr(t, h.Err(), lock.ErrLost, watchdog.Unreachable)
		end()
		harness.Release(t, harness.Take(t.Context(), t, m))
	})
}

func TestURLOnFakeTimeFailsTheTest(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		r := &recorder{TB: t}
		locktest.New(r).URL()
		harness.Equal(t, "failures", []string{"locktest: URL needs a socket, which does not work under testing/synctest"}, r.failures)
	})
}
