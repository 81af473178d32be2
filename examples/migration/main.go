// Migration brings a schema up to date when several instances start at once. One
// applies the missing steps, and the others wait and then find nothing to do.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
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

	var version atomic.Int64 // stands for a table in the database
	db := schema{
		version: func(context.Context) (int, error) { return int(version.Load()), nil },
		apply: func(_ context.Context, step int) error {
			fmt.Println("applying step", step)
			version.Store(int64(step))
			return nil
		},
	}
	var instances sync.WaitGroup
	for range 3 {
		instances.Go(func() {
			if err := migrate(ctx, c, db, 2); err != nil {
				log.Panic(err)
			}
			fmt.Println("an instance starts to serve")
		})
	}
	instances.Wait()
}

// schema is what migrate needs of a database.
type schema struct {
	// version returns the last step that was applied.
	version func(context.Context) (int, error)
	// apply runs a step and records its number, in one transaction under ctx. If
	// the lock is lost, ctx ends and the step is rolled back. Make the record
	// conditional, as in UPDATE ... SET version = 5 WHERE version = 4, so that a
	// process that was frozen just before its commit cannot repeat a step.
	apply func(ctx context.Context, step int) error
}

// migrate returns once the schema has at least the version want.
func migrate(ctx context.Context, c *lock.Client, db schema, want int) error {
	// Most starts have nothing to do. They need no lock, and so do not wait for
	// Redis after a restart or failover.
	if have, err := db.version(ctx); err != nil || have >= want {
		return err
	}
	m := c.Mutex("migrate:orders", lock.Note(fmt.Sprint("to version ", want)), lock.MaxWait(15*time.Minute))
	return m.Do(ctx, func(ctx context.Context) error {
		// Read it again, since another instance may have held the lock meanwhile.
		have, err := db.version(ctx)
		for step := have + 1; step <= want && err == nil; step++ {
			err = db.apply(ctx, step)
		}
		return err
	})
}
