package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// Only the caller whose reply was lost can recognise its field, so it must ask first.
func TestGrantWhoseReplyIsLostIsCollectedThoughAnOlderCallerWaits(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		m := p.Mutex(name)
		harness.Release(w, w.take(m))
		time.Sleep(time.Second)
		request := p.once(toServer, name, drop)
		older := harness.Wait(w.Context(), m)
		time.Sleep(latency / 10)
		reply := p.once(toClient, name, drop)
		younger := harness.Wait(w.Context(), m)
		time.Sleep(2 * moment)
		w.wantStruck(request)
		w.wantStruck(reply)
		p.strike(cut)
		w.wantTook("serving both", 0, defaultTimeout+time.Second, func() {
			harness.Release(w, younger.Held(w))
			harness.Release(w, older.Held(w))
		})
	})
}

func TestPermitsWhoseRepliesAreLostAreCollectedTogether(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const permits = 12
		p := w.process()
		m := p.Semaphore(name, permits)
		harness.Release(w, w.take(m))
		time.Sleep(time.Second)
		isCut := false
		p.on(toClient, name, func(c *connection, way direction, pk *packet) bool {
			if isCut || w.servers[0].Do("HLEN", name).Int <= permits {
				return true
			}
			isCut = true
			return cut(c, way, pk)
		})
		w.wantTook("serving all", 0, time.Second, func() {
			harness.InParallel(w, permits, func(int) error {
				_, err := m.Lock(w.Context())
				return err
			})
		})
		w.locked(func() { harness.Equal(w, "a reply was lost", true, isCut) })
	})
}

// One try takes the last permit while another is in flight, whose caller then gives up.
func TestCallerThatJoinsBehindAnAbandonedTryIsWoken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, other := w.process(), w.process().Semaphore(name, 4)
		m := p.Semaphore(name, 4)
		awaitGrants := func(n uint64) {
			for p.Stats().Acquired < n {
				time.Sleep(latency)
			}
		}
		harness.Release(w, w.take(m))
		time.Sleep(time.Second)
		p.slow(5 * time.Millisecond)
		for range 3 {
			harness.Wait(w.Context(), m)
			time.Sleep(time.Millisecond)
		}
		awaitGrants(3)
		h := w.take(other)
		time.Sleep(2 * time.Millisecond)
		abandoned := harness.Wait(w.Context(), m)
		awaitGrants(4)
		late := harness.Wait(w.Context(), m)
		time.Sleep(latency)
		abandoned.Abandon(w)
		time.Sleep(time.Second)
		harness.Release(w, h)
		w.wantTook("the wait for a free permit", 0, pollPeriod, func() { late.Held(w) })
	})
}

// One try is refused after its caller's MaxWait, while another is in flight, whose caller then gives up.
func TestCallerThatJoinsBehindAnOverdueRefusalIsWoken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, other := w.process(), w.process().Semaphore(name, 4)
		m := p.Semaphore(name, 4)
		harness.Release(w, w.take(m))
		time.Sleep(time.Second)
		p.slow(5 * time.Millisecond)
		for range 2 {
			harness.Wait(w.Context(), m)
			time.Sleep(time.Millisecond)
		}
		overdue := harness.Wait(w.Context(), p.Semaphore(name, 4, lock.MaxWait(time.Millisecond)))
		for p.Stats().Acquired < 3 {
			time.Sleep(latency)
		}
		holds := []*lock.Held{w.take(other), w.take(other)}
		time.Sleep(2 * time.Millisecond)
		abandoned := harness.Wait(w.Context(), m)
		harness.WantErr(w, overdue.Err(w), lock.ErrBusy)
		late := harness.Wait(w.Context(), m)
		time.Sleep(latency)
		abandoned.Abandon(w)
		time.Sleep(time.Second)
		for _, h := range holds {
			harness.Release(w, h)
		}
		w.wantTook("the wait for a free permit", 0, pollPeriod, func() { late.Held(w) })
	})
}

