package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/lock"
)

// contend has workers add to a counter, first without the lock and then with it.
func (d *demo) contend(ctx context.Context) error {
	const workers, steps = 4, 10
	d.printf("\n1. %d workers each add 1 to a counter %d times: read, pause, write.\n", workers, steps)
	mutexes := make([]*lock.Mutex, workers)
	for i := range mutexes {
		var err error
		if mutexes[i], err = d.mutex(ctx, lock.Config{}, "counter"); err != nil {
			return err
		}
	}

	var counter atomic.Int64
	add := func(ctx context.Context) error {
		n := counter.Load()
		time.Sleep(10 * time.Millisecond)
		if ctx.Err() != nil { // the lock may have been lost during the pause
			return context.Cause(ctx)
		}
		counter.Store(n + 1)
		return nil
	}
	count := func(how string, locked bool) error {
		counter.Store(0)
		errs := make([]error, workers)
		var running sync.WaitGroup
		for i, m := range mutexes {
			running.Go(func() {
				for n := 0; n < steps && errs[i] == nil; n++ {
					if locked {
						errs[i] = m.Do(ctx, add)
					} else {
						errs[i] = add(ctx)
					}
				}
			})
		}
		running.Wait()
		if err := cmp.Or(errs...); err != nil {
			return err
		}
		d.report(time.Now(), "%s the counter reaches %d of %d", how, counter.Load(), workers*steps)
		return nil
	}

	if err := count("without the lock", false); err != nil {
		return err
	}
	if err := count("with the lock", true); err != nil {
		return err
	}
	if counter.Load() != workers*steps {
		return errors.New("an update was lost under the lock")
	}
	return nil
}

// outlive runs a job for longer than its lease, while a rival tries to get in.
func (d *demo) outlive(ctx context.Context) error {
	const looks = 4
	pause := d.lease * 6 / 10
	d.printf("\n2. A runs a job of %v under a lease of %v, while B keeps trying.\n", looks*pause, d.lease)
	a, errA := d.mutex(ctx, lock.Config{}, "job")
	b, errB := d.mutex(ctx, lock.Config{}, "job")
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}

	err := a.Do(ctx, func(ctx context.Context) error {
		d.report(time.Now(), "A has the lock")
		for range looks {
			time.Sleep(pause)
			if _, err := b.TryLock(ctx); !errors.Is(err, lock.ErrBusy) {
				return cmp.Or(err, errors.New("two clients held the lock at once"))
			}
			status, err := b.Status(ctx)
			if err != nil {
				return err
			}
			d.report(time.Now(), "B is refused; A's lease has %v left", status.TTL)
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.report(time.Now(), "A is done, and has unlocked")
	return nil
}

// cutOff takes a holder's network away, and has it write after it was told to stop.
func (d *demo) cutOff(ctx context.Context) error {
	d.printf("\n3. A is cut off from Redis while it holds a fenced lock on a ledger.\n")
	var network cable
	a, errA := d.mutex(ctx, lock.Config{Dialer: network.dial}, "ledger", lock.Fenced())
	b, errB := d.mutex(ctx, lock.Config{}, "ledger", lock.Fenced())
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	var books ledger
	write := func(who string, h *lock.Held) error {
		token, _ := h.Token()
		err := books.write(token)
		if err != nil {
			d.report(time.Now(), "%s writes with token %d: refused, %v", who, token, err)
		} else {
			d.report(time.Now(), "%s writes with token %d: accepted", who, token)
		}
		return err
	}

	first, err := a.Lock(ctx)
	if err != nil {
		return err
	}
	told := make(chan time.Time, 1)
	context.AfterFunc(first.Context(), func() { told <- time.Now() })
	d.report(time.Now(), "A has the lock")
	if err := write("A", first); err != nil {
		return err
	}
	network.unplug()
	d.report(time.Now(), "A's network goes dark; B waits for the lock")

	second, err := b.Lock(ctx)
	if err != nil {
		return err
	}
	entered := time.Now()
	if first.Context().Err() == nil {
		return errors.New("the next holder entered before the first was told to stop")
	}
	stopped := <-told
	d.report(stopped, "A is told to stop: %v", context.Cause(first.Context()))
	d.report(entered, "B has the lock, %v after A was told", entered.Sub(stopped).Round(time.Millisecond))
	if err := write("B", second); err != nil {
		return err
	}
	if write("A takes no notice, and", first) == nil {
		return errors.New("the ledger accepted a stale write")
	}
	return second.Unlock()
}

// ledger is a resource that checks fencing tokens.
type ledger struct{ newest int64 }

func (l *ledger) write(token int64) error {
	if token < l.newest {
		return fmt.Errorf("the ledger has seen %d", l.newest)
	}
	l.newest = token
	return nil
}
