package simulation

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// succession returns a fenced hold, and a waiter of the same client that is in
// time to take its place. The server has the script for that already.
func succession(w *world, p *process) (*lock.Held, *harness.Waiter) {
	m := p.Mutex(name, lock.Fenced())
	other := w.take(w.process().Mutex(name))
	first, second, third := w.wait(m), w.wait(m), w.wait(m)
	harness.Release(w, other)
	harness.Release(w, first.Held(w))
	return second.Held(w), third
}

func TestSuccessorHasItsOwnTokenAfterOneRoundTrip(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h, successor := succession(w, p)
		unlocked := time.Now()
		w.wantTook("Unlock", roundTrip, roundTrip, func() { harness.Release(w, h) })
		harness.WantWithin(w, "the successor's wait", successor.GrantedAt(w).Sub(unlocked), roundTrip, roundTrip)
		next := successor.Held(w)
		if harness.Token(w, next) <= harness.Token(w, h) || next.ID() == h.ID() {
			w.Errorf("%s with token %d followed %s with %d", next.ID(), harness.Token(w, next), h.ID(), harness.Token(w, h))
		}
		harness.Equal(w, "the fields", 1, len(w.redis("HKEYS", name).Elems))
		harness.WantHeldFor(w, 2*defaultLease, next)
		harness.WantBusy(w, w.process().Mutex(name))
		harness.Release(w, next)
		w.wantNoKeysAfter(0)
		w.wantTook("Close, which waits for releases", 0, moment, p.close)
	})
}

func TestSuccessorDoesNotReplaceAHoldThatIsGone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h, successor := succession(w, p)
		w.redis("DEL", name)
		w.redis("HSET", name, "rival:1", "1")
		w.redis("PEXPIRE", name, "1000")
		tried, began := p.on(toServer, "replace", pass), time.Now()
		harness.WantErr(w, h.Unlock(), lock.ErrLost, watchdog.Deleted)
		w.wantStruck(tried)
		harness.WantWithin(w, "the successor's wait", successor.GrantedAt(w).Sub(began), time.Second, time.Second+moment)
	})
}

func TestLossIsReportedWhateverBecomesOfTheSuccessor(t *testing.T) {
	deleted := func(w *world, _ *lock.Held) { w.redis("DEL", name) }
	revoked := func(w *world, h *lock.Held) {
		w.redis("HSET", name, harness.Signed(h.ID(), "-"), "1")
		w.redis("HDEL", name, h.ID())
	}
	cancels := func(w *world, _ *process, successor *harness.Waiter) {
		time.AfterFunc(latency/2, func() { successor.Abandon(w) })
	}
	for how, c := range map[string]struct {
		lose      func(*world, *lock.Held)
		meanwhile func(*world, *process, *harness.Waiter)
		want      error
	}{
		"it cancels":            {deleted, cancels, watchdog.Deleted},
		"it cancels on revoked": {revoked, cancels, lock.ErrRevoked},
		"it is refused":         {deleted, func(w *world, _ *process, _ *harness.Waiter) { w.redis("SET", name, "text") }, watchdog.Deleted},
		"its answer is slow": {deleted, func(_ *world, p *process, _ *harness.Waiter) {
			p.once(toClient, "replace", delay(defaultTimeout/4)) // longer than any WAIT
		}, watchdog.Deleted},
		"its answer on revoked is lost": {revoked, func(_ *world, p *process, _ *harness.Waiter) {
			p.once(toClient, "replace", cut)
		}, lock.ErrRevoked},
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				h, successor := succession(w, p)
				tried := p.on(toServer, "replace", pass)
				c.lose(w, h)
				c.meanwhile(w, p, successor)
				harness.WantErr(w, h.Unlock(), lock.ErrLost, c.want)
				w.wantStruck(tried)
			})
		})
	}
}