func TestACrowdWhoseMaxWaitEndsIsToldBusy(t *testing.T) {
	for label, open := range map[string]opener{
		"mutex":     mutex("a"),
		"semaphore": semaphore("a", 16),
		"any": func(p *process, opts ...lock.Option) *lock.Mutex {
			return lock.Any(p.Mutex("a", opts...), p.Mutex("b"))
		},
		"all": func(p *process, opts ...lock.Option) *lock.Mutex {
			return lock.All(p.Mutex("a", opts...), p.Mutex("b"))
		},
	} {
		for _, maxWait := range []time.Duration{100 * time.Millisecond, time.Second} {
			t.Run(fmt.Sprint(label, " ", maxWait), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					const callers = 2000
					m := open(w.processAt(time.Millisecond), lock.MaxWait(maxWait))
					var wrong, late atomic.Int64
					harness.InParallel(w, callers, func(i int) error {
						time.Sleep(time.Duration(i) * 317 * time.Microsecond)
						began := time.Now()
						err := holdOnce(w.Context(), m, time.Duration(10_000+i*7919%30_000)*time.Microsecond, func() {})
						if err != nil && !errors.Is(err, lock.ErrBusy) && wrong.Add(1) == 1 {
							w.Log(err)
						}
						if time.Since(began) > maxWait+100*time.Millisecond {
							late.Add(1)
						}
						return nil
					})
					harness.Equal(w, "callers with another error", 0, wrong.Load())
					harness.Equal(w, "callers that returned late", 0, late.Load())
				})
			})
		}
	}
}

// A permit is free at the deadline, and an earlier caller is asking for it.
func TestASemaphoresCallerWhoseMaxWaitEndsBetweenGrantsIsToldBusy(t *testing.T) {
	for early := time.Millisecond; early < 10*time.Millisecond; early += time.Millisecond {
		t.Run(fmt.Sprint(early), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.processAt(time.Millisecond)
				h := w.take(w.process().Semaphore(name, 2, lock.Weight(2)))
				w.wait(p.Semaphore(name, 2))
				w.wait(p.Semaphore(name, 2))
				last := harness.Wait(w.Context(), p.Semaphore(name, 2, lock.MaxWait(2*time.Second)))
				time.Sleep(2*time.Second - early)
				harness.Release(w, h)
				harness.WantErr(w, last.Err(w), lock.ErrBusy)
			})
		})
	}
}

func TestWaitThatEndsOnceASilenceIsKnownIsNotBusy(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		w.take(w.process().Mutex(name))
		waiter := w.wait(p.Mutex(name, lock.MaxWait(10*time.Second)))
		time.Sleep(4 * time.Second)
		defer p.stall(toServer, toClient)()
		wantUnavailable(w, waiter.Err(w))
	})
}

func TestAllWaitsThroughAnOutageThatBeginsInItsFirstRound(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, h := w.process(), w.take(w.process().Mutex("b"))
		all := w.wait(lock.All(p.Mutex("a"), p.Mutex("b")))
		end := p.refuse()
		time.Sleep(8 * time.Second)
		end()
		harness.Release(w, h)
		harness.Release(w, all.Held(w))
	})
}

func TestOwnersSecondWaiterIsToldBusy(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, owner := w.process(), lock.WithOwner(w.Context())
		w.take(w.process().Mutex(name, lock.Fair()))
		first := harness.Wait(owner, p.Mutex(name, lock.Fair()))
		defer first.Abandon(w)
		time.Sleep(3 * time.Second)
		w.wantTook("the wait", 2*time.Second, 2*time.Second+moment, func() {
			_, err := p.Mutex(name, lock.Fair(), lock.MaxWait(2*time.Second)).Lock(owner)
			harness.WantErr(w, err, lock.ErrBusy)
		})
	})
}

func TestMinHoldStandsThoughTheLastShareWasNeverUsed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, rival, owner := w.process(), w.process(), lock.WithOwner(w.Context())
		w.take(rival.Mutex("b"))
		a := p.Mutex("a", lock.MinHold(time.Minute))
		h := harness.Take(owner, w, a)
		all := harness.Wait(owner, lock.All(a, p.Mutex("b")))
		time.Sleep(100 * time.Millisecond)
		harness.Release(w, h)
		all.Abandon(w)
		harness.WantBusy(w, rival.Mutex("a"))
	})
}

func TestWaitFreeTakesAMemberThatIsAwayForLocked(t *testing.T) {
	simulate(t, 3, func(w *world) {
		holder, p := w.process(), w.process()
		end := holder.links[2].refuse()
		h := w.take(quorum(holder))
		time.Sleep(5 * time.Second)
		end()
		p.links[1].refuse()
		ctx, cancel := context.WithTimeout(w.Context(), 20*time.Second)
		defer cancel()
		harness.Must(w, lock.Any(p.clients[0].Mutex("a"), p.clients[1].Mutex("b")).WaitFree(ctx))
		harness.WantErr(w, quorum(p).WaitFree(ctx), context.DeadlineExceeded)
		harness.Release(w, h)
		harness.Must(w, quorum(p).WaitFree(w.Context()))
	})
}
