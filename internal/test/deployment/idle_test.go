package deployment

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// awaitOneASecond waits for a spell of four seconds in which count grows by at
// most one a second, and one more for where the spell happens to begin.
func awaitOneASecond(t *testing.T, what string, count func() int) {
	t.Helper()
	const seconds = 4
	var history []int
	for range redistest.Patience / time.Second {
		history = append(history, count())
		if last := len(history) - 1; last >= seconds && history[last]-history[last-seconds] <= seconds+1 {
			return
		}
		time.Sleep(time.Second)
	}
	t.Errorf("%s never fell to one a second; in all, second by second: %v", what, history)
}

// idleClient has held and awaited a lock, so it has every kind of connection.
func idleClient(t *testing.T, network *harness.Network, url string, primary *redistest.Server) *lock.Client {
	t.Helper()
	c, other := harness.DialWith(t, lock.Config{Dialer: network.Dial}, url), harness.Dial(t, url)
	h := harness.Take(t.Context(), t, other.Mutex("a"))
	waiter := harness.Wait(t.Context(), c.Mutex("a"))
	harness.AwaitWaiter(t, primary.Endpoint, "a")
	harness.Release(t, h)
	harness.Release(t, waiter.Held(t))
	harness.Must(t, other.Close())
	return c
}

func TestIdleClientIsQuietAndBacksOffInAnOutage(t *testing.T) {
	onEachDeployment(t, func(t *testing.T, url string, primary, _ *redistest.Server) {
		healthy, broken := harness.NewNetwork(t), harness.NewNetwork(t)
		quiet, cutOff := idleClient(t, healthy, url, primary), idleClient(t, broken, url, primary)
		broken.Refuse()

		awaitOneASecond(t, "commands", func() int { return healthy.Commands("") })
		awaitOneASecond(t, "dials", broken.Dials)
		broken.Reset()
		harness.Release(t, harness.Take(t.Context(), t, quiet.Mutex("a")))
		harness.Release(t, harness.Take(t.Context(), t, cutOff.Mutex("a")))
	})
}
