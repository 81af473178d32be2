package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var (
	refusalScript  = metric{name: "refusal, script µs"}
	refusalTime    = metric{name: "refusal, median µs"}
	handoverScript = metric{name: "hand-over, script µs"}
	handoverTime   = metric{name: "hand-over, median µs"}
)

// burst is how many callers try a full semaphore at the same moment.
const burst = 400

func fullSemaphores(b *bench, s site) error {
	t := trial{title: "A full semaphore", rounds: 3, slice: 300 * time.Millisecond, cold: true}
	for _, permits := range []int{10, b.size(10_000)} {
		run := once(func(slice time.Duration) (sample, error) { return fullSemaphore(s, permits, slice) })
		t.entrants = append(t.entrants, entrant{name: some(permits, "permit"), open: run.open})
	}
	return b.list(t, "Size", refusalScript, refusalTime, handoverScript, handoverTime, longestScript)
}

// fullSemaphore fills one, has it refuse callers one by one and in a burst, passes
// its last permit between two clients, and empties it.
func fullSemaphore(s site, permits int, slice time.Duration) (sample, error) {
	f, err := holdfast("", semaphoreOf(permits)).open(s, 3, defaultLease)
	if err != nil {
		return nil, err
	}
	defer f.close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*slice+redistest.Patience)
	defer cancel()
	name, result := freshName(), sample{}
	m := f.clients[0].holdfast.Semaphore(name, permits)
	outsider := f.clients[1].holdfast.Semaphore(name, permits)
	refused := func(ctx context.Context, _ int) error {
		if _, err := outsider.TryLock(ctx); !errors.Is(err, lock.ErrBusy) {
			return errors.Join(errors.New("a full semaphore did not refuse"), err)
		}
		return nil
	}

	result[longestScript], err = s.longestScript(func() error {
		holds := make([]*lock.Held, permits)
		err := inParallel(manyGoroutines, permits, func(i int) (err error) {
			holds[i], err = m.Lock(ctx)
			return err
		})
		if err != nil {
			return fmt.Errorf("filling: %w", err)
		}

		refusals, err := s.repeat(1, slice, refused)
		if err != nil {
			return err
		}
		result[refusalScript], result[refusalTime] = refusals[scriptTime], refusals[medianTime]
		if err := inParallel(burst, burst, func(i int) error { return refused(ctx, i) }); err != nil {
			return err
		}

		if err := holds[0].Unlock(); err != nil {
			return err
		}
		handovers, err := s.passBetween(f.clients[1].mutex(name), f.clients[2].mutex(name), slice)
		if err != nil {
			return err
		}
		result[handoverScript], result[handoverTime] = handovers[scriptTime], handovers[medianTime]
		return inParallel(manyGoroutines, permits-1, func(i int) error { return holds[i+1].Unlock() })
	})
	return result, err
}
