package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestPartitionsEvenOut(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 1)
	var partitions []string
	for i := range 64 {
		partitions = append(partitions, fmt.Sprint("partition:", i))
	}
	var mu sync.Mutex
	owners, moves := map[string]string{}, 0
	join := func(worker string) (p *harness.Party, stop func()) {
		p = s.ProxiedWith(lock.Config{Defaults: []lock.Option{lock.Lease(4 * time.Second)}})
		return p, harness.Process(s, func(ctx context.Context) {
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