// Java's waiters sleep for the TTL that they read, unless a release is announced.
func TestReplacementDoesNotShortenTheTTL(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		m := p.Mutex(name, lock.FixedLease(time.Second))
		other := w.take(w.process().Mutex(name))
		first, second, third := w.wait(m), w.wait(m), w.wait(m)
		replaced := p.on(toServer, "replace", pass)
		harness.Release(w, other)
		harness.Release(w, first.Held(w))
		w.wantStruck(replaced)

		harness.Must(w, second.Held(w).Extend(w.Context(), time.Hour))
		released := p.on(toServer, "release", pass)
		harness.Release(w, second.Held(w))
		w.wantStruck(released)
		harness.Release(w, third.Held(w))
	})
}

func TestUnansweredReplacementServesBothSides(t *testing.T) {
	for how, c := range map[string]struct {
		way  direction
		lose action
	}{
		"request cut":     {toServer, cut},
		"request dropped": {toServer, drop},
		"request late":    {toServer, delay(time.Second)},
		"reply cut":       {toClient, cut},
		"reply dropped":   {toClient, drop},
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				h, successor := succession(w, p)
				fault := p.once(c.way, "replace", c.lose)
				w.wantTook("Unlock", 0, defaultTimeout/2+2*moment, func() { harness.Release(w, h) })
				w.wantStruck(fault)
				harness.WantHeldFor(w, 2*defaultLease, successor.Held(w))
				harness.WantBusy(w, w.process().Mutex(name))
				harness.Release(w, successor.Held(w))
				w.wantNoKeysAfter(0)
			})
		})
	}
}

func TestSuccessorThatLeavesInFlightLeavesNothing(t *testing.T) {
	for how, way := range map[string]direction{"before it runs": toServer, "after it ran": toClient} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				h, successor := succession(w, p)
				fault := p.once(way, "replace", delay(time.Second))
				time.AfterFunc(moment, func() { successor.Abandon(w) })
				harness.Release(w, h)
				w.wantStruck(fault)
				w.wantNoKeysAfter(moment)
			})
		})
	}
}

// lateEnding is a context that has ended, but that wakes nobody.
type lateEnding struct {
	context.Context
	ended *atomic.Bool
}

func (c lateEnding) Err() error {
	if c.ended.Load() {
		return context.Canceled
	}
	return nil
}

func TestSuccessorThatLeavesBeforeItAsksDelaysNobody(t *testing.T) {
	simulate(t, 1, func(w *world) {
		m := w.process().Mutex(name, lock.Fenced())
		harness.Release(w, w.take(m))
		h, ctx := w.take(m), lateEnding{w.Context(), new(atomic.Bool)}
		failed := make(chan error, 1)
		go func() { failed <- holdOnce(ctx, m, 0, func() {}) }()
		time.Sleep(4 * roundTrip)
		ctx.ended.Store(true)
		w.wantTook("Unlock", 0, moment, func() { harness.Release(w, h) })
		harness.WantErr(w, <-failed, context.Canceled)
		w.wantNoKeysAfter(0)
	})
}

// A replacement is not announced, so only the end of the turn lets others in.
func TestReplacementsEndWithTheClientsTurn(t *testing.T) {
	const longestTurn = 20 * time.Millisecond
	for _, goroutines := range []int{2, 3, 50} {
		simulate(t, 1, func(w *world) {
			p, rival := w.process(), w.process().Mutex(name)
			replaced := p.on(toServer, "replace", pass)
			ctx, stop := context.WithCancel(w.Context())
			var loopers sync.WaitGroup
			defer loopers.Wait()
			defer stop()
			for range goroutines {
				loopers.Go(func() {
					for holdOnce(ctx, p.Mutex(name, lock.Fenced()), 2*roundTrip, func() {}) == nil {
						continue
					}
				})
			}
			time.Sleep(3 * longestTurn)
			w.wantStruck(replaced)
			limited, cancel := context.WithTimeout(ctx, 2*longestTurn+moment)
			defer cancel()
			harness.Must(w, holdOnce(limited, rival, 0, func() {}))
		})
	}
}
