package simulation

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

const lease = 3 * time.Second

// Waiting

func TestReleaseWakesAWaiterAtOnce(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		h := w.take(k.open(w.process()))
		waiter := w.wait(k.openRival(w.process()))
		w.wantTook("the hand-over", 0, k.reaction(), func() {
			harness.Release(w, h)
			waiter.Held(w)
		})
	})
}

func TestMaxWaitEndsOnTime(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		holder := w.process()
		h := w.take(k.openRival(holder))
		for _, limit := range []time.Duration{0, 700 * time.Millisecond, 7 * time.Second} {
			for _, p := range []*process{holder, w.process()} {
				w.wantTook("the wait", limit, limit+moment, func() {
					_, err := k.open(p, lock.MaxWait(limit)).Lock(w.Context())
					harness.WantErr(w, err, lock.ErrBusy)
				})
			}
		}
		harness.Release(w, h)
		w.wantNoKeysAfter(moment)
	})
}

func TestUnlockBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const late = pollPeriod / 4
		h, p := w.take(w.process().Mutex(name)), w.process()
		fault := p.once(toServer, harness.Channel(name), func(c *connection, way direction, pk *packet) bool {
			return !pk.has("SUBSCRIBE") || delay(late)(c, way, pk)
		})
		w.wantTook("the wait", late, late+moment, func() {
			waiter := w.wait(p.Mutex(name))
			w.wantStruck(fault)
			harness.Release(w, h)
			waiter.Held(w)
		})
	})
}

func TestWaiterNoticesALockThatVanishesInSilence(t *testing.T) {
	for how, step := range map[string]struct{ before, then []string }{
		"deleted":            {[]string{"PEXPIRE", name, "60000"}, []string{"DEL", name}},
		"expired early":      {[]string{"PEXPIRE", name, "60000"}, []string{"PEXPIRE", name, "1"}},
		"deleted, of no TTL": {[]string{"PERSIST", name}, []string{"DEL", name}},
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				w.redis("HSET", name, "someone:1", "1")
				w.redis(step.before...)
				p := w.process()
				waiter := w.wait(p.Mutex(name))
				tries := p.on(toServer, "EVALSHA", pass)
				time.Sleep(10 * pollPeriod)
				if n := tries.hits.Load(); n > 14 {
					w.Errorf("the waiter tried %d times in ten seconds", n)
				}
				w.redis(step.then...)
				w.wantTook("the wait", 0, pollPeriod+pollPeriod/4, func() { waiter.Held(w) })
			})
		})
	}
}

// A client that has just released lets another go first. If that one is done
// while the client's own try is still out, the client must not wait for a poll.
func TestReleaseDuringATryIsNotMissedByAClientThatWentToTheBack(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const late = pollPeriod / 10
		a, b := w.process(), w.process()
		first := w.take(a.Mutex(name))
		remote := w.wait(b.Mutex(name))
		fault := a.once(toClient, "acquire", delay(late))
		harness.Release(w, first)
		local := harness.Wait(w.Context(), a.Mutex(name))
		second := remote.Held(w)
		time.Sleep(late / 2)
		harness.Release(w, second)
		w.wantTook("the wait for a free lock", 0, late, func() { local.Held(w) })
		w.wantStruck(fault)
	})
}

func TestWaitersForSharedLocksEnterTogether(t *testing.T) {
	const crowd = 10
	for label, c := range map[string]struct{ holder, open opener }{
		"readers": {writer, reader},
		"permits": {mutex(name), semaphore(name, crowd)},
	} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h, processes := w.take(c.holder(w.process())), []*process{w.process(), w.process()}
				var waiters []*harness.Waiter
				for i := range crowd {
					waiters = append(waiters, w.wait(c.open(processes[i%2])))
				}
				w.wantTook("the last one's wait", 0, moment, func() {
					harness.Release(w, h)
					for _, waiter := range waiters {
						waiter.Held(w)
					}
				})
			})
		})
	}
}

// Leases

func TestDeadHoldersLockPassesOnWhenItsLeaseEnds(t *testing.T) {
	for how, end := range map[string]func(*process){"crashed": (*process).die, "closed": (*process).close} {
		t.Run(how, func(t *testing.T) {
			eachKind(t, func(w *world, k kind) {
				p := w.process()
				h := w.take(k.open(p, lock.Lease(lease)))
				waiter := w.wait(k.openRival(w.process()))
				time.Sleep(lease / 2)
				expiry := h.Expiry()
				end(p)
				harness.WantWithin(w, "from Expiry to the next hold", waiter.GrantedAt(w).Sub(expiry), 0, k.reaction()+moment)
			})
		})
	}
}

func TestHolderIsToldByNineTenthsOfItsLease(t *testing.T) {
	for _, renewals := range []int{0, 1, 5} {
		t.Run(fmt.Sprintf("after %d renewals", renewals), func(t *testing.T) {
			eachKind(t, func(w *world, k kind) {
				p := w.process()
				h := w.take(k.open(p, lock.Lease(lease)))
				time.Sleep(time.Duration(renewals)*lease/3 + lease/6)
				for _, l := range p.links {
					l.stall(toServer, toClient)
				}
				harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Unreachable)
				ttl := time.Duration(w.redis("PTTL", k.uses[0].name).Int) * time.Millisecond
				harness.WantWithin(w, "what is left of the lease", ttl, lease/10, lease/8+moment)
			})
		})
	}
}

