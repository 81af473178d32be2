package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestOwnerKeepsItsPlaceInTheQueue(t *testing.T) {
	for label, open := range map[string]opener{"mutex": mutex(name), "quorum": quorum} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				m := open(w.process())
				ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
				var others sync.WaitGroup
				for range 4 {
					others.Go(func() {
						for ctx.Err() == nil {
							_ = m.Do(ctx, func(context.Context) error { time.Sleep(200 * time.Millisecond); return nil })
						}
					})
				}
				time.Sleep(time.Second)
				began := time.Now()
				err := m.Do(lock.WithOwner(ctx), func(context.Context) error { return nil })
				if took := time.Since(began); err != nil || took > 2*time.Second {
					w.Errorf("after %v: %v", took, err)
				}
				cancel()
				others.Wait()
			})
		})
	}
}

func TestWaiterOutlastsAnothersMaxWait(t *testing.T) {
	for label, open := range map[string]opener{"mutex": mutex(name), "quorum": quorum} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				p, h := w.process(), w.take(open(w.process()))
				w.wait(open(p, lock.MaxWait(5*time.Second)))
				patient := w.wait(open(p))
				time.Sleep(time.Second)
				ends := []func(){p.links[0].refuse(), p.links[1].refuse(), p.links[2].refuse()}
				time.Sleep(10 * time.Second)
				for _, end := range ends {
					end()
				}
				harness.Release(w, h)
				time.Sleep(5 * time.Second)
				harness.Release(w, patient.Held(w))
			})
		})
	}
}

func TestQuorumHeldToTheEndIsNotLost(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p := w.process()
		harness.Must(w, quorum(p).Do(w.Context(), func(ctx context.Context) error {
			time.Sleep(time.Second)
			w.redis("DEL", "quorum")
			time.Sleep(time.Second)
			p.links[1].refuse()
			return ctx.Err()
		}))
	})
}

func TestLeaseThatRunsOutAfterUnlockIsNotLost(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		harness.Must(w, p.Mutex(name, lock.Lease(time.Second)).Do(w.Context(), func(ctx context.Context) error {
			time.AfterFunc(1600*time.Millisecond, p.refuse())
			time.Sleep(500 * time.Millisecond)
			return ctx.Err()
		}))
	})
}

func TestUnansweredReleaseIsNoLossToAnotherShare(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, owner := w.process(), lock.WithOwner(w.Context())
		outer, inner := harness.Take(owner, w, p.Mutex(name)), harness.Take(owner, w, p.Mutex(name))
		p.refuse()
		time.Sleep(5 * time.Second)
		harness.Must(w, inner.Err())
		done := make(chan error)
		go func() { done <- inner.Unlock() }()
		time.Sleep(moment)
		w.Log(outer.Unlock())
		if err := <-done; errors.Is(err, lock.ErrLost) {
			w.Error(err)
		}
	})
}

func TestShutdownWaitsForARevokedHolder(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, admin := w.process(), w.process()
		h := w.take(p.Mutex(name))
		time.Sleep(time.Second)
		go func() {
			<-h.Context().Done()
			time.Sleep(time.Second)
			w.Log(h.Unlock())
		}()
		go func() { _ = p.Shutdown(w.Context()) }()
		w.wantTook("Revoke", 0, 3*time.Second, func() {
			_, err := admin.Mutex(name).Revoke(w.Context())
			harness.Must(w, err)
		})
	})
}

func TestLateCountSparesATicket(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, owner := w.process(), lock.WithOwner(w.Context())
		outer, inner := harness.Take(owner, w, p.Mutex(name)), harness.Take(owner, w, p.Mutex(name))
		fault := p.once(toServer, "count", repeat(time.Second))
		harness.Release(w, inner)
		w.wantStruck(fault)
		ticket, err := outer.Detach(w.Context())
		harness.Must(w, err)
		time.Sleep(2 * time.Second)
		_, err = w.process().Mutex(name).Resume(w.Context(), ticket)
		harness.Must(w, err)
	})
}

func TestDeadlineKeepsTheLastThingKnown(t *testing.T) {
	for label, open := range map[string]opener{"mutex": mutex(name), "quorum": quorum} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				p := w.process()
				w.take(open(w.process()))
				ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
				defer cancel()
				time.AfterFunc(time.Second, func() {
					for _, l := range p.links {
						l.stall(toServer)
					}
				})
				_, err := open(p).Lock(ctx)
				if !errors.Is(err, lock.ErrBusy) && !errors.Is(err, lock.ErrUnavailable) {
					w.Error(err)
				}
			})
		})
	}
}

func TestAbandonOfAPassedLeaseIsBrief(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, other := w.process(), w.process()
		w.take(other.Mutex("b"))
		h := w.take(other.Mutex("a"))
		ctx, cancel := context.WithCancel(w.Context())
		group := harness.Wait(ctx, lock.All(p.Mutex("a"), p.Mutex("b")))
		time.Sleep(10 * moment)
		w.wait(p.Mutex("a"))
		harness.Release(w, h)
		time.Sleep(2 * time.Millisecond)
		p.stall(toServer)
		cancel()
		w.wantTook("a cancelled All", 0, time.Second, func() { _ = group.Err(w) })
	})
}

func TestContextEndsTheWaitForAFailedAttemptsRelease(t *testing.T) {
	const wait, deadline = 500 * time.Millisecond, 520 * time.Millisecond
	simulate(t, 1, func(w *world) {
		h, p := w.take(w.process().Mutex(name, lock.Fair())), w.process()
		late := p.on(toServer, "release", delay(time.Second))
		ctx, cancel := context.WithTimeout(w.Context(), deadline)
		defer cancel()
		w.wantTook("Lock", wait, deadline, func() {
			_, err := p.Mutex(name, lock.Fair(), lock.MaxWait(wait)).Lock(ctx)
			harness.WantErr(w, err, lock.ErrBusy)
		})
		w.wantStruck(late)
		harness.Release(w, h)
		w.wantNoKeysAfter(2*time.Second + moment)
	})
}

func TestContextEndsACallersOwnReadAtOnce(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		harness.Release(w, w.take(p.Mutex(name)))
		late := p.once(toClient, "acquire", delay(time.Second))
		ctx, cancel := context.WithTimeout(w.Context(), time.Millisecond)
		defer cancel()
		w.wantTook("Lock", time.Millisecond, time.Millisecond, func() {
			_, err := p.Mutex(name).Lock(ctx)
			harness.WantErr(w, err, context.DeadlineExceeded)
		})
		w.wantStruck(late)
		w.wantNoKeysAfter(time.Second + moment)
	})
}
