package simulation

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// loadCheck has the server load the script of a check, so that the next takes one
// round trip.
func loadCheck(w *world, p *process) {
	checked := w.take(p.Mutex("other"))
	time.Sleep(time.Second)
	harness.Release(w, checked)
}

// The first holder's check finds the key gone while the second has the lease on
// offer. The first then asks again, as the offer expects.
func TestLeaseThatIsLostOnOfferIsNotPassedOn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		loadCheck(w, p)
		m := p.Mutex(name)
		other := w.take(w.process().Mutex(name))
		first, heir := w.wait(m), w.wait(m)
		harness.Release(w, other)
		second := make(chan error, 1)
		go func() {
			h := heir.Held(w)
			time.Sleep(latency * 3 / 2)
			second <- h.Unlock()
		}()
		h := first.Held(w)
		w.redis("DEL", name)
		harness.WantErr(w, h.Unlock(), lock.ErrLost)

		err := m.Do(w.Context(), func(ctx context.Context) error {
			if ctx.Err() != nil {
				w.Errorf("the function ran without the lock: %v; keys: %q", context.Cause(ctx), w.keys())
			}
			return nil
		})
		if err != nil {
			w.Errorf("Do on a free lock: %v", err)
		}
		harness.WantErr(w, <-second, lock.ErrLost)
	})
}

// Unlock began before Close, and its release is confirmed.
func TestCloseLetsAnUnlockOnOfferSucceed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		second := unlockOnOffer(w, p, func() {})
		p.close()
		w.wantNoKeysAfter(0)
		harness.Must(w, <-second)
	})
}

// The grant comes late, so the holder's deadline falls within the offer. The
// function has returned by then, and Redis has the key until it is released.
func TestDeadlineThatPassesOnOfferIsNoLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const lease = 2 * time.Second
		p := w.process()
		loadCheck(w, p)
		m := p.Mutex(name, lock.Lease(lease))
		other := w.take(w.process().Mutex(name))
		first := w.wait(m)
		second := make(chan error, 1)
		go func() {
			second <- m.Do(w.Context(), func(ctx context.Context) error {
				time.Sleep(latency * 3 / 2)
				p.stall(toClient)
				return context.Cause(ctx)
			})
		}()
		time.Sleep(10 * moment)
		late := p.once(toClient, name, delay(lease*7/8-15*time.Millisecond))
		harness.Release(w, other)
		_ = first.Held(w).Unlock() // its check gets no answer
		w.wantStruck(late)
		harness.Must(w, <-second)
	})
}
