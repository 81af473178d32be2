package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A crowd is waiters on one client, for names that another client holds. It is
// measured while it waits for a slice, and then while each takes its turn.
type crowd struct{ waiters, names int }

func (c crowd) entrant(s site, name string, baseline bool) entrant {
	return entrant{name, baseline, once(func(slice time.Duration) (sample, error) { return c.wait(s, slice) }).open}
}

func (c crowd) wait(s site, slice time.Duration) (sample, error) {
	// No renewal falls within so long a lease, so all traffic is the waiters'.
	f, err := holdfast("", lock.Config{}).connect(s, 2, time.Hour)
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

	served := make(chan error, 1)
	go func() {
		served <- inParallel(c.waiters, c.waiters, func(i int) error {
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
	if !redistest.Poll(redistest.Patience, func() bool { return waiter.stats().Waiters == c.waiters }) {
		return nil, errors.New("the waiters did not all begin to wait")
	}
	time.Sleep(slice / 4) // for their first tries and subscriptions

	idle, err := s.watch(slice)
	if err != nil {
		return nil, err
	}
	turns, err := s.measure(func() error {
		err := inParallel(manyGoroutines, c.names, func(i int) error {
			holders[i].Add(-1)
			return holds[i].Unlock()
		})
		return errors.Join(err, <-served)
	})
	result := turns.per(int64(c.waiters))
	seconds := idle.elapsed.Seconds()
	result[idleCommands] = float64(idle.commands) / seconds / float64(c.names)
	result[idleScripts] = float64(idle.scripts) / seconds
	result[idleCPU] = micros(idle.client) / seconds
	return result, err
}
