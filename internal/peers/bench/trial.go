package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// A trial is one table: entrants that are measured in turns, and their goals.
type trial struct {
	title    string
	metrics  []metric // the first also gets a column of ratios
	entrants []entrant
	goals    []goal
	rounds   int
	slice    time.Duration
	cold     bool // slices set up all that they use, so a warm-up would teach nothing
}

// An entrant is one row of a trial.
type entrant struct {
	name     string
	baseline bool // ratios are to the best of these
	open     func() (runner, error)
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
	warmUp     = 100 * time.Millisecond // fills connection pools and script caches
	smokeSlice = 20 * time.Millisecond
)

// conduct runs a trial and prints it.
func (b *bench) conduct(t trial) error {
	t.rounds, t.slice = cmp.Or(b.rounds, t.rounds), cmp.Or(b.slice, t.slice)
	if b.smoke {
		t.rounds, t.slice, t.cold = 1, smokeSlice, true
	}

	var results []*result
	for _, e := range t.entrants {
		if !b.contenders.MatchString(e.name) {
			continue
		}
		r, err := e.open()
		if err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		defer r.close()
		if !t.cold {
			if _, err := r.run(warmUp); err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
		}
		results = append(results, &result{entrant: e, runner: r})
	}

	for range t.rounds {
		for _, i := range rand.Perm(len(results)) {
			r := results[i]
			runtime.GC() // so that nobody pays for another's garbage
			s, err := r.runner.run(t.slice)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			r.samples = append(r.samples, s)
		}
	}
	b.report(t, results)
	return nil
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
