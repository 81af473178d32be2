package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

var (
	faultGoal  = flag.Int("faults", 4000, "run seeds until so many faults have struck")
	onlySeed   = flag.Uint64("seed", 0, "run only this seed")
	firstSeed  = flag.Uint64("from", 1, "begin with this seed")
	onlyGroups = flag.Bool("failovers", false, "run only the seeds that have replicas")
	history    = flag.Int("history", 60, "show so many events before a violation")
)

// faultsPerSeed is how many a run injects. A few find nothing to strike.
const faultsPerSeed = 80

func TestSeededFaults(t *testing.T) {
	t.Parallel()
	goal := *faultGoal
	if testing.Short() {
		goal /= 5
	}
	total := tally{}
	runSeed := func(seed uint64) {
		total["seeds"]++
		passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRun(seed)
			if hasGroup(seed) {
				simulateGroup(t, r.plan.layout, r.execute)
			} else {
				simulate(t, r.serverCount(), r.execute)
			}
			for what, n := range r.counts {
				total[what] += n
			}
		})
		if !passed {
			total["seeds that failed"]++
		}
	}
	if *onlySeed != 0 {
		runSeed(*onlySeed)
		return
	}
	const mostFailures = 10
	for seed := *firstSeed; total["faults"] < goal && total["seeds"] < goal && total["seeds that failed"] < mostFailures; seed++ {
		if hasGroup(seed) || !*onlyGroups {
			runSeed(seed)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[what], what)
	}
	if !testing.Short() && !*onlyGroups && !t.Failed() {
		wantEverythingReached(t, total)
	}
}

// The faults must be able to cause two holders, and the checker to see them.
func TestSeededFailoversCatchClientsThatTrustReplicas(t *testing.T) {
	for seed := uint64(1); seed < 200; seed += 2 {
		r := newRun(seed)
		r.plan.reckless, r.faults, r.jobs = true, lossyFailovers, []job{kinds[0].job()}
		if simulateGroup(t, r.plan.layout, r.execute); r.counts["violations of exclusion"] > 0 {
			return
		}
	}
	t.Error("no run had two holders")
}

func hasGroup(seed uint64) bool { return seed%2 == 1 }

func wantEverythingReached(t *testing.T, total tally) {
	cases := []string{"re-entry", "told before the lease ended", "Extend: <nil>", "read a note", "TryDo: true", "TryDo: false",
		"Resume: " + class(lock.ErrTicket), "Revoke: <nil>", "wound down after Revoke", "WaitFree: <nil>", "Watch: <nil>",
		"resync, partial: true", "resync, partial: false", "late DNS", "stranded a holder", "marker: paused", "marker: lifted", "marker: assumed"}
	for _, f := range slices.Concat(faults, failovers, replicaFaults) {
		cases = append(cases, "fault: "+f.label)
	}
	for _, j := range jobs {
		cases = append(cases, "granted: "+j.label)
	}
	for _, err := range []error{lock.ErrBusy, lock.ErrUnavailable, lock.ErrClosed, context.Canceled} {
		cases = append(cases, "Lock: "+class(err))
	}
	for _, err := range []error{nil, lock.ErrLost, lock.ErrUnavailable} {
		cases = append(cases, "Unlock: "+class(err))
	}
	for _, what := range cases {
		if total[what] == 0 {
			t.Errorf("no run reached %q", what)
		}
	}
}

// plan has the settings that a seed chose.
type plan struct {
	lease, timeout time.Duration
	gap            time.Duration // the longest between two faults
	hosts, workers int           // workers for each host
	calm           bool          // nothing goes wrong but that callers cancel
	reckless       bool          // clients set TrustReplicas, so violations are only counted
	layout         layout        // zero unless the run has a group
}

func (p plan) String() string {
	return fmt.Sprintf("a run with %d hosts of %d workers, Lease %v, Timeout %v, %v", p.hosts, p.workers, p.lease, p.timeout, p.layout)
}

// run is one seed's simulation. Each has only some of the jobs and faults, so
// that those meet often.
type run struct {
	*checker
	random *rand.Rand
	plan   plan
	jobs   []job
	faults []fault
	target kind // of its observers

	watching context.Context
	watchers sync.WaitGroup
	storm    context.Context // ends when the faults do
	tasks    sync.WaitGroup  // workers, and faults that last
	lateDNS  *time.Timer     // ends a host's late DNS; it belongs to the failover under way

	// The world's mutex guards the rest.
	hosts        []*host
	workers      []*worker
	restarting   map[*server]bool
	privateNames map[string]*host
	failingOver  bool
}

