// Partitions shares partitions evenly among workers that come and go.
//
// Each worker holds a permit of a semaphore, which serves as the list of live
// workers. Its place in that list gives its share, and it keeps that many
// partitions with lock.Any. When a worker joins, the others give up only their
// excess. When one dies, its partitions move once its lease has run out.
//
// The list decides only the shares. Each partition's own lock keeps it to one
// worker, even while the workers disagree on the list.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/lock"
)

func main() {
	ctx := context.Background()
	c, err := lock.Dial(ctx, cmp.Or(os.Getenv("HOLDFAST_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	partitions := []string{"partition:0", "partition:1", "partition:2", "partition:3"}
	var workers sync.WaitGroup
	for _, worker := range []string{"a", "b"} {
		workers.Go(func() {
			balance(ctx, c, worker, partitions, func(ctx context.Context, partition string) {
				fmt.Println(worker, "takes", partition)
				<-ctx.Done()
				fmt.Println(worker, "gives up", partition)
			})
		})
	}
	workers.Wait()
}

// balance runs in every worker, under a unique name such as its pod's. work must
// return when its context ends.
func balance(ctx context.Context, c *lock.Client, worker string, partitions []string, work func(ctx context.Context, partition string)) {
	var members []*lock.Mutex
	for _, partition := range partitions {
		members = append(members, c.Mutex(partition))
	}
	anyPartition := lock.Any(members...)
	workers := c.Semaphore("workers", len(partitions), lock.Note(worker))

	keepTrying(ctx, func() error {
		return workers.Do(ctx, func(ctx context.Context) error {
			var running sync.WaitGroup
			defer running.Wait()
			ctx, stopAll := context.WithCancel(ctx)
			defer stopAll()

			var stops []context.CancelFunc // one for each partition of this worker's share
			for status, err := range workers.Watch(ctx) {
				if err != nil {
					return err
				}
				n, share := len(status.Holders), 0
				if rank := slices.IndexFunc(status.Holders, func(h lock.Holder) bool { return h.Note == worker }); rank >= 0 {
					share = (len(partitions) + n - 1 - rank) / n
				}
				for ; len(stops) > share; stops = stops[1:] {
					stops[0]()
				}
				for len(stops) < share {
					ctx, stop := context.WithCancel(ctx)
					stops = append(stops, stop)
					running.Go(func() { keepTrying(ctx, func() error { return workOnOne(ctx, anyPartition, work) }) })
				}
			}
			return nil
		})
	})
}

func workOnOne(ctx context.Context, anyPartition *lock.Mutex, work func(context.Context, string)) error {
	h, err := anyPartition.Lock(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.Context(), cancel)()
	work(ctx, h.Name())
	return h.Unlock()
}

// keepTrying calls f again a second after it returns, until ctx ends or the client is closed.
func keepTrying(ctx context.Context, f func() error) {
	for ctx.Err() == nil {
		if err := f(); errors.Is(err, lock.ErrClosed) {
			return
		} else if err != nil && ctx.Err() == nil {
			slog.Warn("trying again", "err", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}
