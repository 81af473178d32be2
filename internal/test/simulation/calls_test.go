package simulation

import (
	"context"
	"errors"
	"fmt"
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

// Votes leave out a member that is away. Were its client idle for that, it would
// dial too seldom to tell a newcomer of the restart.
func TestQuorumWitnessesTheRestartOfAMemberThatItGoesWithout(t *testing.T) {
	for role, busy := range map[string]bool{"holder": false, "waiter": true} {
		for down := 3 * time.Second; down < 4*time.Second; down += 200 * time.Millisecond {
			t.Run(fmt.Sprint(role, " ", down), func(t *testing.T) {
				simulate(t, 3, func(w *world) {
					witness, other, member := w.process(), w.process(), w.servers[2]
					member.kill()
					if busy {
						w.take(other.clients[0].Mutex("quorum"))
						w.take(other.clients[1].Mutex("quorum"))
					}
					w.wait(quorum(witness))
					time.Sleep(down)
					member.start(nil)
					_, err := w.process().clients[2].Mutex(name).TryLock(w.Context())
					harness.Equal(w, "it is in quarantine", true, errors.As(err, new(*lock.QuarantineError)))
				})
			})
		}
	}
}

// The holder is cut off, so only the quarantine keeps the rival out.
func TestQuarantineAfterAnEmptyRestartLastsOneLease(t *testing.T) {
	for how, rivalOf := range map[string]func(w *world, witness *process) *process{
		"the rival saw it":        func(_ *world, witness *process) *process { return witness },
		"the rival dialled later": func(w *world, _ *process) *process { return w.process() },
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p, witness := w.process(), w.process()
				h := w.take(p.Mutex(name, lock.Lease(2*lease)))
				w.take(witness.Mutex("other"))
				time.Sleep(time.Second)
				p.die()
				p.server.kill()
				p.server.start(nil)
				restarted := time.Now()

				m := rivalOf(w, witness).Mutex(name, lock.Lease(2*lease))
				_, err := m.TryLock(w.Context())
				wantUnavailable(w, err)
				harness.Equal(w, "it is a QuarantineError", true, errors.As(err, new(*lock.QuarantineError)))
				// INFO gives the uptime in seconds.
				harness.WantWithin(w, "the quarantine", w.wait(m).GrantedAt(w).Sub(restarted), 2*lease, 2*lease+2*time.Second)
				harness.WantErr(w, h.Err(), lock.ErrLost)
			})
		})
	}
}