func newRun(seed uint64) *run {
	random := rand.New(rand.NewPCG(seed, 0))
	r := &run{random: random, restarting: map[*server]bool{}, privateNames: map[string]*host{}}
	r.plan = plan{
		lease:   pick(random, []time.Duration{time.Second, time.Second, 2 * time.Second, 3 * time.Second, 6 * time.Second}),
		timeout: pick(random, []time.Duration{500 * time.Millisecond, defaultTimeout}),
		hosts:   2 + random.IntN(3),
		workers: 1 + random.IntN(4),
		calm:    seed%10 == 0,
	}
	if seed%13 == 0 { // seldom, since waiters' polls make such a run slow
		r.plan.lease, r.plan.timeout = defaultLease, defaultTimeout
	}
	r.plan.gap = r.plan.lease / pick(random, []time.Duration{1, 2, 4, 4})
	r.jobs, r.faults = some(random, jobs, 1+random.IntN(4)), some(random, faults, 2+random.IntN(8))
	if random.IntN(3) == 0 {
		r.target = pick(random, slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return k.set }))
		r.jobs = append(r.jobs, r.target.job(), r.target.job())
		r.jobs = append(r.jobs, some(random, observers, 1+random.IntN(len(observers)))...)
	}
	if hasGroup(seed) {
		r.addGroup()
	}
	if r.plan.calm {
		r.faults = []fault{{"cancel a caller", strike.cancelCaller}}
	}
	return r
}

// addGroup gives the run replicas and failovers. A quarantine lasts a permit and a
// lease, so faults come more slowly, and leases are long enough to outlast one.
func (r *run) addGroup() {
	r.plan.layout = pick(r.random, layouts)
	r.plan.lease = max(r.plan.lease, pick(r.random, []time.Duration{2 * time.Second, 6 * time.Second, 12 * time.Second}))
	r.plan.gap = (r.plan.lease + permitLife) / pick(r.random, []time.Duration{1, 2})
	r.jobs = append(slices.DeleteFunc(r.jobs, func(j job) bool { return j.label == "quorum" }), kinds[0].job())
	chosen := some(r.random, failovers, 2+r.random.IntN(5))
	if r.random.IntN(3) == 0 { // only a handover from a primary that is not in quarantine can lift one
		r.faults, chosen = r.faults[:2], append(slices.Repeat(handOvers, 3), chosen[0])
	}
	r.faults = slices.Concat(r.faults, chosen, some(r.random, replicaFaults, r.random.IntN(3)))
}

func some[V any](random *rand.Rand, from []V, n int) (chosen []V) {
	for _, i := range random.Perm(len(from))[:n] {
		chosen = append(chosen, from[i])
	}
	return chosen
}

func (r *run) serverCount() int {
	if slices.ContainsFunc(r.jobs, func(j job) bool { return j.label == "quorum" }) {
		return 3
	}
	return 1
}

func (r *run) execute(w *world) {
	r.checker = newChecker(w, r.plan)
	for _, s := range w.servers {
		s.Evicts = slices.ContainsFunc(r.faults, func(f fault) bool { return f.label == "evict" })
	}
	if w.group != nil {
		w.locked(r.watchResyncs)
	}
	storm, heal := context.WithCancel(w.Context())
	watching, stopWatching := context.WithCancel(w.Context())
	r.storm, r.watching = storm, watching
	for range r.plan.hosts {
		r.startHost(r.random.Uint64())
	}
	for range faultsPerSeed {
		time.Sleep(upTo(r.random, r.plan.gap))
		r.inject()
	}
	heal()
	w.locked(func() { r.noteLocked(nil, "HEALED") })
	r.wantWaitersServed()
	time.Sleep(r.aftermath())
	r.wantWatchersUpToDate()
	stopWatching()
	r.watchers.Wait()
	r.wantNothingLeft()
	w.Cleanup(r.tasks.Wait) // by then, the workers' context has ended
}

func (r *run) inject() {
	f := pick(r.random, r.faults)
	s := strike{run: r, label: f.label, random: rand.New(rand.NewPCG(r.random.Uint64(), 0))}
	r.locked(func() {
		if open := r.openHostsLocked(); len(open) > 0 {
			s.host = pick(s.random, open)
			s.link = pick(s.random, append([]*link{s.host.linkTo(r.primary)}, s.host.links...))
		}
	})
	if s.host != nil {
		r.tasks.Go(func() { f.inject(s) })
	}
}

func (r *run) openHostsLocked() []*host {
	return slices.DeleteFunc(slices.Clone(r.hosts), func(h *host) bool { return h.closing })
}

