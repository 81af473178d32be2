package simulation

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/faketime"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

const (
	name = harness.Name
	// latency is that of a link, one way, unless a test changes it.
	latency   = 100 * time.Microsecond
	roundTrip = 2 * latency
	// moment allows for a few round trips, and for the millisecond to which Redis
	// and the watchdog round.
	moment = 5 * time.Millisecond

	// The library's documented defaults and periods.
	defaultLease   = 30 * time.Second
	defaultTimeout = 3 * time.Second
	pollPeriod     = time.Second
	waiterTimeout  = 5 * time.Second
	waitListLife   = 5 * time.Minute        // after the last try
	permitLife     = 3 * time.Second        // how long the authority's word is good for
	firstUseWait   = 400 * time.Millisecond // for a client that knew a new server's predecessor

	// marker is the key in which clients keep a primary's quarantine.
	marker = "holdfast_leases:term"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the heap is small, and Lua makes much garbage
	// A sync.Pool keeps its client for one more collection, so the heap would grow with each.
	debug.SetMemoryLimit(1 << 30)
	redistest.Main(m)
}

// world is one bubble of fake time, with its servers and network.
type world struct {
	*testing.T
	began time.Time

	// mu guards the servers, the links and the checker. The library is never
	// called with it held.
	mu      sync.Mutex
	servers []*server
	group   *group       // nil if the servers are independent
	written bytes.Reader // a client's latest write
	parser  *resp.Reader // of written
}

// simulate runs a test in a world of n servers that have been up for a day. It
// fails if a goroutine outlives the test.
func simulate(t *testing.T, n int, test func(*world)) {
	t.Helper()
	faketime.Test(t, func(t *testing.T) {
		w := &world{T: t, began: time.Now()}
		w.parser = resp.NewReader(&w.written)
		for i := range n {
			s := &server{Server: memredis.New(24 * time.Hour), world: w, name: fmt.Sprint("server", i)}
			s.Host, s.onCommand, s.onResync = s.name, func([]string) {}, func(bool) {}
			s.OnBlock = func(d time.Duration) { w.after(d, s.unblockLocked) }
			s.OnMisuse = func(err error) { t.Error(err) }
			w.servers = append(w.servers, s)
		}
		go w.runBackgroundTasks()
		t.Cleanup(w.wantNoConnections) // after the clients have closed
		test(w)
	})
}

func (w *world) runBackgroundTasks() {
	for tick := 1; sleep(w.Context(), 100*time.Millisecond); tick++ { // Redis's default hz
		w.locked(func() {
			if w.group != nil {
				w.group.tickLocked(tick)
			}
			for _, s := range w.servers {
				s.ExpireTracked()
				s.connections = slices.DeleteFunc(s.connections, func(c *connection) bool { return c.closed && c.session == nil })
			}
		})
	}
}

func (w *world) wantNoConnections() {
	time.Sleep(time.Minute)
	w.locked(func() {
		for _, s := range w.servers {
			if slices.ContainsFunc(s.connections, func(c *connection) bool { return !c.closed }) {
				w.Errorf("a connection to %s outlived its client", s.name)
			}
		}
	})
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// after calls f with the mutex held, d from now.
func (w *world) after(d time.Duration, f func()) { time.AfterFunc(d, func() { w.locked(f) }) }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// server is a Redis process that can be paused and killed.
type server struct {
	*memredis.Server
	world       *world
	name        string
	connections []*connection
	onCommand   func(args []string) // hears of each before it runs
	down        bool
	pauses      int
	restarted   time.Time

	// As a replica.
	lag       time.Duration // from its primary's write to its confirmation
	shipments []shipment
	stalls    int // faults that keep it from applying its stream
	unlinks   int // faults that keep its link down
	onResync  func(partial bool)
}

// unblockLocked runs the commands that were waiting for replicas or a failover.
func (s *server) unblockLocked() {
	if s.runningLocked() {
		s.Unblock()
	}
}

// process has a client and a link for each server.
type process struct {
	*lock.Client // the first of clients
	*link        // the first of links
	clients      []*lock.Client
	links        []*link

	// In a group with no sentinels. The world's mutex guards them.
	cached *server   // what its DNS answers, if that may be late
	misled time.Time // when a late answer last led it to a primary
}

// newProcess returns a process that has yet to dial.
func (w *world) newProcess() *process {
	p := new(process)
	for _, s := range w.servers {
		p.links = append(p.links, &link{server: s, latency: latency})
	}
	p.link = p.links[0]
	return p
}

// dialNext adds the client of the next server.
func (p *process) dialNext(ctx context.Context, config lock.Config) error {
	l := p.links[len(p.clients)]
	config.Dialer, config.Logger = l.dial, cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	url := "redis://" + l.server.name
	if g := l.server.world.group; g != nil {
		url, config.Dialer = g.url(), p.dialGroup
	}
	c, err := config.Dial(ctx, url)
	if err == nil {
		p.clients = append(p.clients, c)
		p.Client = p.clients[0]
	}
	return err
}

// hasDialled reports whether the process has all its clients.
func (p *process) hasDialled() bool {
	return len(p.clients) == len(p.links) || p.server.world.group != nil && len(p.clients) == 1
}

func (p *process) close() {
	for _, c := range p.clients {
		_ = c.Close() // it returns nil
	}
}

// Steps for tests of one case.

// process returns a process with default settings, closed after the test.
func (w *world) process() *process { return w.processWith(lock.Config{}) }

func (w *world) processWith(config lock.Config) *process {
	w.Helper()
	p := w.newProcess()
	w.Cleanup(p.close)
	for !p.hasDialled() {
		harness.Must(w, p.dialNext(w.Context(), config))
	}
	return p
}

// die cuts the process off for good.
func (p *process) die() {
	for _, l := range p.links {
		l.refuse()
	}
}

// redis runs a command on the first server.
func (w *world) redis(args ...string) (reply resp.Value) {
	w.locked(func() { reply = w.servers[0].Do(args...) })
	return reply
}

func (w *world) take(m *lock.Mutex) *lock.Held {
	w.Helper()
	return harness.Take(w.Context(), w, m)
}

// wait starts m.Lock, and returns once it has been refused and has subscribed.
func (w *world) wait(m *lock.Mutex) *harness.Waiter {
	waiter := harness.Wait(w.Context(), m)
	time.Sleep(10 * moment)
	return waiter
}

// wantStruck fails unless the rule has applied, without which a test would prove
// nothing.
func (w *world) wantStruck(r *rule) {
	w.Helper()
	if r.hits.Load() == 0 {
		w.Fatal("the fault did not strike")
	}
}

// wantTook runs f, which must take from low to high.
func (w *world) wantTook(what string, low, high time.Duration, f func()) {
	w.Helper()
	began := time.Now()
	f()
	harness.WantWithin(w, what, time.Since(began), low, high)
}

// keys returns the keys of every server, but for those that stay: fencing counters
// and the marker.
func (w *world) keys() (keys []string) {
	w.locked(func() {
		for _, s := range w.servers {
			keys = append(keys, s.Keys()...)
		}
	})
	return slices.DeleteFunc(harness.WithoutCounters(keys), func(key string) bool { return key == marker })
}

// wantNoKeysAfter lets d pass, by when every lock's keys must be gone.
func (w *world) wantNoKeysAfter(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	harness.Equal(w, fmt.Sprint("keys after ", d), nil, w.keys())
}
