package simulation

// What restarts and failovers cost, at the default lease unless a test says otherwise.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

const (
	quarantine = permitLife + defaultLease
	// beatPeriod is how soon a client that holds or waits learns of a failover.
	beatPeriod = 2 * time.Second
)

func wantQuarantine(w *world, err error) {
	w.Helper()
	harness.WantErr(w, err, lock.ErrUnavailable)
	harness.Equal(w, fmt.Sprint(err, " is a QuarantineError"), true, errors.As(err, new(*lock.QuarantineError)))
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
					wantQuarantine(w, err)
				})
			})
		}
	}
}

// The holder is cut off, so only the quarantine keeps the rival out.
func TestQuarantineAfterAnEmptyRestartLastsAPermitAndALease(t *testing.T) {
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
				wantQuarantine(w, err)
				harness.WantWithin(w, "the quarantine", w.wait(m).GrantedAt(w).Sub(restarted), permitLife+2*lease, permitLife+2*lease+time.Second)
				harness.WantErr(w, h.Err(), lock.ErrLost)
			})
		})
	}
}

// A client's first beat on a promoted server gives no permit, so the client has only
// what it read to show that the server had an earlier term.
func TestRestartBeforeAClientsFirstPermitIsNoFirstBoot(t *testing.T) {
	simulateGroup(t, layout{replicas: 1}, func(w *world) {
		primary := w.servers[1]
		w.group.promote(primary)
		w.settle(primary)
		p := w.process()
		primary.kill()
		primary.start(nil)
		time.Sleep(2 * firstUseWait)
		_, err := p.Mutex(name).TryLock(w.Context())
		wantQuarantine(w, err)
	})
}

// eachLayout runs a test with a primary and its first replica, for each kind of group.
func eachLayout(t *testing.T, test func(w *world, old, successor *server)) {
	for _, l := range layouts {
		t.Run(l.String(), func(t *testing.T) {
			simulateGroup(t, l, func(w *world) { test(w, w.servers[0], w.servers[1]) })
		})
	}
}

// settle names a server that has been promoted, and has the others follow it.
func (w *world) settle(primary *server) {
	w.group.name(primary)
	for _, s := range w.group.members {
		if s != primary {
			w.group.follow(s, primary)
		}
	}
}

// longestPause has p take a free lock again and again while an event runs, and for
// longer than a quarantine afterwards. It returns the longest time between grants.
func (w *world) longestPause(p *process, event func()) (longest time.Duration) {
	ctx, cancel := context.WithCancel(w.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		m, last := p.Mutex("busy"), time.Now()
		for sleep(ctx, 50*time.Millisecond) {
			held, err := m.Lock(ctx)
			if longest = max(longest, time.Since(last)); err == nil {
				last = time.Now()
				_ = held.Unlock() // the event can make it fail
			}
		}
	}()
	time.Sleep(permitLife)
	event()
	time.Sleep(quarantine + 2*permitLife)
	cancel()
	<-done
	return longest
}

func TestPlannedFailoverPausesBrieflyAndHoldsLive(t *testing.T) {
	eachLayout(t, func(w *world, old, successor *server) {
		p := w.process()
		h := w.take(w.process().Mutex(name))
		for range 2 { // there and back
			pause := w.longestPause(p, func() {
				harness.Equal(w, "the handover", true, w.group.handOver(old, successor, time.Second))
				w.settle(successor)
			})
			harness.WantWithin(w, "the pause", pause, 0, beatPeriod)
			old, successor = successor, old
		}
		harness.WantHeldFor(w, 0, h)
	})
}

func TestCrashFailoverPausesForAQuarantineAndHoldsLive(t *testing.T) {
	const outage = 10 * time.Second
	eachLayout(t, func(w *world, old, successor *server) {
		h := w.take(w.process().Mutex(name))
		pause := w.longestPause(w.process(), func() {
			old.kill()
			time.Sleep(outage)
			w.group.promote(successor)
			old.start(nil)
			w.settle(successor)
		})
		harness.WantWithin(w, "the pause", pause, outage+quarantine, outage+quarantine+beatPeriod)
		harness.WantHeldFor(w, 0, h)
	})
}

func TestReplicaThatFailsPausesGrantsForSeconds(t *testing.T) {
	for how, fail := range map[string]func(*server){
		"it dies":         func(s *server) { s.kill() },
		"it stalls":       func(s *server) { s.stall() },
		"it falls behind": func(s *server) { s.trail(700 * time.Millisecond) },
	} {
		t.Run(how, func(t *testing.T) {
			eachLayout(t, func(w *world, _, replica *server) {
				h := w.take(w.process().Mutex(name))
				harness.WantWithin(w, "the pause", w.longestPause(w.process(), func() { fail(replica) }), 0, 7*time.Second)
				harness.WantHeldFor(w, 0, h)
			})
		})
	}
}

// The successor never had the holder's key, and only the holder could know. Its
// connections to the old primary keep working, so it renews there for as long as
// its permit lets it.
func TestStrandedHolderStopsBeforeANewcomerIsGranted(t *testing.T) {
	for how, impair := range map[string]func(*server) func(){"stalled": (*server).stall, "unlinked": (*server).unlink} {
		t.Run(how, func(t *testing.T) {
			eachLayout(t, func(w *world, old, successor *server) {
				mend := impair(successor)
				p := w.process()
				h := w.wait(p.Mutex(name)).Held(w)
				time.Sleep(defaultLease/3 - time.Second) // so that a renewal follows the failover
				defer p.strand(old)()
				w.group.promote(successor)
				w.group.name(successor)
				mend()
				w.wantTook("the quarantine", quarantine, quarantine+time.Second, func() {
					_, err := w.process().Mutex(name).Lock(w.Context())
					harness.Must(w, err)
				})
				harness.WantErr(w, h.Err(), lock.ErrLost)
			})
		})
	}
}

func TestHolderWhoseDNSIsLateStopsOnceItCatchesUp(t *testing.T) {
	simulateGroup(t, layout{replicas: 1}, func(w *world) {
		p, rival, successor := w.process(), w.process(), w.servers[1]
		time.AfterFunc(10*time.Second, p.cacheName())
		w.group.promote(successor)
		w.group.name(successor)
		h := w.wait(p.Mutex(name)).Held(w) // from the old primary
		_, err := rival.Mutex(name).Lock(w.Context())
		harness.Must(w, err)
		harness.WantErr(w, h.Err(), lock.ErrLost)
	})
}

// Nobody would sweep its entry there, if the holder died.
func TestLockAskedForBeforeTheFirstBeatHasNoRecordWhereNothingIsEvicted(t *testing.T) {
	simulateGroup(t, layout{replicas: 1, sentinels: 3}, func(w *world) {
		p := w.newProcess()
		w.Cleanup(p.close)
		heal := p.strand(w.servers[0], w.group.sentinels[0]) // so that no majority names the primary
		harness.Must(w, p.dialNext(w.Context(), lock.Config{}))
		heal()
		w.wait(p.Mutex(name)).Held(w)
		harness.Equal(w, "keys, on the primary and its replica", []string{name, name}, w.keys())
	})
}
