package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// The waiter gives the client a queue for the name.
func TestFailedDetachReleasesTheLockWhileALocalCallerWaits(t *testing.T) {
	simulate(t, 1, func(w *world) {
		m := w.process().Mutex(name)
		h := w.take(m)
		next := w.wait(m)
		go func() { _, _ = w.process().Mutex(name).Revoke(w.Context()) }()
		harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrRevoked)

		detached := time.Now()
		_, err := h.Detach(w.Context())
		harness.WantErr(w, err, lock.ErrLost)
		time.Sleep(2 * defaultLease)
		harness.WantWithin(w, "the next holder's wait", next.GrantedAt(w).Sub(detached), 0, time.Second)
		harness.Release(w, next.Held(w))
	})
}

// unlockOnOffer returns the outcome of an Unlock that begins, straight after
// before, while the holder that passed it the lease is still in its own.
func unlockOnOffer(w *world, p *process, before func(), options ...lock.Option) <-chan error {
	loadCheck(w, p)
	m := p.Mutex(name, options...)
	other := w.take(w.process().Mutex(name))
	first, heir := w.wait(m), w.wait(m)
	harness.Release(w, other)
	second := make(chan error, 1)
	go func() {
		h := heir.Held(w)
		time.Sleep(latency * 3 / 2)
		harness.Must(w, h.Err())
		before()
		second <- h.Unlock()
	}()
	harness.Release(w, first.Held(w))
	return second
}

func TestLeaseIsKeptForAHolderThatAsksAgain(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		second := unlockOnOffer(w, p, func() {})
		var h *lock.Held
		w.wantTook("its wait", 0, 0, func() { h = harness.Wait(w.Context(), p.Mutex(name)).Held(w) })
		harness.Must(w, <-second)
		harness.WantHeldFor(w, 2*defaultLease, h)
		harness.WantBusy(w, w.process().Mutex(name))
		harness.Release(w, h)
		w.wantNoKeysAfter(0)
	})
}

func TestUnclaimedLeaseIsReleased(t *testing.T) {
	simulate(t, 1, func(w *world) {
		second := unlockOnOffer(w, w.process(), func() {})
		w.wantTook("the rest of the second Unlock", roundTrip, moment, func() { harness.Must(w, <-second) })
		w.wantNoKeysAfter(0)
	})
}

// The lease runs out while Unlock waits, but its holder was done in time.
func TestUnlockOnOfferWaitsOneTimeoutAndReportsNoLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		second := unlockOnOffer(w, p, func() { p.stall(toServer) }, lock.Lease(2*time.Second))
		w.wantTook("the rest of the second Unlock", defaultTimeout-moment, defaultTimeout, func() {
			if err := <-second; errors.Is(err, lock.ErrLost) || !errors.Is(err, lock.ErrUnavailable) {
				w.Errorf("got %v, want ErrUnavailable", err)
			}
		})
	})
}

func TestHolderWhoseOfferIsTakenOutwaitsASlowCheck(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		var slow *rule
		second := unlockOnOffer(w, p, func() { slow = p.once(toClient, name, delay(time.Second)) })
		h := harness.Wait(w.Context(), p.Mutex(name)).Held(w)
		harness.Must(w, <-second)
		w.wantStruck(slow)
		harness.Release(w, h)
	})
}

func TestLostReplyDoesNotKeepAnUnclaimedLeaseFromOthers(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, rival := w.process(), w.process()
		second := unlockOnOffer(w, p, func() { p.once(toClient, name, drop) })
		w.wantTook("the rival's wait", 0, 100*time.Millisecond, func() {
			harness.Release(w, harness.Wait(w.Context(), rival.Mutex(name)).Held(w))
		})
		harness.Must(w, <-second)
	})
}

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
