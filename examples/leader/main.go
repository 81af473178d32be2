// Leader elects one of several processes, and tells the others its address.
// Here three goroutines stand for the processes, and stop one after another.
//
// At shutdown, cancel the context, wait for node to return, and only then close
// the client. The next leader then starts within milliseconds. A process that
// exits first leaves the name taken for the rest of the lease, as a crash does.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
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

	var nodes sync.WaitGroup
	for _, addr := range []string{"10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"} {
		ctx, shutDown := context.WithCancel(ctx)
		lead := func(ctx context.Context) error {
			fmt.Println(addr, "leads")
			time.AfterFunc(300*time.Millisecond, shutDown)
			<-ctx.Done()
			return nil
		}
		nodes.Go(func() {
			node(ctx, c, addr, lead, func(leader string) { fmt.Printf("%s sees the leader %q\n", addr, leader) })
		})
	}
	nodes.Wait()
}

// node runs in every process. One at a time is in lead, which must return when its
// context ends. leaderIs gets the leader's address after each change, or "" while
// there is none. That address may be out of date when it is used, so a node that
// is not in lead must refuse a leader's requests.
func node(ctx context.Context, c *lock.Client, addr string, lead func(context.Context) error, leaderIs func(addr string)) {
	m := c.Mutex("leader:billing", lock.Note(addr))
	var follower sync.WaitGroup
	defer follower.Wait()
	follower.Go(func() { keepTrying(ctx, func() error { return follow(ctx, m, leaderIs) }) })
	keepTrying(ctx, func() error { return m.Do(ctx, lead) })
}

func follow(ctx context.Context, m *lock.Mutex, leaderIs func(addr string)) error {
	for status, err := range m.Watch(ctx) {
		if err != nil {
			return err
		}
		if len(status.Holders) == 1 && !status.Holders[0].Revoked {
			leaderIs(status.Holders[0].Note)
		} else {
			leaderIs("")
		}
	}
	return nil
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
