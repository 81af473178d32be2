package main

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// An operation is one call or one run of a program, by the given goroutine.
type operation func(ctx context.Context, goroutine int) error

// repeat has so many goroutines do op again and again. Each does it at least
// once, and the slice is drawn out until the last has finished.
func (s site) repeat(goroutines int, slice time.Duration, op operation) (sample, error) {
	ctx, cancel := context.WithTimeout(context.Background(), slice+redistest.Patience)
	defer cancel()
	times := make([][]float64, goroutines)
	used, err := s.measure(func() error {
		end := time.Now().Add(slice)
		return inParallel(goroutines, goroutines, func(g int) error {
			ctx, cancel := context.WithCancel(ctx) // a shared one has a contended mutex
			defer cancel()
			for start := time.Now(); len(times[g]) == 0 || start.Before(end); start = time.Now() {
				if err := op(ctx, g); err != nil {
					return err
				}
				times[g] = append(times[g], micros(time.Since(start)))
			}
			return nil
		})
	})
	all := slices.Concat(times...)
	result := used.per(int64(len(all)))
	maps.Copy(result, timings(all))
	return result, err
}

// timings summarizes times in µs.
func timings(times []float64) sample {
	slices.Sort(times)
	return sample{medianTime: quantile(times, 0.5), tailTime: quantile(times, 0.99)}
}
