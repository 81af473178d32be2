package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// grace is how long waiters get to finish after a slice. Then they are
// cancelled, since rueidislock can miss a wakeup and wait for ever.
const grace = 300 * time.Millisecond

// A load is goroutines that lock and unlock as fast as they can.
type load struct {
	goroutines int
	clients    int
	hot        bool          // all on one name, instead of one each
	hold       time.Duration // for which each lock is held
}

func (l load) String() string {
	text := some(l.goroutines, "goroutine")
	if l.clients > 1 {
		text += " in " + some(l.clients, "client")
	}
	if l.hot {
		text += ", one name"
	} else if l.goroutines > 1 {
		text += ", a name each"
	}
	if l.hold > 0 {
		text += ", held for " + span(l.hold)
	}
	return text
}

// entrants returns the contenders under this load.
func (l load) entrants(s site, contenders ...contender) (entrants []entrant) {
	for _, c := range contenders {
		entrants = append(entrants, entrant{c.name, c.peer, func() (runner, error) {
			f, err := c.connect(s, l.clients, defaultLease)
			return cycler{f, l}, err
		}})
	}
	return entrants
}

// A cycler runs a load on a fleet.
type cycler struct {
	fleet
	load load
}

// A worker is one goroutine of a load.
type worker struct {
	mutex    mutex
	holders  *atomic.Int64 // of its name
	capacity int64
	ops      int64
	longest  time.Duration
}

func (c cycler) run(slice time.Duration) (sample, error) {
	workers := make([]*worker, c.load.goroutines)
	var name string
	var holders *atomic.Int64
	for i := range workers {
		if i == 0 || !c.load.hot {
			name, holders = freshName(), new(atomic.Int64)
		}
		workers[i] = &worker{mutex: c.clients[i%len(c.clients)].mutex(name), holders: holders, capacity: int64(c.capacity)}
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var end atomic.Pointer[time.Time]
	done := make(chan error, 1)
	used, err := c.site.measure(func() error {
		go func() {
			done <- inParallel(len(workers), len(workers), func(i int) error {
				return workers[i].cycle(ctx, c.load.hold, &end)
			})
		}()
		time.Sleep(slice)
		end.Store(new(time.Now()))
		return nil
	})
	if end.Load() == nil {
		return nil, err // the workers never started
	}
	defer time.AfterFunc(grace, cancel).Stop()
	if err := errors.Join(err, <-done); err != nil {
		return nil, err
	}
	return c.summarize(workers, used), nil
}

// cycle locks and unlocks until end is set. A wait that is then unfinished
// counts for as long as it had lasted.
func (w *worker) cycle(ctx context.Context, hold time.Duration, end *atomic.Pointer[time.Time]) error {
	// A context each, as requests would have: a shared one has a contended mutex.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for end.Load() == nil {
		asked := time.Now()
		h, err := w.mutex(ctx)
		if at := end.Load(); at != nil {
			w.longest = max(w.longest, at.Sub(asked))
			if err == nil {
				_ = h.Unlock() // outside the slice, on a name that is not used again
			}
			return nil
		}
		if err != nil {
			return err
		}
		w.longest = max(w.longest, time.Since(asked))

		if w.holders.Add(1) > w.capacity {
			return errTwoHolders
		}
		if err := occupy(hold); err != nil {
			return err
		}
		w.holders.Add(-1)
		if err := h.Unlock(); err != nil {
			return err
		}
		w.ops++
	}
	return nil
}

// longestSpin is the hold from which the time to wake a sleeper matters little.
const longestSpin = 200 * time.Microsecond

// occupy stands for the work under a lock: a brief one computes, and a longer one
// waits, as for a database.
func occupy(d time.Duration) error {
	if d > longestSpin {
		return sleepExactly(d)
	}
	if d > 0 {
		for start := time.Now(); time.Since(start) < d; {
			continue
		}
	}
	return nil
}

func (c cycler) summarize(workers []*worker, used usage) sample {
	var ops int64
	var longest time.Duration
	byClient := make([]int64, len(c.clients))
	for i, w := range workers {
		ops += w.ops
		byClient[i%len(byClient)] += w.ops
		longest = max(longest, w.longest)
	}
	s := used.per(ops)
	s[longestWait] = millis(longest)
	if ops > 0 {
		equal := float64(ops) / float64(len(byClient))
		s[leastShare] = float64(slices.Min(byClient)) / equal
		s[mostShare] = float64(slices.Max(byClient)) / equal
	}
	return s
}
