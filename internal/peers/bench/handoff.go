package main

import (
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// handoffs returns the contenders, each passing a lock between two clients.
func handoffs(s site, contenders ...contender) (entrants []entrant) {
	for _, c := range contenders {
		entrants = append(entrants, entrant{c.name, c.peer, func() (runner, error) {
			f, err := c.connect(s, 2, defaultLease)
			return passer{f}, err
		}})
	}
	return entrants
}

// A passer passes a name between its two clients.
type passer struct{ fleet }

func (p passer) run(slice time.Duration) (sample, error) {
	name := freshName()
	return p.site.passBetween(p.clients[0].mutex(name), p.clients[1].mutex(name), slice)
}

// passBetween times from one side's call of Unlock to the other's Lock returning.
// An op is all of one hand-over: the waiter's refusal, the release and the grant.
func (s site) passBetween(holder, waiter mutex, slice time.Duration) (sample, error) {
	var times []float64
	used, err := s.measure(func() (err error) {
		times, err = pass(holder, waiter, slice)
		return err
	})
	result := used.per(int64(len(times)))
	maps.Copy(result, timings(times))
	return result, err
}

func pass(holder, waiter mutex, slice time.Duration) (times []float64, err error) {
	ctx, cancel := giveUpAfter(redistest.Patience)
	defer cancel()
	h, err := holder(ctx)
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(slice+grace, cancel).Stop()

	type grant struct {
		held held
		at   time.Time
		err  error
	}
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
			return times, nil // a missed wakeup counts for as long as it lasted
		}
		if err := errors.Join(err, next.err); err != nil {
			return nil, err
		}
		if next.at.Before(released) {
			return nil, errTwoHolders
		}
		h = next.held
	}
	return times, h.Unlock()
}
