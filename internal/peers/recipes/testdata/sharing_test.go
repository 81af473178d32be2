package recipes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestLeaderHandsOverAtShutdown(t *testing.T) {
	s := harness.Alone(t, 1)
	var leaders atomic.Int32
	var views sync.Map
	elected, stops := make(chan string, 10), map[string]func(){}
	for _, addr := range []string{"a:1", "b:2", "c:3"} {
		c := s.Party().Client
		lead := func(ctx context.Context) error {
			if leaders.Add(1) > 1 {
				s.Error("two leaders")
			}
			defer leaders.Add(-1)
			elected <- addr
			<-ctx.Done()
			return nil
		}
		stops[addr] = start(s, func(ctx context.Context) {
			defer c.Close()
			node(ctx, c, addr, lead, func(leader string) { views.Store(addr, leader) })
		})
	}
	awaitViews := func(leader string) {
		for addr := range stops {
			redistest.Eventually(s, addr+" to learn of "+leader, func() bool {
				view, _ := views.Load(addr)
				return view == leader
			})
		}
	}
	leader := redistest.Receive(s, "a leader", elected)
	awaitViews(leader)
	for len(stops) > 1 {
		began := time.Now()
		stops[leader]()
		delete(stops, leader)
		leader = redistest.Receive(s, "the next leader", elected)
		s.Logf("handed over in %v", time.Since(began))
		harness.WantWithin(s, "the hand-over, which by expiry takes over 6 s", time.Since(began), 0, 5*time.Second)
		awaitViews(leader)
	}

	// A revoked leader steps down, and stands again.
	_, err := s.Party().Mutex("leader:billing").Revoke(s.Context())
	s.Must(err)
	awaitViews(redistest.Receive(s, "the leader to return", elected))
	stops[leader]()
	s.WantKeys()
}

func TestJobIsLockedFromSubmitToFinish(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	api, ticket := s.Party(), ""
	enqueue := func(_, queued string) error {
		ticket = queued
		return nil
	}
	s.Must(submit(s.Context(), api.Client, "ann", enqueue))
	s.Must(api.Shutdown(s.Context()))
	harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", enqueue), lock.ErrBusy)

	failed := errors.New("the export failed")
	export := func(ctx context.Context) error {
		harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", enqueue), lock.ErrBusy)
		status := s.Status(s.A.Mutex("export:ann"))
		harness.Equal(s, "the note", "running", status.Holders[0].Note)
		harness.WantWithin(s, "the worker's lease", status.TTL, 0, 30*time.Second)
		return failed
	}
	harness.WantErr(s, finish(s.Context(), s.B.Client, "ann", ticket, export), failed)
	harness.WantErr(s, finish(s.Context(), s.B.Client, "ann", ticket, export), lock.ErrTicket)

	full := errors.New("the queue is full")
	harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", func(string, string) error { return full }), full)
	s.Key = "export:ann"
	s.WantNothingLeft()
}

func TestPartitionsEvenOut(t *testing.T) {
	s := harness.Alone(t, 1)
	var partitions []string
	for i := range 64 {
		partitions = append(partitions, fmt.Sprint("partition:", i))
	}
	var mu sync.Mutex
	owners, moves := map[string]string{}, 0
	join := func(worker string) (p *harness.Party, stop func()) {
		p = s.ProxiedWith(lock.Config{Defaults: []lock.Option{lock.Lease(4 * time.Second)}})
		return p, start(s, func(ctx context.Context) {
			balance(ctx, p.Client, worker, partitions, func(ctx context.Context, partition string) {
				mu.Lock()
				if other, taken := owners[partition]; taken {
					s.Errorf("%s and %s both have %s", other, worker, partition)
				}
				owners[partition] = worker
				moves++
				mu.Unlock()
				<-ctx.Done()
				mu.Lock()
				delete(owners, partition)
				mu.Unlock()
			})
		})
	}
	awaitShares := func(after string, want ...int) {
		s.Helper()
		began := time.Now()
		var got []int
		redistest.Poll(redistest.Patience, func() bool {
			mu.Lock()
			defer mu.Unlock()
			shares := map[string]int{}
			for _, worker := range owners {
				shares[worker]++
			}
			got = slices.Sorted(maps.Values(shares))
			return slices.Equal(got, want)
		})
		harness.Equal(s, "the shares after "+after, want, got)
		mu.Lock()
		defer mu.Unlock()
		s.Logf("after %s: %v in %v, with %d partitions started", after, got, time.Since(began).Round(time.Millisecond), moves)
		moves = 0
	}

	dying, _ := join("a")
	_, leave := join("b")
	join("c")
	join("d")
	awaitShares("the start", 16, 16, 16, 16)
	dying.Die()
	awaitShares("a death", 21, 21, 22)
	join("e")
	awaitShares("a join", 16, 16, 16, 16)
	dying.Heal()
	awaitShares("a return", 12, 13, 13, 13, 13)
	leave()
	awaitShares("a shutdown", 16, 16, 16, 16)
}

func TestSingleFlightFillsOnce(t *testing.T) {
	s := harness.Alone(t, 1)
	const callers = 20
	parties := []*harness.Party{s.Party(), s.Party()}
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
			return parties[0].Stats().Failed.Busy+parties[1].Stats().Failed.Busy == callers-1
		}) {
			s.Error("the other callers did not all find the lock busy")
		}
		return "", failed
	}
	harness.InParallel(s, callers, func(i int) error {
		value, err := cached(s.Context(), parties[i%2].Client, "k", get, fill)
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
