package main

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock"
)

const (
	usualGoroutines = 32
	usualPermits    = 4
	everyone        = math.MaxInt // the capacity of a read lock
)

// A kind makes one kind of lock.
type kind func(c *lock.Client, name string) *lock.Mutex

func mutexOf(options ...lock.Option) kind {
	return func(c *lock.Client, name string) *lock.Mutex { return c.Mutex(name, options...) }
}

func reader(c *lock.Client, name string) *lock.Mutex { return c.RWMutex(name).Reader() }
func writer(c *lock.Client, name string) *lock.Mutex { return c.RWMutex(name).Writer() }

func semaphoreOf(permits int, options ...lock.Option) kind {
	return func(c *lock.Client, name string) *lock.Mutex { return c.Semaphore(name, permits, options...) }
}

// setOf makes a set, such as All, of n mutexes whose names start with the set's.
func setOf(combine func(...*lock.Mutex) *lock.Mutex, n int) kind {
	return func(c *lock.Client, name string) *lock.Mutex {
		members := make([]*lock.Mutex, n)
		for i := range members {
			members[i] = c.Mutex(name + ":" + strconv.Itoa(i))
		}
		return combine(members...)
	}
}

func kindWorkloads() []workload {
	on := func(name string, c contender) workload {
		return workload{"kinds/" + name, func(b *bench, s site) error { return b.kind(s, c) }}
	}
	return []workload{
		on("mutex", holdfast("Mutex", mutexOf())),
		on("fenced", holdfast("`Fenced()`", mutexOf(lock.Fenced()))),
		on("note-100", holdfast("`Note` of 100 bytes", mutexOf(lock.Note(strings.Repeat("x", 100))))),
		on("note-1000", holdfast("`Note` of 1,000 bytes", mutexOf(lock.Note(strings.Repeat("x", 1000))))),
		on("fair", holdfast("`Fair()`", mutexOf(lock.Fair()))),
		on("reentry", reentrant),
		on("reader", holdfast("Reader", reader).admitting(everyone)),
		on("writer", holdfast("Writer", writer)),
		on("semaphore", holdfast(fmt.Sprintf("Semaphore of %d", usualPermits), semaphoreOf(usualPermits)).admitting(usualPermits)),
		on("weight", holdfast(fmt.Sprintf("`Weight(2)` of %d permits", 2*usualPermits), weighted).admitting(usualPermits)),
		on("all-3", holdfast("`All` of 3", setOf(lock.All, 3))),
		on("all-30", holdfast("`All` of 30", setOf(lock.All, 30))),
		on("any-3", holdfast("`Any` of 3", setOf(lock.Any, 3)).admitting(3)),
		on("any-30", holdfast("`Any` of 30", setOf(lock.Any, 30)).admitting(30)),
		{"kinds/quorum", func(b *bench, _ site) error {
			s, err := b.servers.three()
			if err != nil {
				return err
			}
			return b.kind(s, quorum(s.servers.Addrs()))
		}},
	}
}

// kind prints one row: a name each and one name for all, at two sizes.
func (b *bench) kind(s site, c contender) error {
	t := trial{title: c.name, rounds: 5, slice: 100 * time.Millisecond, released: []metric{rate}}
	for _, shape := range []load{{clients: 1}, {clients: 4, hot: true}} {
		for _, goroutines := range []int{usualGoroutines, 10 * usualGoroutines} {
			l := shape
			l.goroutines, l.hold = max(b.size(goroutines), l.clients), b.holdFor(0)
			t.entrants = append(t.entrants, l.entrants(s, c.called(l.String()))...)
		}
	}
	return b.across("Every kind of lock, in ops/s", "Lock", t, rate)
}

// reentrant enters a mutex twice, and leaves it once before it is counted as held.
var reentrant = holdfastBy("Mutex, entered twice", func(c *lock.Client, name string) mutex {
	m := c.Mutex(name)
	return func(ctx context.Context) (held, error) {
		ctx = lock.WithOwner(ctx)
		outer, err := m.Lock(ctx)
		if err != nil {
			return nil, err
		}
		if err := m.Do(ctx, nothing); err != nil {
			_ = outer.Unlock() // the first error is the one to report
			return nil, err
		}
		return outer, nil
	}
})

// quorum has a client for each server, whether that is up or not.
func quorum(addrs []string) contender {
	return contender{name: "`Quorum` of " + count(len(addrs)), capacity: 1, dial: func(_ site, lease time.Duration) (client, error) {
		var clients []*lock.Client
		closeAll := func() {
			for _, c := range clients {
				c.Close()
			}
		}
		config := quiet
		config.Lazy = true
		for _, addr := range addrs {
			c, err := config.Dial(context.Background(), addr)
			if err != nil {
				closeAll()
				return client{}, err
			}
			clients = append(clients, c)
		}
		return client{close: closeAll, mutex: func(name string) mutex {
			var members []*lock.Mutex
			for _, c := range clients {
				members = append(members, c.Mutex(name, lock.Lease(lease)))
			}
			return locking(lock.Quorum(members...))
		}}, nil
	}}
}
