package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// dial stands in for lock.Dial(ctx, "redis://localhost:6379").
func dial() (c *lock.Client, stop func()) {
	server := miniredis.NewMiniRedis()
	if err := server.Start(); err != nil {
		log.Fatal(err)
	}
	c, err := lock.Config{Logger: slog.New(slog.DiscardHandler)}.Dial(context.Background(), server.Addr())
	if err != nil {
		log.Fatal(err)
	}
	return c, func() {
		_ = c.Close()
		server.Close()
	}
}

func Example() {
	c, stop := dial()
	defer stop()

	err := c.Mutex("orders:42").Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("shipping") // until done, or until ctx ends
		return ctx.Err()
	})
	fmt.Println(err)
	// Output:
	// shipping
	// <nil>
}

func ExampleMutex_TryLock() {
	c, stop := dial()
	defer stop()
	ctx, m := context.Background(), c.Mutex("report")

	h, err := m.TryLock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	_, err = m.TryLock(ctx)
	fmt.Println(errors.Is(err, lock.ErrBusy), h.Unlock())
	// Output: true <nil>
}

func ExampleFixedLease() {
	c, stop := dial()
	defer stop()

	err := c.Mutex("slow", lock.FixedLease(500*time.Millisecond)).Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done() // the work takes too long
		return nil
	})
	fmt.Println(err)
	fmt.Println(errors.Is(err, lock.ErrLost), errors.Is(err, watchdog.Expired))
	// Output:
	// holdfast: "slow": lock lost: expired
	// true true
}

func ExampleFenced() {
	c, stop := dial()
	defer stop()

	var newest int64 // the resource keeps this
	m := c.Mutex("report", lock.Fenced())
	for range 2 {
		err := m.Do(context.Background(), func(ctx context.Context) error {
			token, ok := m.Token(ctx)
			if !ok {
				return errors.New("the lock has no fencing token")
			}
			if token < newest {
				return errors.New("a later holder has written")
			}
			newest = token
			return nil
		})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
}

func ExampleWithOwner() {
	c, stop := dial()
	defer stop()
	m := c.Mutex("orders:42")

	err := m.Do(lock.WithOwner(context.Background()), func(ctx context.Context) error {
		return m.Do(ctx, func(ctx context.Context) error {
			status, err := m.Status(ctx)
			if err == nil {
				fmt.Println("hold count:", status.Holders[0].Count)
			}
			return err
		})
	})
	fmt.Println(err)
	// Output:
	// hold count: 2
	// <nil>
}

func ExampleClient_RWMutex() {
	c, stop := dial()
	defer stop()
	ctx, rw := context.Background(), c.RWMutex("catalog")

	_ = rw.Reader().Do(ctx, func(context.Context) error {
		fmt.Println("second reader:", rw.Reader().Do(ctx, func(context.Context) error { return nil }))
		_, err := rw.Writer().TryLock(ctx)
		fmt.Println("writer:", err)
		return nil
	})
	// Output:
	// second reader: <nil>
	// writer: holdfast: "catalog": lock is busy
}

func ExampleClient_Semaphore() {
	c, stop := dial()
	defer stop()

	for range 3 {
		_, err := c.Semaphore("exports", 2).TryLock(context.Background())
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// holdfast: "exports": lock is busy
}

func ExampleAll() {
	c, stop := dial()
	defer stop()

	both := lock.All(c.Mutex("account:bob"), c.Mutex("account:ann"))
	err := both.Do(context.Background(), func(ctx context.Context) error {
		status, err := both.Status(ctx)
		for _, member := range status.Members {
			fmt.Println(member.Name, member.Locked())
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// account:ann true
	// account:bob true
	// <nil>
}

func ExampleMutex_TryDo() {
	c, stop := dial()
	defer stop()
	m := c.Mutex("cron:nightly", lock.MinHold(5*time.Minute))

	for range 2 { // as on two hosts
		ran, err := m.TryDo(context.Background(), func(context.Context) error { return nil })
		fmt.Println(ran, err)
	}
	// Output:
	// true <nil>
	// false <nil>
}

func ExampleAny() {
	c, stop := dial()
	defer stop()
	ctx, device := context.Background(), lock.Any(c.Mutex("gpu:0"), c.Mutex("gpu:1"))

	_ = c.Mutex("gpu:0").Do(ctx, func(context.Context) error {
		h, err := device.Lock(ctx)
		if err != nil {
			return err
		}
		fmt.Println(h.Name())
		return h.Unlock()
	})
	// Output: gpu:1
}

func ExampleMutex_Watch() {
	c, stop := dial()
	defer stop()
	ctx := context.Background()

	leader, err := c.Mutex("leader", lock.Note("10.0.0.7:8080")).Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	for status, err := range c.Mutex("leader").Watch(ctx) {
		if err != nil || len(status.Holders) == 0 {
			fmt.Println("no leader:", err)
			break
		}
		fmt.Println("the leader is at", status.Holders[0].Note)
		_ = leader.Unlock()
	}
	// Output:
	// the leader is at 10.0.0.7:8080
	// no leader: <nil>
}

func ExampleMutex_WaitFree() {
	c, stop := dial()
	defer stop()
	ctx, m := context.Background(), c.Mutex("migration")

	h, err := m.Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	go func() {
		fmt.Println("migrated")
		_ = h.Unlock()
	}()
	err = m.WaitFree(ctx)
	fmt.Println("serving:", err)
	// Output:
	// migrated
	// serving: <nil>
}

func ExampleHeld_Detach() {
	c, stop := dial()
	defer stop()
	ctx, m := context.Background(), c.Mutex("export:42")

	h, err := m.Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	ticket, err := h.Detach(ctx)
	fmt.Println("detached:", err)

	// The ticket travels with the job, to any process.
	h, err = m.Resume(ctx, ticket)
	fmt.Println("resumed:", err)
	_, err = m.Resume(ctx, ticket)
	fmt.Println("spent:", errors.Is(err, lock.ErrTicket))
	fmt.Println("unlocked:", h.Unlock())
	// Output:
	// detached: <nil>
	// resumed: <nil>
	// spent: true
	// unlocked: <nil>
}

func ExampleMutex_Revoke() {
	c, stop := dial()
	defer stop()
	ctx, m := context.Background(), c.Mutex("import", lock.Lease(3*time.Second))

	h, err := m.Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	go func() {
		<-h.Context().Done()
		fmt.Println("stopping:", context.Cause(h.Context()))
		_ = h.Unlock()
	}()
	_, err = m.Revoke(ctx)
	fmt.Println("stopped:", err)
	// Output:
	// stopping: holdfast: "import": lock lost: revoked
	// stopped: <nil>
}
