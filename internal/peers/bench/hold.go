package main

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A stock is many locks that one client holds. A slice is one renewal interval,
// a third of the lease.
type stock struct {
	locks  int
	loaded bool // go on for three more intervals, beside a saturating load
}

// shortestInterval keeps a brief slice from making leases too short to keep.
const shortestInterval = 500 * time.Millisecond

func (k stock) entrants(s site, contenders ...contender) (entrants []entrant) {
	for _, c := range contenders {
		run := once(func(slice time.Duration) (sample, error) { return k.hold(s, c, max(slice, shortestInterval)) })
		entrants = append(entrants, entrant{c.name, c.peer, run.open})
	}
	return entrants
}

func (k stock) hold(s site, c contender, interval time.Duration) (_ sample, err error) {
	lease := 3 * interval
	goroutines := runtime.NumGoroutine()
	f, err := c.connect(s, 1, lease)
	if err != nil {
		return nil, err
	}
	ctx, cancel := giveUpAfter(2*lease + time.Minute)
	var tickers sync.WaitGroup
	defer func() {
		// Quicker than unlocking. The next contender's memory is measured from
		// here, so this one's goroutines must be gone.
		cancel()
		f.close()
		tickers.Wait()
		err = errors.Join(err, s.flush())
		redistest.Poll(redistest.Patience, func() bool { return runtime.NumGoroutine() <= goroutines+manyGoroutines })
	}()

	names, holds := freshNames(k.locks), make([]held, k.locks)
	empty := liveBytes()
	err = inParallel(manyGoroutines, k.locks, func(i int) (err error) {
		if holds[i], err = f.clients[0].mutex(names[i])(ctx); err != nil {
			return err
		}
		switch h := holds[i].(type) {
		case *lock.Held:
			h.Context() // a holder needs it, so its memory counts
		case extender:
			tickers.Go(func() { renew(ctx, h, lease) })
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	// The pause keeps the last locks' first renewals clear of the window's edge.
	time.Sleep(interval / 10)
	used, err := s.watch(interval)
	if err != nil {
		return nil, err
	}
	result := sample{
		clientRenewal: micros(used.client) / float64(used.expiries),
		redisRenewal:  micros(used.redis) / float64(used.expiries),
		renewals:      float64(used.expiries) / float64(k.locks),
		memory:        float64(liveBytes()-empty) / float64(k.locks),
	}
	runtime.KeepAlive(names)

	if k.loaded {
		before := f.clients[0].holdfast.Stats().Renewed
		busy, err := cycler{f, load{goroutines: manyGoroutines}}.run(lease + interval/2)
		if err != nil {
			return nil, err
		}
		result[loadRate] = busy[rate]
		result[loadRenewals] = float64(f.clients[0].holdfast.Stats().Renewed-before) / float64(k.locks)
	}
	gone, err := countLost(s, holds)
	result[lost] = float64(gone)
	return result, err
}

// renew is the loop that users of redsync and redislock write for each lock.
func renew(ctx context.Context, h extender, lease time.Duration) {
	ticker := time.NewTicker(lease / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_ = h.extend(ctx, lease) // a failure shows in the renewals and the locks lost
		}
	}
}

// countLost returns how many holds Redis has dropped, or how many holders were
// told to stop if that is more.
func countLost(s site, holds []held) (int, error) {
	told := 0
	for _, h := range holds {
		if h, ok := h.(*lock.Held); ok && h.Err() != nil {
			told++
		}
	}
	keys, err := s.servers[0].Do("DBSIZE")
	return max(told, len(holds)-int(keys.Int)), err
}

// A shift is holders that each keep a lock for one slice, past one renewal.
type shift struct{ holders int }

// entrant gives each hold a lease that is renewed at five sixths of the slice.
func (t shift) entrant(s site, name string, lease func(time.Duration) lock.Option) entrant {
	return entrant{name: name, open: once(func(slice time.Duration) (sample, error) {
		slice = max(slice, shortestInterval)
		c, err := quiet.Dial(context.Background(), s.addr)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		option := lease(slice * 5 / 2)
		used, err := s.measure(func() error {
			return inParallel(t.holders, t.holders, func(int) error {
				return c.Mutex(freshName(), option).Do(context.Background(), func(context.Context) error {
					time.Sleep(slice)
					return nil
				})
			})
		})
		result := used.per(int64(t.holders))
		result[renewals] = float64(c.Stats().Renewed) / float64(t.holders)
		return result, err
	}).open}
}
