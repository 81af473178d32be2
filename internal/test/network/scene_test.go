// Package network tests the mutex on one real server while the network, the
// server or the caller misbehaves. Each scenario has broken some other lock.
package network

import (
	"context"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	name  = "app:x"
	lease = 1500 * time.Millisecond // for tests that outlive one
	slack = 5 * time.Second         // lateness that a loaded machine explains
)

// Operations of the lock's script, as the proxy sees them.
var (
	acquire = proxy.Word("acquire")
	fenced  = proxy.Word("fenced")
	renew   = proxy.Word("renew")
	count   = proxy.Word("count")
	release = proxy.Word("release")
)

// impatient is for tests that wait for a command to time out.
var impatient = lock.Config{Timeout: time.Second}

func TestMain(m *testing.M) {
	if url := os.Getenv(holderURL); url != "" {
		holdAndReport(url)
		return
	}
	harness.Main(m)
}

// scene is a real server with two clients: a reaches it through net, b directly.
type scene struct {
	*testing.T
	ctx   context.Context
	redis *redistest.Server
	net   *proxy.Proxy
	a, b  *lock.Client
}

// newScene runs the test in parallel with others. The config is a's.
func newScene(t *testing.T, config lock.Config) *scene {
	t.Helper()
	t.Parallel()
	return newSerialScene(t, config)
}

// newSerialScene is for tests that measure the whole process or keep it busy.
func newSerialScene(t *testing.T, config lock.Config) *scene {
	t.Helper()
	redis := redistest.Start(t)
	net := proxy.Start(t, redis.Addr)
	s := &scene{t, t.Context(), redis, net, harness.DialWith(t, config, net.URL()), harness.Dial(t, redis.URL())}
	// With the script cached, a request that is held back runs when it arrives.
	harness.Release(t, s.take(s.b))
	return s
}

// take locks the name for a new owner.
func (s *scene) take(c *lock.Client, opts ...lock.Option) *lock.Held {
	s.Helper()
	return harness.Take(s.ctx, s, c.Mutex(name, opts...))
}

// wait returns once c has been told that the name is busy, and has subscribed.
func (s *scene) wait(c *lock.Client, opts ...lock.Option) *harness.Waiter {
	s.Helper()
	w := harness.Wait(s.ctx, c.Mutex(name, opts...))
	harness.AwaitWaiter(s, s.redis.Endpoint, name)
	return w
}

func (s *scene) heal() {
	s.Helper()
	harness.WantErr(s, s.net.Heal(), nil)
}

// await waits for a rule to strike, without which a test would prove nothing.
func (s *scene) await(rule *proxy.Rule) {
	s.Helper()
	redistest.Eventually(s, "the fault to strike", rule.Fired)
}

// watch counts a's requests that contain text.
func (s *scene) watch(text string) *proxy.Rule { return s.net.On(proxy.Request(text), proxy.Pass) }

// wantCount checks that h's owner is the only holder, n times over.
func (s *scene) wantCount(h *lock.Held, n int) {
	s.Helper()
	if diff := cmp.Diff(map[string]string{h.ID(): strconv.Itoa(n)}, s.redis.Hash(s, name)); diff != "" {
		s.Fatalf("the lock's Hash (-want +got):\n%s", diff)
	}
}

func (s *scene) wantFree() {
	s.Helper()
	if s.redis.Exists(s, name) {
		s.Fatalf("the lock is still there: %v", s.redis.Hash(s, name))
	}
}

// awaitRenewal waits for c's next confirmed renewal.
func awaitRenewal(t testing.TB, c *lock.Client) {
	t.Helper()
	before := c.Stats().Renewed
	redistest.Eventually(t, "a renewal", func() bool { return c.Stats().Renewed > before })
}

// wantWorking has one client hold the name through a renewal and a re-entry,
// and then hand it to the other.
func wantWorking(t *testing.T, holder, waiter *lock.Client) {
	t.Helper()
	m, owner := holder.Mutex(name, lock.Lease(lease)), lock.WithOwner(t.Context())
	h := harness.Take(owner, t, m)
	harness.Release(t, harness.Take(owner, t, m))
	w := harness.Wait(t.Context(), waiter.Mutex(name))

	awaitRenewal(t, holder)
	unlocked := time.Now()
	harness.Release(t, h)
	harness.WantWithin(t, "the hand-over", w.GrantedAt(t).Sub(unlocked), 0, slack)
	harness.Release(t, w.Held(t))
}