func TestLeaseCountsFromTheRequestNotTheReply(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		late := p.once(toClient, "acquire", delay(lease/4))
		p.on(toServer, "renew", drop)
		w.wantTook("from the request to the loss", lease*7/8-moment, lease*7/8+moment, func() {
			harness.WantErr(w, harness.AwaitEnd(w, w.take(p.Mutex(name, lock.Lease(lease)))), lock.ErrLost)
		})
		w.wantStruck(late)
	})
}

func TestLeaseIsRenewedEveryThird(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		renewals := p.on(toClient, "renew", pass)
		harness.WantHeldFor(w, 3*defaultLease, w.take(p.Mutex(name)))
		harness.Equal(w, "renewals in three leases", 9, renewals.hits.Load())
	})
}

func TestHoldSurvivesAnOutageOfHalfItsLease(t *testing.T) {
	for how, begin := range map[string]func(*process) (end func()){
		"refused":     func(p *process) func() { return p.refuse() },
		"partitioned": func(p *process) func() { return p.stall(toServer, toClient) },
		"paused":      func(p *process) func() { return p.server.pause() },
		"restarted": func(p *process) func() {
			data := p.server.kill()
			return func() { p.server.start(data) }
		},
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				h := w.take(p.Mutex(name))
				time.Sleep(defaultLease / 4)
				end := begin(p)
				time.Sleep(defaultLease / 2)
				end()
				harness.WantHeldFor(w, 2*defaultLease, h)
				if p.Stats().Retried == 0 {
					w.Error("no renewal failed, so nothing was tested")
				}
			})
		})
	}
}

func TestFixedLeaseEndsAtSevenEighthsAndPassesOnAtItsEnd(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		own, rival := k.open(w.process(), lock.FixedLease(lease)), k.openRival(w.process())
		began := time.Now()
		h := w.take(own)
		waiter := w.wait(rival)
		harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Expired)
		harness.WantWithin(w, "the hold", time.Since(began), lease*7/8-moment, lease*7/8+moment)
		harness.WantWithin(w, "the wait", waiter.GrantedAt(w).Sub(began), lease, lease+k.reaction()+moment)
	})
}

func TestMinHoldKeepsTheNameForThatLong(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		own, rival := k.open(w.process(), lock.MinHold(lease)), k.openRival(w.process())
		w.wantTook("from one grant to the next", lease, lease+k.reaction()+moment, func() {
			h := w.take(own)
			waiter := w.wait(rival)
			harness.Release(w, h)
			waiter.Held(w)
		})
	})
}

func TestMaxHoldEndsTheContextOnTime(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const longest = 14 * time.Second
		h := w.take(w.process().Mutex(name, lock.Renewal(watchdog.MaxHold(longest))))
		w.wantTook("the hold", longest-moment, longest+moment, func() {
			harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Vetoed)
		})
	})
}

func TestDeletionIsNoticedAtOnce(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		h := w.take(k.open(w.process()))
		time.Sleep(time.Second)
		w.locked(func() {
			for _, s := range w.servers {
				s.Do("DEL", k.uses[0].name)
			}
		})
		w.wantTook("the time to notice", 0, moment, func() {
			harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Deleted)
		})
	})
}

// Dead waiters

func TestDeadFairWaitersGoTogether(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, doomed := w.take(w.process().Mutex(name, lock.Fair())), w.process()
		for range 50 {
			w.wait(doomed.Mutex(name, lock.Fair()))
		}
		doomed.die()
		w.wantTook("the newcomer's wait", waiterTimeout/2, waiterTimeout+moment, func() {
			harness.Release(w, h)
			harness.Release(w, w.wait(w.process().Mutex(name, lock.Fair())).Held(w))
		})
		w.wantNoKeysAfter(moment)
	})
}

func TestQueueOfDeadFairWaitersExpires(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, doomed := w.take(w.process().Mutex(name, lock.Fair())), w.process()
		w.wait(doomed.Mutex(name, lock.Fair()))
		doomed.die()
		harness.Release(w, h)
		if len(w.keys()) == 0 {
			w.Fatal("there is no queue, so nothing is tested")
		}
		w.wantNoKeysAfter(waiterTimeout + moment)
	})
}

func TestLiveFairWaitersKeepTheirPlaces(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, p := w.take(w.process().Mutex(name, lock.Fair())), w.process()
		var waiters []*harness.Waiter
		for _, p := range []*process{p, w.process(), p, w.process()} {
			waiters = append(waiters, w.wait(p.Mutex(name, lock.Fair())))
			time.Sleep(3 * waiterTimeout)
		}
		for _, waiter := range waiters { // one that came early would block this one
			harness.Release(w, h)
			h = waiter.Held(w)
		}
	})
}

