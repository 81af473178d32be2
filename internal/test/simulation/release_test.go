package simulation

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// handOver returns a hold, and a waiter of the same client and terms that is in
// time to be passed its lease.
func handOver(w *world, p *process) (*lock.Held, *harness.Waiter) {
	m := p.Mutex(name)
	other := w.take(w.process().Mutex(name))
	first, second := w.wait(m), w.wait(m)
	harness.Release(w, other)
	return first.Held(w), second
}

func TestLostReplyToAHandOverServesBothSides(t *testing.T) {
	for how, c := range map[string]struct {
		lose action
		want error // from Unlock, which waits one Timeout
	}{"cut": {cut, nil}, "dropped": {drop, lock.ErrUnavailable}} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				h, heir := handOver(w, p)
				fault, unlocked := p.once(toClient, name, c.lose), time.Now()
				harness.WantErr(w, h.Unlock(), c.want)
				w.wantStruck(fault)

				// Only a lease that was passed on needs no round trip.
				harness.WantWithin(w, "the heir's wait", heir.GrantedAt(w).Sub(unlocked), 0, 0)
				harness.WantHeldFor(w, 2*defaultLease, heir.Held(w))
				harness.WantBusy(w, w.process().Mutex(name))
				harness.Release(w, heir.Held(w))
				w.wantNoKeysAfter(0)
			})
		})
	}
}

func TestHandOverOfADeletedLockTellsBothSides(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, heir := handOver(w, w.process())
		w.redis("DEL", name)
		w.wantTook("the time to tell them", 0, moment, func() {
			harness.WantErr(w, h.Unlock(), lock.ErrLost, watchdog.Deleted)
			harness.WantErr(w, harness.AwaitEnd(w, heir.Held(w)), lock.ErrLost, watchdog.Deleted)
		})
	})
}

func TestWriterWithMinHoldThatDowngradesFreesTheNameAtTheMinimum(t *testing.T) {
	const minimum = 2 * time.Second
	simulate(t, 1, func(w *world) {
		p, rival, owner := w.process(), w.process(), lock.WithOwner(w.Context())
		w.wantTook("from the grant to the next writer", minimum, minimum+moment, func() {
			writing := harness.Take(owner, w, writer(p, lock.MinHold(minimum)))
			reading := harness.Take(owner, w, reader(p))
			harness.Release(w, writing)
			harness.Release(w, reading)
			w.wait(writer(rival)).Held(w)
		})
	})
}

func TestRenewalThatLandsAfterAMinHoldReleaseHasNoEffect(t *testing.T) {
	const minimum = defaultLease / 2
	eachKind(t, func(w *world, k kind) {
		p := w.process()
		var late []*rule
		for _, l := range p.links {
			late = append(late, l.once(toServer, "renew", delay(2*time.Second)))
		}
		began := time.Now()
		h := w.take(k.open(p, lock.MinHold(minimum)))
		time.Sleep(defaultLease/3 + moment)
		w.wantStruck(late[0])
		harness.Release(w, h)
		time.Sleep(time.Until(began.Add(minimum - moment)))
		harness.WantBusy(w, k.openRival(p))
		time.Sleep(2 * moment)
		harness.Release(w, w.take(k.openRival(p)))
		w.wantNoKeysAfter(moment)
	})
}

func TestAcquireThatArrivesAfterItsCleanUpRunsOut(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const late = 10 * time.Second
		p := w.process()
		harness.Release(w, w.take(p.Mutex(name))) // which loads the scripts
		p.once(toServer, "acquire", delay(late))
		cleanUp := p.on(toClient, "release", pass)
		w.wait(p.Mutex(name)).Abandon(w)
		time.Sleep(late / 2)
		w.wantStruck(cleanUp)

		time.Sleep(late / 2)
		harness.Equal(w, "keys after the late acquire", []string{name}, w.keys())
		w.wantNoKeysAfter(defaultLease)
	})
}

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
