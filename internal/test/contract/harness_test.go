package contract

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	// lease is for holds that a test outlives. The others keep the default,
	// which is longer than any wait here, so expiry cannot hide a failed release.
	lease = 1500 * time.Millisecond
	// waiterTimeout is how long a dead waiter stays in the way.
	waiterTimeout = 5 * time.Second
	// slack allows for a poll and a loaded machine.
	slack = 2500 * time.Millisecond
)

func TestMain(m *testing.M) { harness.Main(m) }

// site is where locks are kept.
type site struct {
	urls      []string             // independent deployments; only sets use more than the first
	primaries []redistest.Endpoint // of them all
}

func servers(t *testing.T, n int) (s site) {
	t.Helper()
	for range n {
		s.add(redistest.Start(t).Endpoint)
	}
	return s
}

func (s *site) add(e redistest.Endpoint) {
	s.urls = append(s.urls, e.URL())
	s.primaries = append(s.primaries, e)
}

// scene is one test, with a lock name that is part of no other on its site.
type scene struct {
	*testing.T
	site
	name  string
	polls bool // its waiters never subscribe
}

var scenes atomic.Int64

func (s site) scene(t *testing.T) *scene {
	return &scene{T: t, site: s, name: fmt.Sprintf("<%d>", scenes.Add(1))}
}

// run runs a parallel subtest in a scene of its own.
func (s site) run(t *testing.T, label string, test func(*scene)) {
	t.Run(label, func(t *testing.T) {
		t.Parallel()
		test(s.scene(t))
	})
}

// alone starts a parallel test on n servers of its own.
func alone(t *testing.T, n int) *scene {
	t.Parallel()
	return servers(t, n).scene(t)
}

// redis returns the first server.
func (s *scene) redis() redistest.Endpoint { return s.primaries[0] }

// party stands for one process. It has a client for each deployment.
type party struct {
	*lock.Client // the first of clients
	clients      []*lock.Client
	proxies      []*proxy.Proxy
}

func (s *scene) party() *party {
	s.Helper()
	return s.dial(s.urls)
}

// proxied returns a party that reaches each server through a proxy of its own.
func (s *scene) proxied() *party {
	s.Helper()
	var urls []string
	var proxies []*proxy.Proxy
	for _, server := range s.primaries {
		p := proxy.Start(s, server.Addr)
		urls, proxies = append(urls, p.URL()), append(proxies, p)
	}
	p := s.dial(urls)
	p.proxies = proxies
	return p
}

func (s *scene) dial(urls []string) *party {
	s.Helper()
	p := new(party)
	for _, url := range urls {
		p.clients = append(p.clients, harness.Dial(s, url))
	}
	p.Client = p.clients[0]
	return p
}

// die is, to the servers, the same as being killed: every connection closes and
// nothing more is heard.
func (p *party) die() {
	for _, link := range p.proxies {
		link.Refuse()
	}
}

// once sets a fault on each proxy. The result reports whether it struck on the
// way to the first server, which every kind uses.
func (p *party) once(match proxy.Match, action proxy.Action) (fired func() bool) {
	for _, link := range p.proxies[1:] {
		link.Once(match, action)
	}
	return p.proxies[0].Once(match, action).Fired
}

func (p *party) heal(s *scene) {
	s.Helper()
	for _, link := range p.proxies {
		s.must(link.Heal())
	}
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func equal[V any](s *scene, what string, want, got V) {
	s.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		s.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// take gets a lock that should be free.
func (s *scene) take(m *lock.Mutex) *lock.Held {
	s.Helper()
	return harness.Take(s.Context(), s, m)
}

func (s *scene) unlock(holds ...*lock.Held) {
	s.Helper()
	for _, h := range holds {
		harness.Release(s, h)
	}
}

func (s *scene) wantLost(h *lock.Held) {
	s.Helper()
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost)
	harness.WantErr(s, h.Err(), lock.ErrLost)
}

func (s *scene) status(m *lock.Mutex) lock.Status {
	s.Helper()
	status, err := m.Status(s.Context())
	s.must(err)
	return status
}

// attempt is a call of Lock that runs in the background and can be abandoned.
type attempt struct {
	*harness.Waiter
	cancel context.CancelFunc
}

func (s *scene) start(m *lock.Mutex) attempt {
	ctx, cancel := context.WithCancel(s.Context())
	return attempt{harness.Wait(ctx, m), cancel}
}

// wait starts the scene's only waiter, and returns once it listens for a release.
func (s *scene) wait(m *lock.Mutex) attempt {
	s.Helper()
	a := s.start(m)
	if s.polls {
		time.Sleep(100 * time.Millisecond) // nothing shows that it has asked, and nothing depends on it
		return a
	}
	redistest.Eventually(s, "the waiter to subscribe", func() bool { return len(s.channels()) > 0 })
	return a
}

func (a attempt) abandon(s *scene) {
	s.Helper()
	a.cancel()
	harness.WantErr(s, a.Err(s), context.Canceled)
}

// handOver unlocks h and returns the waiter's hold, which must not be older.
func (s *scene) handOver(h *lock.Held, waiter attempt) *lock.Held {
	s.Helper()
	before := time.Now()
	s.unlock(h)
	if waiter.GrantedAt(s).Before(before) {
		s.Fatal("the waiter entered before the holder left")
	}
	return waiter.Held(s)
}

// keys returns every key that has the scene's name in it.
func (s *scene) keys() []string { return s.list("KEYS") }

// channels returns every subscribed channel that has the scene's name in it.
func (s *scene) channels() []string {
	found := s.list("PUBSUB", "CHANNELS")
	for _, server := range s.primaries {
		sharded, _ := server.Do("PUBSUB", "SHARDCHANNELS", "*"+s.name+"*") // an error before Redis 7
		for _, channel := range sharded.Elems {
			found = append(found, channel.Str)
		}
	}
	return found
}

func (s *scene) list(command ...string) (found []string) {
	for _, server := range s.primaries {
		found = append(found, server.Strings(s, append(command, "*"+s.name+"*")...)...)
	}
	slices.Sort(found)
	return found
}

// wantNothingLeft gives background releases time to land, but not so much that
// a dead waiter's traces would expire by themselves.
func (s *scene) wantNothingLeft() {
	s.Helper()
	if !redistest.Poll(slack, func() bool { return len(s.keys())+len(s.channels()) == 0 }) {
		s.Fatalf("left behind: the keys %q and the channels %q", s.keys(), s.channels())
	}
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}