// startHost dials until that works, and starts the host's workers.
func (r *run) startHost(seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &host{process: r.newProcess()}
	r.Cleanup(h.close)
	for _, l := range h.links {
		l.latency += upTo(random, 2*time.Millisecond)
	}
	config := lock.Config{Timeout: r.plan.timeout, TrustReplicas: r.plan.reckless, Defaults: []lock.Option{lock.Lease(r.plan.lease)}}
	dial := &span{from: time.Now()}
	r.locked(func() { r.dials = append(r.dials, dial) })
	for !h.hasDialled() {
		if h.dialNext(r.storm, config) != nil && !sleep(r.storm, r.plan.lease/4) {
			return
		}
	}
	r.locked(func() {
		h.name, h.dialled = fmt.Sprint("host", len(r.hosts)), time.Now()
		r.hosts, dial.to = append(r.hosts, h), h.dialled
		r.noteLocked(nil, "%s has dialled", h.name)
		for i := range r.plan.workers {
			w := &worker{run: r, host: h, name: fmt.Sprint(h.name, ".", i), random: rand.New(rand.NewPCG(seed, uint64(i+1)))}
			r.workers = append(r.workers, w)
			r.tasks.Go(w.loop)
		}
	})
}

// aftermath is how long the faults can have effects once they have ended: a late
// request arrives, and the lease that it takes, or a quarantine, runs out.
func (r *run) aftermath() time.Duration {
	return 4*r.plan.lease + 2*permitLife + 2*waiterTimeout + keepAlive
}

// wantWaitersServed waits for the workers, which start nothing new.
func (r *run) wantWaitersServed() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.tasks.Wait()
	}()
	turns := r.plan.hosts * r.plan.workers // each may have a MinHold
	select {
	case <-done:
	case <-time.After(r.aftermath() + time.Duration(turns)*r.plan.lease):
		r.locked(func() { r.violateLocked("waiters are served", r.allNamesLocked(), "some still wait") })
	}
}

func (r *run) allNamesLocked() (uses []use) {
	for _, e := range r.journal {
		for _, u := range e.about {
			if find(uses, u.name) == nil {
				uses = append(uses, u)
			}
		}
	}
	return uses
}

// wantNothingLeft checks the servers and the clients that are still open.
func (r *run) wantNothingLeft() {
	time.Sleep(time.Second)
	var open []*host
	var scripts int
	r.locked(func() { open, scripts = r.openHostsLocked(), r.scriptsLocked() })
	for _, h := range open {
		for _, c := range h.clients {
			if stats := c.Stats(); stats.Waiters > 0 || slices.Max(stats.Leases[:]) > 0 {
				r.violate("nothing is left", nil, "%s has %d waiters and the leases %v", h.name, stats.Waiters, stats.Leases)
			}
		}
	}
	time.Sleep(waiterTimeout)
	if !r.plan.calm && len(r.keys()) > 0 { // a waiter that died or was cut off stays listed
		time.Sleep(waitListLife)
	}
	keys := r.sweepRecords(r.keys())
	r.locked(func() {
		if sent := r.scriptsLocked() - scripts; sent > 0 {
			r.violateLocked("nothing is left", nil, "idle clients sent %d scripts", sent)
		}
		for _, key := range keys {
			// A release cannot undo what comes after it, and Close leaves locks to run out.
			name := lockOf(key)
			if h := r.privateNames[name]; h == nil || !h.closing && !r.released[name] {
				r.violateLocked("nothing is left", []use{{name: name}}, "Redis has the key %q", key)
			}
		}
		for _, s := range r.servers {
			for _, c := range s.connections {
				if c.dark { // an idle client is in no hurry to find that out
					c.endSessionLocked()
				}
			}
			if left := slices.DeleteFunc(s.Channels(), func(c string) bool { return c == "__redis__:invalidate" }); len(left) > 0 {
				r.violateLocked("nothing is left", nil, "%s has the subscriptions %q", s.name, left)
			}
		}
	})
}

// sweepRecords replaces each eviction record among keys by the entries that later
// acquires in its slot leave in it.
func (r *run) sweepRecords(keys []string) (left []string) {
	for _, key := range keys {
		tag, isRecord := strings.CutPrefix(key, "holdfast_leases:")
		if !isRecord {
			left = append(left, key)
			continue
		}
		r.count("swept a record")
		for i, c := range r.process().clients {
			server := r.servers[i]
			if r.group != nil {
				server = r.primary
			}
			entries := func() (reply resp.Value) {
				r.locked(func() { reply = server.Do("HKEYS", key) })
				return reply
			}
			for range entries().Elems {
				// It waits, as it may be the first client to meet the last primary.
				held, err := c.Mutex(tag, lock.Lease(r.plan.lease)).Lock(r.Context())
				harness.Must(r, err)
				harness.Release(r, held)
			}
			for _, entry := range entries().Elems {
				left = append(left, entry.Str)
			}
		}
	}
	return left
}

// lockOf returns the lock that a key belongs to. A side key has that in braces.
func lockOf(key string) string {
	if _, tagged, found := strings.Cut(key, "{"); found {
		key, _, _ = strings.Cut(tagged, "}")
	}
	return key
}

func (r *run) scriptsLocked() (n int) {
	for _, h := range r.hosts {
		for _, l := range h.links {
			n += l.scripts
		}
	}
	return n
}
