package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const hostCount = 3

// fault breaks something, leaves it broken for a while, and mends it.
type fault struct {
	name   string
	inject func(r *run, random *rand.Rand) error
}

// deployment is the servers under test, and the faults they can suffer.
type deployment struct {
	url       string
	servers   redistest.Servers
	primaries func() (redistest.Servers, error)
	settle    func() error // waits until every server is back at full strength
	failovers []fault
	mishaps   []fault           // that leave each primary in its place
	spares    redistest.Servers // the other members of the quorum lock
}

// injection is a fault that was injected and mended.
type injection struct {
	name       string
	failover   bool
	start, end time.Time
}

// run is one deployment with its workers.
type run struct {
	deployment
	habits habits
	hosts  []*host
	wipes  []Wipe

	mu       sync.Mutex
	injected []injection
}

// startRun starts the workers, each with a proxy of its own to every server.
func startRun(t *testing.T, d deployment, habits habits) *run {
	t.Helper()
	t.Logf("seed %d", *seed)
	r := &run{deployment: d, habits: habits}
	for i := range hostCount {
		h := &host{
			job:    job{habits: habits, Name: fmt.Sprint("w", i), Seed: *seed + uint64(i)<<32, URL: d.url, Routes: map[string]string{}},
			routes: map[*redistest.Server]*proxy.Proxy{},
			holds:  map[string]Hold{},
		}
		for _, s := range r.everyServer() {
			h.routes[s] = proxy.Start(t, s.Addr)
			h.job.Routes[s.Addr] = h.routes[s].Addr()
		}
		for _, s := range d.spares {
			h.job.Spares = append(h.job.Spares, s.URL())
		}
		t.Cleanup(func() {
			if err := h.stop(); err != nil {
				t.Error(err)
			}
		})
		if err := h.spawn(); err != nil {
			t.Fatal(err)
		}
		r.hosts = append(r.hosts, h)
	}
	return r
}

func (r *run) everyServer() redistest.Servers { return slices.Concat(r.servers, r.spares) }

func (r *run) anyHost(random *rand.Rand) *host { return pick(random, r.hosts) }

func pick[V any](random *rand.Rand, list []V) V { return list[random.IntN(len(list))] }

// storm injects faults until enough says so. Servers suffer one at a time and
// are mended in between, since exclusion is promised only while the primary has
// a replica to confirm grants. Workers suffer throughout.
func (r *run) storm(workerFaults []fault, enough func() bool) error {
	var workerErr, serverErr error
	var loops sync.WaitGroup
	over := make(chan struct{})
	loops.Go(func() {
		faults := newDeck(workerFaults, 1)
		for workerErr == nil && len(workerFaults) > 0 {
			select {
			case <-over:
				return
			case <-time.After(between(faults.random, 0, r.habits.Lease/2)):
				workerErr = r.deal(faults, false)
			}
		}
	})
	failovers, mishaps := newDeck(r.failovers, 2), newDeck(r.mishaps, 3)
	for turn := 0; serverErr == nil && (turn == 0 || !enough()); turn++ {
		if serverErr = r.settle(); serverErr != nil {
			break
		}
		time.Sleep(r.habits.Lease / 2) // for workers to take locks again
		if turn%2 == 0 {
			serverErr = r.deal(failovers, true)
		} else {
			serverErr = r.deal(mishaps, false)
		}
	}
	close(over)
	loops.Wait()
	return errors.Join(serverErr, workerErr)
}

// deck deals faults in random order, each once before any comes again.
type deck struct {
	faults, hand []fault
	random       *rand.Rand
}

func newDeck(faults []fault, stream uint64) *deck {
	return &deck{faults: faults, random: rand.New(rand.NewPCG(*seed, stream))}
}

// deal injects the deck's next fault, if it has any.
func (r *run) deal(d *deck, failover bool) error {
	if len(d.faults) == 0 {
		return nil
	}
	if len(d.hand) == 0 {
		d.hand = slices.Clone(d.faults)
		d.random.Shuffle(len(d.hand), func(i, j int) { d.hand[i], d.hand[j] = d.hand[j], d.hand[i] })
	}
	f, start := d.hand[0], time.Now()
	d.hand = d.hand[1:]
	if err := f.inject(r, d.random); err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.injected = append(r.injected, injection{f.name, failover, start, time.Now()})
	return nil
}

func (r *run) injections() []injection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.injected)
}

// holds returns what the workers have reported so far.
func (r *run) holds() (holds []Hold) {
	for _, h := range r.hosts {
		holds = append(holds, h.history()...)
	}
	return holds
}

// judge lets the workers finish, and fails t for each violation.
func (r *run) judge(t *testing.T) {
	t.Helper()
	var finishing sync.WaitGroup
	for _, h := range r.hosts {
		finishing.Go(func() {
			if err := h.finish(); err != nil {
				t.Error(err)
			}
		})
	}
	finishing.Wait()

	history := History{Holds: r.holds(), Wipes: r.wipes}
	// What killed workers left has a few seconds to live.
	redistest.Poll(redistest.Patience/2, func() bool {
		history.Leftovers = r.leftovers(t)
		return len(history.Leftovers) == 0
	})
	violations := Check(history)
	for _, v := range violations[:min(len(violations), 10)] {
		t.Errorf("broken: %s\n%s\n%s", v.Rule, v.Detail, r.faultsBefore(v.At))
	}
	t.Logf("%s, %d violations", figures(r.injections(), history.Holds), len(violations))
}

func (r *run) leftovers(t *testing.T) (keys []string) {
	t.Helper()
	primaries, err := r.primaries()
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range slices.Concat(primaries, r.spares) {
		keys = append(keys, s.Strings(t, "KEYS", "*")...)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "redisson_lock_token:") })
}

// faultsBefore lists the faults that may have led to something seen at a moment.
func (r *run) faultsBefore(at time.Time) string {
	var list strings.Builder
	for _, f := range r.injections() {
		if f.start.Before(at) && at.Sub(f.end) < 3*time.Second {
			fmt.Fprintf(&list, "  %s to %s: %s\n", f.start.Format(clockFormat), f.end.Format(clockFormat), f.name)
		}
	}
	return list.String()
}

func countFailovers(injected []injection) (n int) {
	for _, f := range injected {
		if f.failover {
			n++
		}
	}
	return n
}

// figures sums up a run, or several.
func figures(injected []injection, holds []Hold) string {
	grants, lost := 0, 0
	for _, h := range holds {
		if !h.Granted.IsZero() {
			grants++
		}
		if h.State == Lost {
			lost++
		}
	}
	return fmt.Sprintf("%d faults, %d failovers among them, %d grants, %d holders told of loss",
		len(injected), countFailovers(injected), grants, lost)
}
