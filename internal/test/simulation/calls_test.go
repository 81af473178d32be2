package simulation

import (
	"context"
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestDetachedNameStaysTakenForOneLease(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, rival := w.process(), w.process().Mutex(name)
		h := w.take(p.Mutex(name, lock.Lease(lease)))
		time.Sleep(lease / 4)
		var ticket string
		w.wantTook("from Detach to the next hold", lease, lease+moment, func() {
			var err error
			ticket, err = h.Detach(w.Context())
			harness.Must(w, err)
			harness.Release(w, w.wait(rival).Held(w))
		})
		_, err := rival.Resume(w.Context(), ticket)
		harness.WantErr(w, err, lock.ErrTicket)
		w.wantNoKeysAfter(0)
	})
}

func TestLateAcquireDoesNotReviveASpentTicket(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const late = 2 * defaultTimeout
		p, m := w.process(), w.process().Mutex(name)
		harness.Release(w, w.take(p.Mutex(name))) // which loads the scripts
		p.once(toServer, "acquire", delay(late))
		ticket, err := w.take(p.Mutex(name)).Detach(w.Context()) // granted at the second try
		harness.Must(w, err)
		h, err := m.Resume(w.Context(), ticket)
		harness.Must(w, err)
		harness.Release(w, h)

		time.Sleep(late)
		harness.Equal(w, "keys after the late acquire", []string{name}, w.keys())
		_, err = m.Resume(w.Context(), ticket)
		harness.WantErr(w, err, lock.ErrTicket)
	})
}

func TestRevokeReturnsWhenTheHolderHasGone(t *testing.T) {
	const windDown = time.Second
	revoke := func(w *world, m *lock.Mutex) {
		_, err := m.Revoke(w.Context())
		harness.Must(w, err)
	}
	t.Run("it unlocks", func(t *testing.T) {
		eachKind(t, func(w *world, k kind) {
			h, m := w.take(k.open(w.process())), k.open(w.process())
			time.Sleep(time.Second) // by when its key is tracked
			context.AfterFunc(h.Context(), func() {
				time.Sleep(windDown)
				_ = h.Unlock() // it is lost
			})
			w.wantTook("Revoke", windDown, windDown+4*moment, func() { revoke(w, m) })
			harness.WantErr(w, h.Err(), lock.ErrLost, lock.ErrRevoked)
		})
	})
	t.Run("it is cut off", func(t *testing.T) {
		eachKind(t, func(w *world, k kind) {
			p, m := w.process(), k.open(w.process())
			expiry := w.take(k.open(p, lock.Lease(lease))).Expiry()
			p.die()
			revoke(w, m)
			harness.WantWithin(w, "from Expiry to the return", time.Since(expiry), 0, 4*moment)
		})
	})
}

func TestFollowerLearnsOfEachChangeWithinATenthOfASecond(t *testing.T) {
	const promptly = 100 * time.Millisecond
	simulate(t, 1, func(w *world) {
		next, stop := iter.Pull2(w.process().Mutex(name).Watch(w.Context()))
		defer stop()
		wantLeader := func(note string, low, high time.Duration) {
			w.Helper()
			w.wantTook("the news of "+strconv.Quote(note), low, high, func() {
				status, err, _ := next()
				harness.Must(w, err)
				got := ""
				for _, holder := range status.Holders {
					got += holder.Note
				}
				harness.Equal(w, "the leader", note, got)
			})
		}
		wantLeader("", 0, promptly)
		first := w.take(w.process().Mutex(name, lock.Note("first")))
		wantLeader("first", 0, promptly)
		time.AfterFunc(time.Minute, func() { _ = first.Unlock() })
		wantLeader("", time.Minute, time.Minute+promptly)

		doomed := w.process()
		expiry := w.take(doomed.Mutex(name, lock.Note("second"))).Expiry()
		wantLeader("second", 0, promptly)
		doomed.die()
		wantLeader("", time.Until(expiry), time.Until(expiry)+promptly)
	})
}

func TestAnyIsWokenByWhicheverMemberIsFreed(t *testing.T) {
	for _, freed := range []string{"a", "b", "c"} {
		simulate(t, 1, func(w *world) {
			holder, p, holds := w.process(), w.process(), map[string]*lock.Held{}
			var members []*lock.Mutex
			for _, name := range []string{"a", "b", "c"} {
				holds[name], members = w.take(holder.Mutex(name)), append(members, p.Mutex(name))
			}
			waiter := w.wait(lock.Any(members...))
			w.wantTook("the hand-over", 0, moment, func() {
				harness.Release(w, holds[freed])
				harness.Equal(w, "the member", freed, waiter.Held(w).Name())
			})
		})
	}
}
