package chaos

import (
	"flag"
	"math/rand/v2"
	"os"
	"regexp"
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
	seed   = flag.Uint64("seed", 1, "fixes the random choices")
	length = flag.Duration("for", 10*time.Second, "how long TestChaos starts faults")
	kinds  = flag.String("faults", "", "have TestChaos inject the faults whose names match this expression")
	only   = flag.String("only", "", "run TestChaos on the deployments whose names match this expression")
	long   = flag.Bool("long", false, "run TestChaos until it has injected 3,000 faults, and each kind on each deployment")
)

// Leases are short, so that short faults outlast them. One lock has a longer one,
// which outlasts an election. All other settings are the defaults.
const (
	lease     = time.Second
	longLease = 5 * time.Second
)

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

var deployments = []struct {
	name  string
	start func(*testing.T) deployment
}{
	{"single", single},
	{"paired", func(t *testing.T) deployment { return startPaired(t).deployment(t) }},
	{"sentinel", func(t *testing.T) deployment { return startWatched(t).deployment(t) }},
	{"cluster", func(t *testing.T) deployment { return startSharded(t).deployment(t) }},
	{"quorum", independent},
}

func TestChaos(t *testing.T) {
	parallel(t)
	t.Logf("seed %d", *seed)
	var runs []*run
	var headings []string
	for _, d := range deployments {
		if regexp.MustCompile(*only).MatchString(d.name) {
			runs, headings = append(runs, startRun(t, d.name, d.start(t), habits{Lease: lease})), append(headings, d.name)
		}
	}
	start := time.Now()
	enough := func(r *run, lanes []lane) bool {
		switch {
		case t.Failed():
			return true
		case *long:
			faults := 0
			for _, r := range runs {
				faults += len(r.injections())
			}
			return faults >= 3000 && r.hasStruckAll(lanes)
		case !testing.Short() && time.Since(start) < *length:
			return false
		}
		return r.hasStruck(lanes)
	}

	// Not t.Parallel, since no storm may wait for another to end.
	var storms sync.WaitGroup
	tallies := make([]tally, len(runs))
	for i, r := range runs {
		storms.Go(func() {
			t.Run(r.name, func(t *testing.T) {
				lanes := matching(*kinds, append([]lane{workerLane, workerLane}, r.lanes...))
				if err := r.storm(lanes, func() bool { return enough(r, lanes) }); err != nil {
					t.Error(err)
				}
				tallies[i] = r.judge(t)
			})
		})
	}
	storms.Wait()
	t.Logf("seed %d, %v\n%s", *seed, time.Since(start).Round(time.Second), table(headings, tallies))
}

// hasStruck reports whether the run has had a fault of the lanes' gravest class.
func (r *run) hasStruck(lanes []lane) bool {
	gravest := slices.MaxFunc(lanes, func(a, b lane) int { return int(a.class - b.class) }).class
	return slices.ContainsFunc(r.injections(), func(f injection) bool { return f.class == gravest })
}

// hasStruckAll reports whether the run has had every fault of the lanes.
func (r *run) hasStruckAll(lanes []lane) bool {
	injected := r.injections()
	for _, l := range lanes {
		for _, f := range l.faults {
			if !slices.ContainsFunc(injected, func(i injection) bool { return i.name == f.name }) {
				return false
			}
		}
	}
	return true
}

// No lock excludes once it is deleted, or evicted with its record. Tokens must still grow, and holders
// must hear of it long before their next renewal.
func TestWipes(t *testing.T) {
	parallel(t)
	d := single(t)
	server := d.nodes[0]
	server.Must(t, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	r := startRun(t, "wipes", d, habits{Lease: 30 * time.Second, Cling: true})
	wipes := []func(){
		func() { server.Must(t, "FLUSHALL") },
		func() { server.Evict(t) },
	}
	rounds := 5
	if testing.Short() {
		rounds = 1
	}
	holdersBefore := func(moment time.Time) []Hold {
		return slices.DeleteFunc(r.history().Holds, func(h Hold) bool { return h.State != Holding || h.Granted.After(moment) })
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	for _, wipe := range slices.Repeat(wipes, rounds) {
		redistest.Eventually(t, "holders", func() bool { return len(holdersBefore(time.Now())) >= 5 })
		time.Sleep(between(random, 0, 30*tick))
		start := time.Now()
		wipe()
		r.wipes = append(r.wipes, Span{start, time.Now()})
		// Long enough for the checker to see a holder that is told late.
		redistest.Poll(2*Promptly, func() bool { return len(holdersBefore(start)) == 0 })
	}
	t.Logf("seed %d: %v", *seed, r.judge(t))
}

// The checker must find two holders when what prevents that is taken away.
func TestCheckerCatches(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	parallel(t)
	t.Run("a late signal", func(t *testing.T) {
		t.Parallel()
		expectTwoHolders(t, single(t), habits{Lease: lease, Late: lease}, partition)
	})
	t.Run("unconfirmed grants", func(t *testing.T) {
		t.Parallel()
		p := startPaired(t)
		expectTwoHolders(t, p.deployment(t), habits{Lease: lease, Replicas: lock.NoReplicas, Quarantine: -1}, p.switchover())
	})
	t.Run("a restart with no quarantine", func(t *testing.T) {
		t.Parallel()
		expectTwoHolders(t, single(t), habits{Lease: lease, Quarantine: -1}, restartEmpty)
	})
	t.Run("eviction of the record too", func(t *testing.T) {
		t.Parallel()
		d := single(t)
		d.nodes[0].Must(t, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
		expectTwoHolders(t, d, habits{Lease: lease}, evict, partition)
	})
}

// expectTwoHolders repeats each fault until the checker finds two holders.
func expectTwoHolders(t *testing.T, d deployment, habits habits, faults ...fault) {
	t.Helper()
	r := startRun(t, t.Name(), d, habits)
	var lanes []lane
	for _, f := range faults {
		lanes = append(lanes, lane{onServers, []fault{f}, lease / 2, grantsBetween})
	}
	var found []Violation
	start := time.Now()
	err := r.storm(lanes, func() bool {
		found = slices.DeleteFunc(Check(r.history()), func(v Violation) bool { return v.Rule != Exclusion || v.Exempt != "" })
		return len(found) > 0 || time.Since(start) > 2*time.Minute
	})
	if err != nil {
		t.Fatal(err)
	}
	if len(found) == 0 {
		t.Fatalf("seed %d: no violation in %d faults", *seed, len(r.injections()))
	}
	t.Logf("%d violations in %d faults; the first: %s", len(found), len(r.injections()), found[0].Detail)
}
