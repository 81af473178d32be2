package main

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

// handoffs returns the contenders, each passing a lock between two clients.
func handoffs(s site, contenders ...contender) (entrants []entrant) {
	for _, c := range contenders {
		entrants = append(entrants, entrant{c.name, c.baseline, func() (runner, error) {
			f, err := c.connect(s, 2, defaultLease)
			return relay{f}, err
		}})
	}
	return entrants
}

// A relay times from one client's call of Unlock to the other's Lock returning.
type relay struct{ fleet }

func (r relay) run(slice time.Duration) (sample, error) {
	ctx, cancel := giveUpAfter(slice + grace)
	defer cancel()
	name := freshName()
	holder, waiter := r.clients[0].mutex(name), r.clients[1].mutex(name)
	h, err := holder(ctx)
	if err != nil {
		return nil, err
	}

	type grant struct {
		held held
		at   time.Time
		err  error
	}
	var times []float64
	for start := time.Now(); len(times) == 0 || time.Since(start) < slice; holder, waiter = waiter, holder {
		granted := make(chan grant, 1)
		go func() {
			h, err := waiter(ctx)
			granted <- grant{h, time.Now(), err}
		}()
		// Time for the waiter to go to sleep, varied so that no poller falls into step.
		time.Sleep(2*time.Millisecond + rand.N(2*time.Millisecond))
		released := time.Now()
		err := h.Unlock()
		next := <-granted
		times = append(times, micros(next.at.Sub(released)))
		if ctx.Err() != nil {
			return handoffSample(times), nil // a missed wakeup counts for as long as it lasted
		}
		if err := errors.Join(err, next.err); err != nil {
			return nil, err
		}
		if next.at.Before(released) {
			return nil, errTwoHolders
		}
		h = next.held
	}
	return handoffSample(times), h.Unlock()
}

func handoffSample(times []float64) sample {
	slices.Sort(times)
	return sample{handoffMedian: quantile(times, 0.5), handoffTail: quantile(times, 0.99)}
}
