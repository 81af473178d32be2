package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestSingleFlightFillsOnce(t *testing.T) {
	s := harness.Alone(t, 1)
	const callers = 20
	parties := []*harness.Party{s.Party(), s.Party()}
	processes := []*flights{{client: parties[0].Client}, {client: parties[1].Client}}
	var cache atomic.Pointer[string]
	get := func() (string, bool) {
		if value := cache.Load(); value != nil {
			return *value, true
		}
		return "", false
	}
	var fills, failures atomic.Int32
	failed := errors.New("the first fill fails")
	fill := func(context.Context) (string, error) {
		if fills.Add(1) > 1 {
			value := "value"
			cache.Store(&value)
			return value, nil
		}
		if !redistest.Poll(redistest.Patience, func() bool {
			return parties[0].Stats().Failed.Busy+parties[1].Stats().Failed.Busy > 0
		}) {
			s.Error("the other process did not find the lock busy")
		}
		return "", failed
	}
	harness.InParallel(s, callers, func(i int) error {
		value, err := processes[i%2].cached(s.Context(), "k", get, fill)
		if errors.Is(err, failed) {
			failures.Add(1)
		} else if err != nil || value != "value" {
			return fmt.Errorf("got %q, %w", value, err)
		}
		return nil
	})
	harness.Equal(s, "fills and failures", []int32{2, 1}, []int32{fills.Load(), failures.Load()})
	s.WantKeys()
}

func TestCacheIsFilledDuringAQuarantine(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	f := &flights{client: harness.Dial(t, redis.URL())}
	harness.Take(t.Context(), t, f.client.Mutex("other"))
	harness.Must(t, redis.Restart())
	redistest.Eventually(t, "the quarantine", func() bool { return errors.As(f.client.Ping(t.Context()), new(*lock.QuarantineError)) })

	var fills atomic.Int32
	var filled atomic.Bool
	get := func() (string, bool) { return "value", filled.Load() }
	harness.InParallel(t, 200, func(int) error {
		_, err := f.cached(t.Context(), "k", get, func(context.Context) (string, error) {
			fills.Add(1)
			time.Sleep(20 * time.Millisecond)
			filled.Store(true)
			return "value", nil
		})
		return err
	})
	harness.Equal(t, "fills", 1, fills.Load())
}
