package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const hostCount = 3

// deployment is the servers under test, and the faults they can suffer.
type deployment struct {
	urls    []string                 // several make each lock a Quorum
	addrs   []string                 // all that a worker may dial
	nodes   redistest.Servers        // that have data
	others  redistest.Servers        // that faults may claim too
	serving func() redistest.Servers // where a name leads; nil if there is none
	settle  func(*run) error         // waits for the servers to agree; may be nil
	// hasEpoch reports whether sentinels have failed over, after which no primary
	// looks new. It is nil if there are none.
	hasEpoch func() bool
	lanes    []lane
}

// injection is a fault that struck and was mended.
type injection struct {
	name  string
	class class
	Span
}

// run is one deployment with its workers.
type run struct {
	deployment
	name     string
	hosts    []*host
	machines map[*redistest.Server]*machine
	grants   grantCounts
	wipes    []Span
	boots    sync.WaitGroup // that are being watched for a marker

	mu       sync.Mutex
	injected []injection
	missed   []injection // not counted, though a failover that failed may have done harm
	gaps     []Gap
}

// startRun starts the workers, each with a proxy of its own for every address.
func startRun(t *testing.T, name string, d deployment, habits habits) *run {
	t.Helper()
	r := &run{deployment: d, name: name, machines: map[*redistest.Server]*machine{}}
	for _, s := range slices.Concat(d.nodes, d.others) {
		r.machines[s] = &machine{}
	}
	for i := range hostCount {
		h := &host{
			job:    job{habits: habits, Host: fmt.Sprint("w", i), Seed: *seed + uint64(i)<<32, URLs: d.urls, Routes: map[string]string{}},
			routes: map[string]*proxy.Proxy{},
			grants: &r.grants,
			holds:  map[string]Hold{},
		}
		for _, addr := range d.addrs {
			h.routes[addr] = proxy.Start(t, addr)
			h.job.Routes[addr] = h.routes[addr].Addr()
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

func pick[V any](random *rand.Rand, list []V) V { return list[random.IntN(len(list))] }

func (r *run) note(f injection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.injected = append(r.injected, f)
}

func (r *run) noteMiss(f injection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.missed = append(r.missed, f)
}

func (r *run) noteGap(gap Gap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gaps = append(r.gaps, gap)
}

func (r *run) injections() []injection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.injected)
}

// history returns what has been seen so far.
func (r *run) history() History {
	r.mu.Lock()
	defer r.mu.Unlock()
	history := History{Wipes: r.wipes, Gaps: slices.Clone(r.gaps)}
	for _, h := range r.hosts {
		holds, _ := h.history()
		history.Holds = append(history.Holds, holds...)
	}
	return history
}

// judge lets the workers finish, and fails t for each violation.
func (r *run) judge(t *testing.T) tally {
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
	r.boots.Wait()

	history := r.history()
	// What killed workers left has a few seconds to live.
	redistest.Poll(2*redistest.Patience, func() bool {
		history.Leftovers = r.leftovers(t)
		return len(history.Leftovers) == 0
	})
	violations := Check(history)
	for i, v := range violations {
		switch {
		case v.Exempt != "":
			t.Logf("exempt, as %s:\n%s\n%s", v.Exempt, v.Detail, r.faultsBefore(v.At))
		case i < 10:
			t.Errorf("broken: %s\n%s\n%s", v.Rule, v.Detail, r.faultsBefore(v.At))
		default:
			t.Fail()
		}
	}
	if i := slices.IndexFunc(violations, func(v Violation) bool { return v.Rule == Exclusion && v.Exempt == "" }); i >= 0 {
		t.Logf("the servers' logs:\n%s", r.logsBefore(violations[i].At))
	}
	return newTally(r.injections(), history.Holds, violations)
}

// leftovers returns the keys that remain, but for markers, token counters, eviction
// records with the few entries that later acquires have yet to sweep, and wait
// lists that will expire, in which killed workers stay for minutes.
func (r *run) leftovers(t *testing.T) (keys []string) {
	t.Helper()
	const few = 8
	for _, s := range primaries(r) {
		keys = append(keys, slices.DeleteFunc(harness.WithoutCounters(s.Keys(t)), func(key string) bool {
			isWaitList := strings.HasPrefix(key, "holdfast_waiters:") || strings.HasPrefix(key, "holdfast_front:")
			return isWaitList && s.Must(t, "PTTL", key).Int != -1 ||
				strings.HasPrefix(key, "holdfast_leases:") && s.Must(t, "HLEN", key).Int <= few
		})...)
	}
	return keys
}

// faultsBefore lists the faults that may have led to something seen at a moment.
// The storm must be over.
func (r *run) faultsBefore(at time.Time) string {
	var list strings.Builder
	recent := Span{at.Add(-3 * longLease), at}
	for _, f := range slices.Concat(r.injected, r.missed) {
		if f.class != onWorker && f.meets(recent) {
			fmt.Fprintf(&list, "  %v: %s\n", f.Span, f.name)
		}
	}
	for _, gap := range r.gaps {
		if gap.meets(recent) {
			fmt.Fprintf(&list, "  %v: %s\n", gap.Span, gap.Exception)
		}
	}
	for _, h := range r.hosts {
		_, absences := h.history()
		for _, absence := range absences {
			if absence.meets(recent) {
				fmt.Fprintf(&list, "  %v: a fault on %s\n", absence, h.job.Host)
			}
		}
	}
	return list.String()
}

// logsBefore merges what the servers logged around a moment.
func (r *run) logsBefore(at time.Time) string {
	const stamp = "02 Jan 2006 15:04:05.000"
	var lines []string
	for _, s := range slices.Concat(r.nodes, r.others) {
		for line := range strings.Lines(s.Log()) {
			process, rest, _ := strings.Cut(line, " ")
			when, err := time.ParseInLocation(stamp, rest[:min(len(rest), len(stamp))], time.Local)
			if err == nil && at.Sub(when) < 3*longLease && when.Sub(at) < lease {
				lines = append(lines, fmt.Sprintf("  %s %d %s%s", when.Format(clockFormat), s.Port, process, rest[len(stamp):]))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
