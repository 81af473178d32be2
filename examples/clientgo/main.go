// Clientgo has the shape of Kubernetes' client-go leader election, for a
// controller that moves to holdfast.
//
//	client-go           holdfast
//	LeaseLock           c.Mutex(name)
//	Identity            lock.Note(identity)
//	LeaseDuration       lock.Lease(d)
//	RenewDeadline       none: the leader's context ends at seven eighths of the lease
//	RetryPeriod         none: a release wakes the next candidate
//	ReleaseOnCancel     always, but only after OnStartedLeading has returned
//
// A Kubernetes Lease and a lock in Redis do not exclude each other, so move in two
// deploys. In the first, call run from client-go's OnStartedLeading, so that a
// leader holds both. Once no older pod is left, the second drops client-go.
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

	ctx, shutDown := context.WithCancel(ctx)
	defer shutDown()
	err = run(ctx, c, "pod-a", callbacks{
		OnStartedLeading: func(ctx context.Context) {
			fmt.Println("leading")
			time.AfterFunc(200*time.Millisecond, shutDown)
			<-ctx.Done()
		},
		OnStoppedLeading: func() { fmt.Println("stopped leading") },
		OnNewLeader:      func(identity string) { fmt.Println("the leader is", identity) },
	})
	if err != nil {
		log.Panic(err)
	}
}

type callbacks struct {
	// OnStartedLeading must do the leader's work, and return only when that has
	// stopped. Unlike client-go, run gives up the lock when it returns.
	OnStartedLeading func(context.Context)
	// OnStoppedLeading is called only after OnStartedLeading.
	OnStoppedLeading func()
	OnNewLeader      func(identity string)
}

// run stands for leaderelection.RunOrDie. It returns when ctx ends or the
// leadership does, and its error matches lock.ErrLost if that was lost.
func run(ctx context.Context, c *lock.Client, identity string, on callbacks) error {
	m := c.Mutex("leader:controller", lock.Lease(15*time.Second), lock.Note(identity))
	var observer sync.WaitGroup
	defer observer.Wait()
	observing, stop := context.WithCancel(ctx)
	defer stop()
	observer.Go(func() { observe(observing, m, on.OnNewLeader) })

	return m.Do(ctx, func(ctx context.Context) error {
		defer on.OnStoppedLeading()
		on.OnStartedLeading(ctx)
		return nil
	})
}

func observe(ctx context.Context, m *lock.Mutex, onNewLeader func(identity string)) {
	var last string
	for status, err := range m.Watch(ctx) {
		if err == nil && len(status.Holders) == 1 && status.Holders[0].Note != last {
			last = status.Holders[0].Note
			onNewLeader(last)
		}
	}
}
