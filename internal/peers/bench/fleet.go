package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

var errTwoHolders = errors.New("more holders at once than the lock allows")

// A fleet is the clients of one contender.
type fleet struct {
	site     site
	clients  []client
	capacity int
}

// open dials n clients at once, since each may have to wait on a young server.
func (c contender) open(s site, n int, lease time.Duration) (fleet, error) {
	f := fleet{site: s, capacity: c.capacity, clients: make([]client, n)}
	err := inParallel(min(n, manyGoroutines), n, func(i int) (err error) {
		f.clients[i], err = c.dial(s, lease)
		return err
	})
	if err != nil {
		f.close()
		return fleet{}, err
	}
	return f, nil
}

// connect is open, once the contender has shown that it excludes.
func (c contender) connect(s site, n int, lease time.Duration) (fleet, error) {
	f, err := c.open(s, max(n, 2), lease)
	if err != nil {
		return fleet{}, err
	}
	if err := f.checkExclusion(); err != nil {
		f.close()
		return fleet{}, err
	}
	fleet{clients: f.clients[n:]}.close()
	f.clients = f.clients[:n]
	return f, nil
}

func (f fleet) close() {
	var closing sync.WaitGroup
	for _, c := range f.clients {
		if c.close != nil { // it is nil if the dial failed
			closing.Go(c.close)
		}
	}
	closing.Wait()
}

// checkExclusion fails if one client can take a name that another has filled.
// Workloads on distinct names would never show that by themselves.
func (f fleet) checkExclusion() (err error) {
	if f.capacity == everyone {
		return nil
	}
	name, holds := freshName(), make([]held, f.capacity)
	ctx, cancel := giveUpAfter(redistest.Patience)
	defer cancel()
	for i := range holds {
		if holds[i], err = f.clients[0].mutex(name)(ctx); err != nil {
			return err
		}
	}
	brief, cancel := giveUpAfter(30 * time.Millisecond)
	defer cancel()
	if _, err := f.clients[1].mutex(name)(brief); err == nil {
		return errTwoHolders
	}
	return inParallel(1, len(holds), func(i int) error { return holds[i].Unlock() })
}

// giveUpAfter is context.WithTimeout without the deadline, which rueidislock
// would take for the lease.
func giveUpAfter(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(d, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

var (
	namesUsed  atomic.Int64
	nameLength int // set by its flag
)

// freshName returns a name that no earlier slice can have left locked.
func freshName() string {
	const prefix = "bench:"
	serial := strconv.FormatInt(namesUsed.Add(1), 10)
	return prefix + strings.Repeat("x", max(0, nameLength-len(prefix)-len(serial))) + serial
}

func freshNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = freshName()
	}
	return names
}

// inParallel calls work(0) to work(n-1) from so many goroutines. A goroutine
// stops at its first error, and one of the errors is returned.
func inParallel(goroutines, n int, work func(i int) error) error {
	errs := make([]error, goroutines)
	var group sync.WaitGroup
	for g := range goroutines {
		group.Go(func() {
			for i := g; i < n && errs[g] == nil; i += goroutines {
				errs[g] = work(i)
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}
