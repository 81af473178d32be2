package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/tap"
	"github.com/holdfast/holdfast/lock"
)

var (
	idleCommands = metric{name: "commands/s"}
	idleClient   = metric{name: "client, % of a core"}
	idleRedis    = metric{name: "Redis, % of a core"}
	served       = metric{name: "waiters served/s afterwards", moreIsBetter: true}
	idleDials    = metric{name: "dials/s"}
)

// idleSlice has one renewal of each default lease in it.
const idleSlice = defaultLease / 3

func waitingCrowds(b *bench, s site) error {
	n, clients := b.size(10_000), b.size(100)
	return b.list(trial{
		title: "While nothing changes",
		entrants: []entrant{
			crowd{mutexOf(lock.Fair()), n, 1, time.Hour}.entrant(s, some(n, "fair waiter")+" on one name"),
			crowd{mutexOf(), n, n, defaultLease}.entrant(s, some(n, "waiter")+" on a name each, with the holders' renewals"),
			{name: some(clients, "client") + " that each hold a permit", open: once(func(slice time.Duration) (sample, error) {
				return holdPermits(s, clients, slice)
			}).open},
		},
		rounds: 1, slice: idleSlice, cold: true,
	}, "Case", idleCommands, idleClient, idleRedis, served)
}

// idle measures the background, after time for first tries and subscriptions.
func (s site) idle(slice time.Duration) (sample, error) {
	time.Sleep(slice / 5)
	used, err := s.watch(slice)
	return used.perSecond(), err
}

// A crowd is waiters on one client, for names that another client holds. It is
// measured while it waits for a slice, and then while each takes its turn.
type crowd struct {
	kind           kind
	waiters, names int
	lease          time.Duration // if no renewal falls within the slice, all traffic is the waiters'
}

func (c crowd) entrant(s site, name string) entrant {
	return entrant{name: name, open: once(func(slice time.Duration) (sample, error) { return c.wait(s, slice) }).open}
}

func (c crowd) wait(s site, slice time.Duration) (sample, error) {
	f, err := holdfast("", c.kind).connect(s, 2, c.lease)
	if err != nil {
		return nil, err
	}
	defer f.close()
	holder, waiter := f.clients[0], f.clients[1]
	ctx, cancel := context.WithTimeout(context.Background(), 2*slice+2*redistest.Patience)
	defer cancel()

	names, holds := freshNames(c.names), make([]held, c.names)
	holders := make([]atomic.Int32, c.names)
	err = inParallel(manyGoroutines, c.names, func(i int) (err error) {
		holds[i], err = holder.mutex(names[i])(ctx)
		holders[i].Add(1)
		return err
	})
	if err != nil {
		return nil, err
	}

	done := make(chan error, 1)
	go func() {
		done <- inParallel(c.waiters, c.waiters, func(i int) error {
			h, err := waiter.mutex(names[i%c.names])(ctx)
			if err != nil {
				return err
			}
			if holders[i%c.names].Add(1) > 1 {
				return errTwoHolders
			}
			holders[i%c.names].Add(-1)
			return h.Unlock()
		})
	}()
	if !redistest.Poll(redistest.Patience, func() bool { return waiter.holdfast.Stats().Waiters == c.waiters }) {
		return nil, errors.New("the waiters did not all begin to wait")
	}

	result, err := s.idle(slice)
	if err != nil {
		return nil, err
	}
	turns, err := s.measure(func() error {
		err := inParallel(manyGoroutines, c.names, func(i int) error {
			holders[i].Add(-1)
			return holds[i].Unlock()
		})
		return errors.Join(err, <-done)
	})
	result[served] = turns.per(int64(c.waiters))[rate]
	return result, err
}

func holdPermits(s site, clients int, slice time.Duration) (sample, error) {
	f, err := holdfast("", semaphoreOf(clients)).open(s, clients, defaultLease)
	if err != nil {
		return nil, err
	}
	defer f.close()
	ctx, cancel := context.WithTimeout(context.Background(), slice+redistest.Patience)
	defer cancel()
	name, holds := freshName(), make([]*lock.Held, clients)
	for i, c := range f.clients {
		if holds[i], err = c.holdfast.Semaphore(name, clients).Lock(ctx); err != nil {
			return nil, err
		}
		holds[i].Context()                         // as a holder that is to be told of a loss does
		time.Sleep(slice / time.Duration(clients)) // so that their renewals are spread out
	}
	result, err := s.idle(slice)
	return result, errors.Join(err, inParallel(clients, clients, func(i int) error { return holds[i].Unlock() }))
}

// idleClients counts at the client, since a deployment's servers also send each
// other commands. So all the cases can share one slice.
func idleClients(b *bench, single site) error {
	sentinel, err := b.servers.sentinel()
	if err != nil {
		return err
	}
	cluster, err := b.servers.cluster()
	if err != nil {
		return err
	}
	doomed, err := b.servers.launch(redistest.Config{})
	if err != nil {
		return err
	}
	cases := []struct {
		name, addr string
		traffic    tap.Tap
		before     tap.Counts
	}{
		{name: "One server", addr: single.addr},
		{name: "Sentinel", addr: sentinel.addr},
		{name: "Cluster of three", addr: cluster.addr},
		{name: "One server that is down", addr: doomed.Addr},
	}
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
	defer cancel()
	for i := range cases {
		config := quiet
		config.Dialer = cases[i].traffic.Dial
		c, err := config.Dial(ctx, cases[i].addr)
		if err != nil {
			return fmt.Errorf("%s: %w", cases[i].name, err)
		}
		defer c.Close()
		if err := c.Mutex(freshName()).Do(ctx, nothing); err != nil {
			return fmt.Errorf("%s: %w", cases[i].name, err)
		}
	}
	doomed.Kill()

	_, slice := b.length(1, idleSlice/2)
	time.Sleep(slice / 2) // for the backoff to grow
	for i := range cases {
		cases[i].before = cases[i].traffic.Counts()
	}
	time.Sleep(slice)
	t := table{"A client that holds and awaits nothing", []string{"Deployment"}, names([]metric{idleCommands, idleDials})}
	for i := range cases {
		sent := cases[i].traffic.Counts().Since(cases[i].before)
		b.out.row(t, cases[i].name, number(float64(sent.Commands)/slice.Seconds()), number(float64(sent.Dials)/slice.Seconds()))
	}
	return nil
}
