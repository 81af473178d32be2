package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestJobsShareTheBudget(t *testing.T) {
	s := harness.Alone(t, 1)
	parties := []*harness.Party{s.Party(), s.Party(), s.Party()}
	var used atomic.Int64
	harness.InParallel(s, 24, func(i int) error {
		size := 4 * (1 + i%8)
		return runJob(s.Context(), parties[i%3].Client, size, func(context.Context) error {
			defer used.Add(-int64(size))
			if n := used.Add(int64(size)); n > budget {
				return fmt.Errorf("%d permits are in use", n)
			}
			time.Sleep(10 * time.Millisecond)
			return nil
		})
	})
}

func TestJobLargerThanTheBudgetFails(t *testing.T) {
	s := harness.Alone(t, 1)
	harness.WantFailure(s, runJob(s.Context(), s.Party().Client, budget+1, func(context.Context) error { return nil }), "65")
}
