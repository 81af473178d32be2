package deployment

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestNothingIsLostWhenThePasswordRotates(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "user app on >token0 ~* &* +@all")
	var generation atomic.Int64
	config := lock.Config{Credentials: func(context.Context) (string, string, error) {
		return "app", fmt.Sprint("token", generation.Load()), nil
	}}
	url := "redis://" + s.Addr
	h := harness.Take(t.Context(), t, harness.DialWith(t, config, url).Mutex("a", lock.Fenced(), lock.Lease(2*lease)))
	waiter := harness.Wait(t.Context(), harness.DialWith(t, config, url).Mutex("a", lock.Fenced()))
	harness.AwaitWaiter(t, s.Endpoint, "a")

	for next := range int64(2) {
		// The server drops the old token, and its connections, before the clients have the new one.
		s.Must(t, "ACL", "LOG", "RESET")
		s.Must(t, "ACL", "SETUSER", "app", "resetpass", fmt.Sprint(">token", next+1))
		s.Must(t, "CLIENT", "KILL", "USER", "app")
		redistest.Eventually(t, "a refused login", func() bool { return len(s.Must(t, "ACL", "LOG").Elems) > 0 })
		generation.Add(1)
		harness.AwaitRenewal(t, h, 2*lease)
	}
	wantHandover(t, s, h, waiter)
}
