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

// permitsOf returns the lock that takes weight permits of 8.
func permitsOf(p *process, weight int) *lock.Mutex { return p.Semaphore(name, 8, lock.Weight(weight)) }

func TestBadWeightIsAnErrorThatNamesIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		for _, m := range []*lock.Mutex{permitsOf(p, 0), permitsOf(p, -1), permitsOf(p, 9), p.Semaphore(name, 1<<30, lock.Weight(10_001))} {
			harness.WantFailure(w, w.wait(m).Err(w), "Weight", name)
		}
		w.locked(func() { harness.Equal(w, "scripts sent", 0, p.scripts) })
	})
}

func TestWeightAmongTheDefaultsIsOnlyForSemaphores(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.processWith(lock.Config{Defaults: []lock.Option{lock.Weight(8)}})
		w.take(p.Mutex("mutex"))
		w.take(p.Semaphore(name, 8))
		harness.WantBusy(w, permitsOf(p, 1))
	})
}

func TestWeightIsOneHolderWithAllItsPermitsOrNone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, other := w.process(), w.process()
		five := w.take(permitsOf(p, 5))
		harness.WantBusy(w, permitsOf(other, 4))
		three := w.take(permitsOf(p, 3))
		harness.WantHeldFor(w, 2*defaultLease, five, three)
		harness.WantBusy(w, permitsOf(other, 1))

		status, err := permitsOf(other, 1).Status(w.Context())
		harness.Must(w, err)
		weights := map[string]int{}
		for _, holder := range status.Holders {
			weights[holder.ID] += holder.Weight
		}
		harness.Equal(w, "the holders' weights", map[string]int{five.ID(): 5, three.ID(): 3}, weights)
		harness.Release(w, five)
		harness.Release(w, w.take(permitsOf(other, 5)))
		harness.Release(w, three)
		w.wantNoKeysAfter(0)
	})
}

func TestWeightIsLostAsOneHold(t *testing.T) {
	for label, c := range map[string]struct {
		lose  func(*world, *lock.Held) error
		cause error
	}{
		"one permit is deleted": {func(w *world, h *lock.Held) error { w.redis("HDEL", name, h.ID()); return nil }, watchdog.Deleted},
		"Revoke": {func(w *world, h *lock.Held) error {
			_, err := w.process().Semaphore(name, 8, lock.OnlyHolder(h.ID())).Revoke(w.Context())
			return err
		}, lock.ErrRevoked},
		"ForceUnlock": {func(w *world, h *lock.Held) error {
			_, err := w.process().Semaphore(name, 8, lock.OnlyHolder(h.ID())).ForceUnlock(w.Context())
			return err
		}, watchdog.Deleted},
	} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				var losses atomic.Int64
				p := w.processWith(lock.Config{Listeners: []watchdog.Listener{func(e watchdog.Event) {
					if e.Kind == watchdog.Lost {
						losses.Add(1)
					}
				}}})
				h, spared := w.take(permitsOf(p, 5)), w.take(permitsOf(p, 3))
				context.AfterFunc(h.Context(), func() { _ = h.Unlock() })
				harness.Must(w, c.lose(w, h))
				harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, c.cause)
				harness.WantHeldFor(w, moment, spared)
				harness.Equal(w, "losses", 1, losses.Load())
				w.take(permitsOf(p, 5))
				harness.WantBusy(w, permitsOf(p, 1))
			})
		})
	}
}

func TestWeightInsideTheCallersOwnHold(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, owner := w.process(), lock.WithOwner(w.Context())
		outer := harness.Take(owner, w, permitsOf(p, 5))
		for _, weight := range []int{5, 1} {
			inner := harness.Take(owner, w, permitsOf(p, weight))
			harness.Release(w, w.take(permitsOf(p, 3))) // so it took no more
			harness.Release(w, inner)
		}
		_, err := permitsOf(p, 6).TryLock(owner)
		harness.WantFailure(w, err, "Weight")
		harness.Release(w, outer)

		// With no owner, it competes for what is left.
		outer = w.take(permitsOf(p, 5))
		harness.WantErr(w, harness.Wait(outer.Context(), permitsOf(p, 4)).Err(w), lock.ErrDeadlock)
		inner := harness.Take(outer.Context(), w, permitsOf(p, 2))
		harness.WantErr(w, harness.Wait(inner.Context(), permitsOf(p, 2)).Err(w), lock.ErrDeadlock)
		harness.Release(w, harness.Take(inner.Context(), w, permitsOf(p, 1)))
	})
}

func TestJobsOfManyWeightsAllFinishWithinTheLimit(t *testing.T) {
	const permits = 64
	simulate(t, 1, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
		defer cancel()
		processes := []*process{w.process(), w.process(), w.process()}
		var inUse atomic.Int64
		var running sync.WaitGroup
		for i := range 24 {
			weight := 1 + i%8
			m := processes[i%3].Semaphore(name, permits, lock.Weight(weight))
			running.Go(func() {
				for range 10 {
					err := m.Do(ctx, func(context.Context) error {
						defer inUse.Add(int64(-weight))
						if n := inUse.Add(int64(weight)); n > permits {
							w.Errorf("%d permits are in use", n)
						}
						time.Sleep(10 * time.Millisecond)
						return nil
					})
					if err != nil {
						w.Error(err)
					}
				}
			})
		}
		running.Wait()
		w.wantNoKeysAfter(waiterTimeout)
	})
}
