package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// A trial is entrants that are measured in turns.
type trial struct {
	title    string
	entrants []entrant
	rounds   int
	slice    time.Duration
	cold     bool // slices set up all that they use, so a warm-up would teach nothing

	// With contested figures, only the peers that lead at one of them after so
	// many rounds of heats go on. The heats count for nothing else.
	contested []metric
	heats     int

	// With released figures, the release takes its turns beside each entrant, and
	// the two are compared at these. Such a trial must be its workload's only one.
	released []metric
}

// An entrant is a contender under a load, or one case of a workload.
type entrant struct {
	name string
	peer bool // ratios are to the best of these
	open func() (runner, error)
}

// A runner measures an entrant, one slice at a time.
type runner interface {
	run(slice time.Duration) (sample, error)
	close()
}

// once is a runner that keeps nothing between slices.
type once func(slice time.Duration) (sample, error)

func (f once) run(slice time.Duration) (sample, error) { return f(slice) }
func (f once) open() (runner, error)                   { return f, nil }
func (once) close()                                    {}

// A sample is what one slice measured.
type sample map[metric]float64

// A result is every sample of one entrant.
type result struct {
	entrant
	runner  runner
	samples []sample
}

const (
	warmUp      = 50 * time.Millisecond // fills connection pools and script caches
	longestHeat = 300 * time.Millisecond
	smokeSlice  = 10 * time.Millisecond
)

// length returns a trial's rounds and slice, as the flags change them.
func (b *bench) length(rounds int, slice time.Duration) (int, time.Duration) {
	if b.smoke {
		return 1, smokeSlice
	}
	return cmp.Or(b.rounds, rounds), cmp.Or(b.slice, slice)
}

// conduct runs a trial. The results are in the order of the entrants.
func (b *bench) conduct(t trial) (results []*result, err error) {
	t.rounds, t.slice = b.length(t.rounds, t.slice)
	if b.smoke {
		t.cold, t.heats = true, 0
	}
	t.entrants = slices.DeleteFunc(t.entrants, func(e entrant) bool { return !b.rows.MatchString(e.name) })

	// Opening is mostly waiting, for a rival to be refused.
	opened := make([]*result, len(t.entrants))
	err = inParallel(len(opened), len(opened), func(i int) error {
		r, err := t.entrants[i].open()
		if err != nil {
			return fmt.Errorf("%s: %w", t.entrants[i].name, err)
		}
		opened[i] = &result{entrant: t.entrants[i], runner: r}
		return nil
	})
	for _, r := range opened {
		if r != nil {
			defer r.runner.close()
		}
	}
	if err != nil {
		return nil, err
	}

	if b.parent != nil {
		return nil, b.parent.serveSlices(opened)
	}
	if len(t.released) == 0 || b.twin == nil {
		return b.takeTurns(t, opened)
	}
	rivals, err := b.twin.rivals(b.workload, opened, t.released)
	if err != nil {
		return nil, err
	}
	_, err = b.takeTurns(t, slices.Concat(opened, rivals))
	_, ending := ask(b.twin.link, order{})
	if err := errors.Join(err, ending); err != nil {
		return nil, err
	}
	b.besideRelease(t, opened, rivals)
	return opened, nil
}

// takeTurns runs a trial's warm-up, heats and rounds, and returns those who went
// through them all.
func (b *bench) takeTurns(t trial, results []*result) ([]*result, error) {
	if !t.cold {
		if err := alternate(results, 1, max(warmUp, t.slice/10)); err != nil {
			return nil, err
		}
	}
	if t.heats > 0 {
		if err := alternate(results, t.heats, min(t.slice, longestHeat)); err != nil {
			return nil, err
		}
		b.detail(t.title+": heats", results)
		results = finalists(results, t.contested)
	}
	if err := alternate(results, t.rounds, t.slice); err != nil {
		return nil, err
	}
	b.detail(fmt.Sprintf("%s (%d × %v)", t.title, t.rounds, t.slice), results)
	return results, nil
}

// alternate replaces the results' samples. Each round has a new order, so that a
// noisy machine treats all alike.
func alternate(results []*result, rounds int, slice time.Duration) error {
	for _, r := range results {
		r.samples = nil
	}
	for range rounds {
		for _, i := range rand.Perm(len(results)) {
			r := results[i]
			s, err := r.measure(slice)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			r.samples = append(r.samples, s)
		}
	}
	return nil
}

func (r *result) measure(slice time.Duration) (sample, error) {
	runtime.GC() // so that nobody pays for another's garbage
	return r.runner.run(slice)
}

// finalists keeps, of the peers, the best two at the first figure and the best at
// each other one.
func finalists(results []*result, figures []metric) []*result {
	var kept []*result
	for i, m := range figures {
		peers, places := ranked(results, m), 1
		if i == 0 {
			places = 2
		}
		kept = append(kept, peers[:min(places, len(peers))]...)
	}
	return slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return r.peer && !slices.Contains(kept, r) })
}

// ranked returns the peers that measured m, best first.
func ranked(results []*result, m metric) []*result {
	peers := slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return !r.peer || len(r.values(m)) == 0 })
	slices.SortFunc(peers, func(a, b *result) int { return cmp.Compare(a.median(m), b.median(m)) })
	if m.moreIsBetter {
		slices.Reverse(peers)
	}
	return peers
}

// named returns the result of that name, or one with no samples if it did not run.
func named(results []*result, name string) *result {
	for _, r := range results {
		if r.name == name {
			return r
		}
	}
	return &result{}
}

// values returns an entrant's measurements of m, in rising order.
func (r *result) values(m metric) (values []float64) {
	for _, s := range r.samples {
		if v, ok := s[m]; ok {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

func (r *result) median(m metric) float64 { return quantile(r.values(m), 0.5) }

// quantile interpolates between sorted values. Of none it is NaN.
func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return math.NaN()
	}
	whole, part := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + part*(above-below)
}
