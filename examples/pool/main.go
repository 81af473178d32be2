// Pool runs jobs of different sizes within one budget that many processes share,
// such as the 64 GB of memory that a database can spare for reports.
//
// lock.Weight takes all of a job's permits or none. Taking them one by one would
// deadlock, once several jobs each had a part of what they need. Clients are served
// in order of arrival, so small jobs cannot starve a large one.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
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

	var jobs sync.WaitGroup
	for _, size := range []int{32, 8, 48, 16, 1} {
		jobs.Go(func() {
			err := runJob(ctx, c, size, func(context.Context) error {
				fmt.Printf("a job of %d GB starts\n", size)
				time.Sleep(100 * time.Millisecond)
				fmt.Printf("a job of %d GB ends\n", size)
				return nil
			})
			if err != nil {
				log.Panic(err)
			}
		})
	}
	jobs.Wait()
}

// budget must be the same in every process.
const budget = 64

// runJob waits until size permits are free, and holds them while job runs. The
// job's context ends if they are lost.
func runJob(ctx context.Context, c *lock.Client, size int, job func(context.Context) error) error {
	return c.Semaphore("reports:memory", budget, lock.Weight(size)).Do(ctx, job)
}
