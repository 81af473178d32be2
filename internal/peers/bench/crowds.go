package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/redistest/port"
	"github.com/holdfast/holdfast/lock"
)

func crowdWorkloads() []workload {
	return []workload{
		{"crowds/semaphore", fullSemaphores},
		{"crowds/clients", manyClients},
		{"crowds/quorum", quorumWaiters},
		{"crowds/waiting", waitingCrowds},
		{"crowds/idle", idleClients},
	}
}

func manyClients(b *bench, s site) error {
	// A trial for each size, so that the idle clients of one do not weigh on the other.
	for _, clients := range []int{b.size(100), b.size(500)} {
		l := load{goroutines: clients, clients: clients, hot: true, hold: b.holdFor(0)}
		err := b.list(trial{
			title: "Many clients on one name",
			entrants: l.entrants(s,
				holdfast(some(clients, "client")+", mutex", mutexOf()),
				holdfast(some(clients, "client")+", `Fair()`", mutexOf(lock.Fair())),
				holdfast(some(clients, "client")+", writer", writer),
				holdfast(fmt.Sprintf("%s, semaphore of %d", some(clients, "client"), usualPermits), semaphoreOf(usualPermits)).admitting(usualPermits),
			),
			rounds: 2, slice: time.Second,
		}, "Case", rate, scripts, redisCPU, longestWait)
		if err != nil {
			return err
		}
	}
	return nil
}

var extraGoroutines = metric{name: "most goroutines, beyond the callers"}

func quorumWaiters(b *bench, _ site) error {
	three, err := b.servers.three()
	if err != nil {
		return err
	}
	closed, err := port.Reserve() // nothing listens on it
	if err != nil {
		return err
	}
	defer closed.Release()
	two, third := siteOf(three.servers[:2]...), three.servers[2]

	t := trial{title: "Waiters on a `Quorum` of three", rounds: 2, slice: 600 * time.Millisecond, cold: true}
	for _, state := range []struct {
		name string
		addr string
		hung *redistest.Server
	}{
		{"all healthy", third.Addr, nil},
		{"one member dead", closed.Addr(), nil},
		{"one member hung", third.Addr, third},
	} {
		c := quorum(append(two.servers.Addrs(), state.addr))
		for _, waiters := range []int{4, b.size(100), b.size(1000)} {
			l := load{goroutines: waiters, clients: 1, hot: true, hold: b.holdFor(0)}
			run := once(func(slice time.Duration) (sample, error) { return l.onQuorum(two, c, state.hung, slice) })
			t.entrants = append(t.entrants, entrant{name: fmt.Sprintf("%s, %s", some(waiters, "waiter"), state.name), open: run.open})
		}
	}
	return b.list(t, "Case", rate, longestWait, extraGoroutines)
}

// onQuorum runs one slice on new clients, so that no case inherits another's
// backlog. The hung member, if any, is stopped once they have connected.
func (l load) onQuorum(s site, c contender, hung *redistest.Server, slice time.Duration) (_ sample, err error) {
	before := runtime.NumGoroutine()
	f, err := c.connect(s, 1, defaultLease)
	if err != nil {
		return nil, err
	}
	defer awaitGoroutines(before)
	defer f.close()
	if hung != nil {
		if err := hung.Pause(); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, hung.Resume()) }()
	}

	peak := watchGoroutines()
	result, err := cycler{f, l}.run(slice)
	most := peak()
	if err != nil {
		return nil, err
	}
	result[extraGoroutines] = float64(max(0, most-before-l.goroutines))
	return result, nil
}

// watchGoroutines samples their number until peak is called.
func watchGoroutines() (peak func() int) {
	result := make(chan int)
	go func() {
		for most := 0; ; {
			most = max(most, runtime.NumGoroutine())
			select {
			case result <- most:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() int { return <-result }
}

// awaitGoroutines gives those of closed clients time to end.
func awaitGoroutines(atMost int) {
	redistest.Poll(time.Second, func() bool { return runtime.NumGoroutine() <= atMost })
}
