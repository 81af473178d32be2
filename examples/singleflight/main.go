// Singleflight has one caller fill a cache entry when many, in many processes,
// miss it at once.
//
// The lock only saves work here, so the cache is filled without it while Redis
// is away or has paused grants. Each process then fills the entry once.
package main

import (
	"cmp"
	"context"
	"errors"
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

	var cache sync.Map // stands for a cache that the processes share
	get := func() (string, bool) {
		value, ok := cache.Load("price")
		return fmt.Sprint(value), ok
	}
	fill := func(context.Context) (string, error) {
		fmt.Println("filling the cache")
		cache.Store("price", "42")
		return "42", nil
	}
	f := &flights{client: c}
	var callers sync.WaitGroup
	for range 200 {
		callers.Go(func() {
			if _, err := f.cached(ctx, "price", get, fill); err != nil {
				log.Panic(err)
			}
		})
	}
	callers.Wait()
}

// flights lets one caller of this process at a time deal with a missing key.
type flights struct {
	client *lock.Client
	active sync.Map // for each such key, a channel that is closed when that caller is done
}

// cached returns the value from get, or else from fill, which must also store it.
// If fill fails, only its own caller gets the error, and another one tries next.
func (f *flights) cached(ctx context.Context, key string, get func() (string, bool), fill func(context.Context) (string, error)) (string, error) {
	done := make(chan struct{})
	for {
		if value, ok := get(); ok {
			return value, nil
		}
		other, taken := f.active.LoadOrStore(key, done)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	defer close(done)
	defer f.active.Delete(key)
	return fillOnce(ctx, f.client.Mutex("fill:"+key), get, fill)
}

// fillOnce fills the entry, or waits for the process that does.
func fillOnce(ctx context.Context, m *lock.Mutex, get func() (string, bool), fill func(context.Context) (string, error)) (value string, _ error) {
	getOrFill := func(ctx context.Context) (err error) {
		var ok bool
		if value, ok = get(); !ok { // another process may have just finished
			value, err = fill(ctx)
		}
		return err
	}
	for {
		ran, err := m.TryDo(ctx, getOrFill)
		if !ran && errors.Is(err, lock.ErrUnavailable) {
			err = getOrFill(ctx)
			return value, err
		}
		if ran || err != nil {
			return value, err
		}
		// WaitFree would sit out an outage, so look again every second. Whatever
		// ended the wait, the next TryDo meets it too.
		waiting, cancel := context.WithTimeout(ctx, time.Second)
		_ = m.WaitFree(waiting)
		cancel()
		if value, ok := get(); ok {
			return value, nil
		}
	}
}
