package main

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/lock/locktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// database lists the steps that were applied.
type database struct {
	mu      sync.Mutex
	applied []int
}

// schema calls before at the start of each step.
func (d *database) schema(before func(context.Context, int)) schema {
	return schema{
		version: func(context.Context) (int, error) {
			d.mu.Lock()
			defer d.mu.Unlock()
			return len(d.applied), nil
		},
		apply: func(ctx context.Context, step int) error {
			before(ctx, step)
			d.mu.Lock()
			defer d.mu.Unlock()
			err := ctx.Err()
			if err == nil {
				d.applied = append(d.applied, step)
			}
			return err
		},
	}
}

func TestEachStepRunsOnce(t *testing.T) {
	c, db := locktest.New(t), &database{}
	slowly := db.schema(func(context.Context, int) { time.Sleep(10 * time.Millisecond) })
	harness.InParallel(t, 5, func(int) error { return migrate(t.Context(), c.Client, slowly, 3) })
	harness.Equal(t, "the steps", []int{1, 2, 3}, db.applied)

	c.Outage()
	harness.Must(t, migrate(t.Context(), c.Client, slowly, 3))
}

func TestNextInstanceGoesOnAfterALoss(t *testing.T) {
	c, db := locktest.New(t), &database{}
	losing := db.schema(func(ctx context.Context, step int) {
		if step == 2 {
			c.Lose("migrate:orders")
			<-ctx.Done()
		}
	})
	harness.WantErr(t, migrate(t.Context(), c.Client, losing, 3), lock.ErrLost)
	harness.Equal(t, "the steps", []int{1}, db.applied)
	harness.Must(t, migrate(t.Context(), c.Client, db.schema(func(context.Context, int) {}), 3))
	harness.Equal(t, "the steps", []int{1, 2, 3}, db.applied)
}
