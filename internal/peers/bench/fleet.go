package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

var errTwoHolders = errors.New("two holders at once")

// A fleet is the clients of one contender.
type fleet struct {
	site    site
	clients []client
}

// connect dials n clients, once the contender has shown that it excludes.
func (c contender) connect(s site, n int, lease time.Duration) (fleet, error) {
	f := fleet{site: s}
	for range max(n, 2) {
		next, err := c.dial(s.addr, lease)
		if err != nil {
			f.close()
			return fleet{}, err
		}
		f.clients = append(f.clients, next)
	}
	if err := checkExclusion(f.clients[0], f.clients[1]); err != nil {
		f.close()
		return fleet{}, err
	}
	fleet{clients: f.clients[n:]}.close()
	f.clients = f.clients[:n]
	return f, nil
}

func (f fleet) close() {
	for _, c := range f.clients {
		c.close()
	}
}

// checkExclusion fails if one client can take a name that another holds.
// Workloads on distinct names would never show that by themselves.
func checkExclusion(holder, rival client) error {
	name := freshName()
	ctx, cancel := giveUpAfter(redistest.Patience)
	defer cancel()
	h, err := holder.mutex(name)(ctx)
	if err != nil {
		return err
	}
	brief, cancel := giveUpAfter(30 * time.Millisecond)
	defer cancel()
	if _, err := rival.mutex(name)(brief); err == nil {
		return errTwoHolders
	}
	return h.Unlock()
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

var namesUsed atomic.Int64

// freshName returns a name that no earlier slice can have left locked.
func freshName() string { return "bench:" + strconv.FormatInt(namesUsed.Add(1), 10) }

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
