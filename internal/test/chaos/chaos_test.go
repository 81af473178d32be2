package chaos

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var (
	seed = flag.Uint64("seed", rand.Uint64N(1e9), "fixes the random choices")
	long = flag.Bool("long", false, "run TestChaos until it has injected 1,000 faults, 50 failovers among them")
)

// lease is short, so that short faults outlast it. All other settings are the defaults.
const lease = time.Second

func TestMain(m *testing.M) {
	if spec := os.Getenv(workerVariable); spec != "" {
		work(spec)
		return
	}
	harness.Main(m)
}

func parallel(t *testing.T) {
	t.Helper()
	redistest.Require(t)
	if runtime.GOOS == "windows" {
		t.Skip("needs SIGSTOP")
	}
	t.Parallel()
}

func TestChaos(t *testing.T) {
	parallel(t)
	runs := map[string]*run{
		"single":   startRun(t, withSpares(t, single(t, durable...)), habits{Lease: lease}),
		"sentinel": startRun(t, withSpares(t, startWatched(t).deployment()), habits{Lease: lease}),
		"cluster":  startRun(t, withSpares(t, startSharded(t).deployment()), habits{Lease: lease}),
	}
	injected := func() (all []injection) {
		for _, r := range runs {
			all = append(all, r.injections()...)
		}
		return all
	}
	start := time.Now()
	enough := func() bool {
		switch {
		case *long:
			return t.Failed() || len(injected()) >= 1000 && countFailovers(injected()) >= 50
		case testing.Short():
			return true // after one failover
		default:
			return time.Since(start) > 40*time.Second
		}
	}

	// Not t.Parallel, since no storm may wait for another to end.
	var storms sync.WaitGroup
	for name, r := range runs {
		storms.Go(func() {
			t.Run(name, func(t *testing.T) {
				if err := r.storm(workerFaults, enough); err != nil {
					t.Error(err)
				}
				r.judge(t)
			})
		})
	}
	storms.Wait()

	var holds []Hold
	grants, faults := map[string]int{}, map[string]int{}
	for _, r := range runs {
		holds = append(holds, r.holds()...)
	}
	for _, h := range holds {
		if !h.Granted.IsZero() {
			grants[h.Kind]++
		}
	}
	for _, f := range injected() {
		faults[f.name]++
	}
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		t.Logf("%5d  %s", faults[name], name)
	}
	t.Logf("grants by kind: %v", grants)
	t.Logf("seed %d, %v: %s", *seed, time.Since(start).Round(time.Second), figures(injected(), holds))
}

// No lock excludes once its data is gone. Tokens must still grow, and holders
// must hear of it long before their next renewal.
func TestWipes(t *testing.T) {
	parallel(t)
	d := single(t, "maxmemory-policy volatile-lru")
	server := d.servers[0]
	r := startRun(t, d, habits{Lease: 30 * time.Second, Quarantine: -1, Cling: true})
	wipes := []func() error{
		func() error { return r.onPrimaries("FLUSHALL") },
		server.Restart,
		func() error {
			server.Must(t, "CONFIG", "SET", "maxmemory", "1")
			redistest.Eventually(t, "eviction", func() bool {
				return server.Must(t, append([]string{"EXISTS"}, names...)...).Int == 0
			})
			return r.onPrimaries("CONFIG", "SET", "maxmemory", "0")
		},
	}
	rounds := 5
	if testing.Short() {
		rounds = 1
	}
	holdersBefore := func(moment time.Time) []Hold {
		return slices.DeleteFunc(r.holds(), func(h Hold) bool { return h.State != Holding || h.Granted.After(moment) })
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	for _, wipe := range slices.Repeat(wipes, rounds) {
		redistest.Eventually(t, "holders", func() bool { return len(holdersBefore(time.Now())) >= 5 })
		time.Sleep(between(random, 0, 30*tick))
		start := time.Now()
		if err := wipe(); err != nil {
			t.Fatal(err)
		}
		r.wipes = append(r.wipes, Wipe{start, time.Now()})
		r.injected = append(r.injected, injection{name: "wipe", start: start, end: time.Now()})
		// Long enough for the checker to see a holder that is told late.
		redistest.Poll(2*Promptly, func() bool { return len(holdersBefore(start)) == 0 })
	}
	r.judge(t)
}

// expectTwoHolders storms until the checker finds two holders, as it must.
func expectTwoHolders(t *testing.T, r *run, workerFaults ...fault) {
	t.Helper()
	var found []Violation
	start := time.Now()
	err := r.storm(workerFaults, func() bool {
		found = slices.DeleteFunc(Check(History{Holds: r.holds()}), func(v Violation) bool { return v.Rule != Exclusion })
		return len(found) > 0 || time.Since(start) > time.Minute
	})
	if err != nil {
		t.Fatal(err)
	}
	if len(found) == 0 {
		t.Fatalf("no violation in %s", figures(r.injections(), r.holds()))
	}
	t.Logf("%d violations in %s; the first: %s", len(found), figures(r.injections(), r.holds()), found[0].Detail)
}

func TestCheckerCatchesUnconfirmedGrants(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	parallel(t)
	w := startWatched(t)
	d := w.deployment()
	d.failovers, d.mishaps = []fault{w.strand()}, nil
	expectTwoHolders(t, startRun(t, d, habits{Lease: lease, Replicas: lock.NoReplicas, Quarantine: -1}))
}

func TestCheckerCatchesALateSignal(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	parallel(t)
	d := single(t)
	d.mishaps = nil
	expectTwoHolders(t, startRun(t, d, habits{Lease: lease, Late: lease}), partition)
}