func TestWaitingWriterHoldsReadersBackWhileItLives(t *testing.T) {
	for how, c := range map[string]struct {
		leave func(*world, *process, *harness.Waiter)
		limit time.Duration
	}{
		"it dies":     {func(_ *world, p *process, _ *harness.Waiter) { p.die() }, waiterTimeout + moment},
		"it gives up": {func(w *world, _ *process, waiter *harness.Waiter) { waiter.Abandon(w) }, moment},
	} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				m, p, owner := reader(w.process()), w.process(), lock.WithOwner(w.Context())
				harness.Take(owner, w, m)
				waiter := w.wait(writer(p))
				time.Sleep(3 * waiterTimeout)
				harness.WantBusy(w, m)
				harness.Release(w, harness.Take(owner, w, m)) // but not a re-entry, which would deadlock

				late := w.wait(m)
				c.leave(w, p, waiter)
				w.wantTook("the reader's wait", 0, c.limit, func() { late.Held(w) })
			})
		})
	}
}

// The live holder keeps the key alive, so only the dead one's own lease frees it.
func TestDeadSharerGoesWhenItsOwnLeaseEnds(t *testing.T) {
	t.Run("permit", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			m, doomed := w.process().Semaphore(name, 2), w.process()
			w.take(m)
			expiry := w.take(doomed.Semaphore(name, 2, lock.Lease(lease))).Expiry()
			doomed.die()
			harness.WantWithin(w, "from Expiry to the next hold", w.wait(m).GrantedAt(w).Sub(expiry), -time.Millisecond, moment)
		})
	})
	t.Run("reader", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			live, doomed := w.take(reader(w.process())), w.process()
			w.take(reader(doomed, lock.Lease(lease)))
			doomed.die()
			waiter := w.wait(writer(w.process()))
			time.Sleep(lease)
			w.wantTook("the writer's wait", 0, moment, func() {
				harness.Release(w, live)
				waiter.Held(w)
			})
		})
	})
}

// The near server has the hold of a process that died in the middle of a round.
func TestQuorumIsTakenThoughOnlyItsNearestMemberIsBusy(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p, dead := w.process(), w.process()
		p.links[1].slow(10 * time.Millisecond)
		p.links[2].slow(10 * time.Millisecond)
		harness.Release(w, w.take(quorum(p)))
		time.Sleep(time.Second)
		w.take(dead.Mutex("quorum"))
		dead.die()
		harness.Release(w, w.take(quorum(p)))
		time.Sleep(time.Second)
		w.wantTook("Lock", 0, pollPeriod, func() {
			harness.Must(w, holdOnce(w.Context(), quorum(p), 0, func() {}))
		})
	})
}

// The first caller asks on the second's behalf, and gives up just before the second does.
// The second's own try is then too young to show that Redis is silent.
func TestMaxWaitGivesNoRefusalFromLongBeforeTheCall(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		w.take(w.process().Mutex(name))
		first, cancel := context.WithCancel(w.Context())
		go func() { _, _ = p.Mutex(name).Lock(first) }() // it is cancelled below
		time.Sleep(2 * oldestAnswer)
		defer p.server.pause()()
		time.AfterFunc(900*time.Millisecond, cancel)
		_, err := p.Mutex(name, lock.MaxWait(time.Millisecond)).Lock(w.Context())
		harness.WantErr(w, err, lock.ErrUnavailable)
	})
}

// A round waits for dark members long after another has refused. A caller who comes
// meanwhile must not be given that refusal, since the lock may have been freed.
func TestQuorumGivesNoCallerARefusalFromLongBeforeItCame(t *testing.T) {
	for waited := 8 * time.Second; waited < 9*time.Second; waited += 250 * time.Millisecond {
		t.Run(waited.String(), func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				p, h := w.process(), w.take(w.process().Mutex("quorum"))
				defer p.links[1].stall(toServer, toClient)()
				defer p.links[2].stall(toServer, toClient)()
				w.wait(quorum(p))
				time.Sleep(waited)
				harness.Release(w, h)
				time.Sleep(2 * oldestAnswer)
				_, err := quorum(p, lock.MaxWait(time.Millisecond)).Lock(w.Context())
				harness.WantErr(w, err, lock.ErrUnavailable)
			})
		})
	}
}

func TestQuorumDoesNotWaitForADarkServer(t *testing.T) {
	for dark := range 3 {
		simulate(t, 3, func(w *world) {
			p := w.process()
			heal := p.links[dark].stall(toServer, toClient)
			var h *lock.Held
			w.wantTook("the time to acquire", 0, moment, func() { h = w.take(quorum(p)) })
			harness.WantBusy(w, quorum(w.process()))
			heal()
			harness.Release(w, h)
			w.wantNoKeysAfter(defaultTimeout)
		})
	}
}

func TestHolderHearsOfADeletedKeyWithinARoundTrip(t *testing.T) {
	for _, age := range []time.Duration{200 * time.Millisecond, 15 * time.Second} { // before and after a renewal
		simulate(t, 1, func(w *world) {
			h := w.take(w.process().Mutex(name))
			time.Sleep(age)
			w.redis("DEL", name)
			w.wantTook("the time to tell the holder", 0, moment, func() {
				harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Deleted)
			})
		})
	}
}
