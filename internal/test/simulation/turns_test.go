package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// These tests are about the wait list: who is served when, and what that costs.

// far is the latency, one way, of a client that is far from Redis.
const far = 3 * time.Millisecond

// waitList is the key of the wait list for the name "rw".
const waitList = "holdfast_waiters:{rw}"

// listedKinds all lock that name.
var listedKinds = map[string]opener{
	"mutex":     mutex("rw"),
	"fenced":    mutex("rw", lock.Fenced(), lock.Note("note")),
	"writer":    writer,
	"semaphore": semaphore("rw", 1),
}

func everyListedKind(t *testing.T, test func(*world, opener)) {
	t.Helper()
	for label, open := range listedKinds {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(w *world) { test(w, open) })
		})
	}
}

func (w *world) processAt(oneWay time.Duration) *process {
	p := w.process()
	w.locked(func() { p.latency = oneWay })
	return p
}

// commands counts, from now on, the commands of clients whose names begin so.
func (w *world) commands(prefixes ...string) (count func() int) {
	n := 0
	w.locked(func() {
		w.servers[0].onCommand = func(args []string) {
			if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(args[0], prefix) }) {
				n++
			}
		}
	})
	return func() (now int) {
		w.locked(func() { now = n })
		return now
	}
}

// rotation is callers that take their locks over and over.
type rotation struct {
	world   *world
	callers sync.WaitGroup
	stop    context.CancelFunc

	mu     sync.Mutex
	grants []int // who had each
	passed int   // the most grants that one caller had while another waited
}

// rotate starts a caller for each lock. Their holds differ a little, or those of a semaphore
// would all end in the same instant.
func (w *world) rotate(hold time.Duration, mutexes ...*lock.Mutex) *rotation {
	ctx, stop := context.WithCancel(w.Context())
	r := &rotation{world: w, stop: stop}
	for i, m := range mutexes {
		r.callers.Go(func() {
			for ctx.Err() == nil {
				asked := r.count()
				if err := holdOnce(ctx, m, hold+hold*time.Duration(i%7)/32, func() { r.granted(i, asked) }); err != nil && ctx.Err() == nil {
					w.Error(err)
					return
				}
			}
		})
	}
	return r
}

func (r *rotation) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.grants)
}

func (r *rotation) granted(caller, asked int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	others := map[int]int{}
	for _, other := range r.grants[asked:] {
		others[other]++
		r.passed = max(r.passed, others[other])
	}
	r.grants = append(r.grants, caller)
}

// await lets n more grants be made, and returns who had them.
func (r *rotation) await(n int) []int {
	r.world.Helper()
	from := r.count()
	for last, since := from, time.Now(); last < from+n; time.Sleep(time.Millisecond) {
		if now := r.count(); now > last {
			last, since = now, time.Now()
		} else if time.Since(since) > 2*defaultLease {
			r.stop()
			r.world.Fatalf("no grant after the first %d", now)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.grants[from : from+n]
}

// finish stops the callers. Nothing may be left of their waiting soon after.
func (r *rotation) finish() {
	w := r.world
	w.Helper()
	r.stop()
	r.callers.Wait()
	w.wantNoKeysAfter(pollPeriod + 20*moment)
	w.wantNoChannels()
}

func (w *world) wantNoChannels() {
	w.Helper()
	w.locked(func() {
		channels := slices.DeleteFunc(w.servers[0].Channels(), func(c string) bool { return c == "__redis__:invalidate" })
		harness.Equal(w, "channels", "", strings.Join(channels, " "))
	})
}

// wantShares checks that each of n callers had at least least times an equal share.
func (w *world) wantShares(grants []int, n int, least float64) {
	w.Helper()
	counts := make([]int, n)
	for _, caller := range grants {
		counts[caller]++
	}
	share := float64(slices.Min(counts)*n) / float64(len(grants))
	if w.Logf("the least share is %.2f", share); share < least {
		w.Errorf("want at least %v; the callers had %v", least, counts)
	}
}

func TestNoClientHasMoreThanTwoTurnsWhileAnotherWaits(t *testing.T) {
	for _, hold := range []time.Duration{5 * time.Millisecond, 50 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second} {
		for _, clients := range []int{2, 3, 6} {
			t.Run(fmt.Sprint(clients, " hold for ", hold), func(t *testing.T) {
				everyListedKind(t, func(w *world, open opener) {
					var mutexes []*lock.Mutex
					for i := range clients {
						p := w.processAt([]time.Duration{latency, far}[i%2])
						first := w.take(p.Mutex("elsewhere")) // so that it has all its connections
						waiter := w.wait(p.Mutex("elsewhere"))
						time.Sleep(20 * far)
						harness.Release(w, first)
						harness.Release(w, waiter.Held(w))
						mutexes = append(mutexes, open(p))
					}
					first := w.take(open(w.process()))
					r := w.rotate(hold, mutexes...)
					time.Sleep(20 * far)
					harness.Release(w, first)
					r.await(10 * clients)
					if r.finish(); r.passed > 2 {
						w.Errorf("a client had %d turns while another waited: %v", r.passed, r.grants)
					}
				})
			})
		}
	}
}

func TestWaitersOfOneClientAreServedInOrder(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		holder, p := w.take(open(w.process())), w.process()
		var queue []*harness.Waiter
		for range 8 {
			queue = append(queue, w.wait(open(p)))
		}
		status, err := open(p).Status(w.Context())
		harness.Must(w, err)
		for _, waiter := range queue {
			harness.Release(w, holder)
			if holder = waiter.Held(w); status.Kind == lock.KindMutex {
				harness.Equal(w, "fields in the lock's Hash", 1, w.redis("HLEN", "rw").Int)
				harness.Equal(w, "the holder's count", "1", w.redis("HGET", "rw", holder.ID()).Str)
			}
		}
	})
}

func TestAFarClientIsServedBesideABacklog(t *testing.T) {
	const hold = 300 * time.Millisecond
	everyListedKind(t, func(w *world, open opener) {
		m := open(w.process())
		r := w.rotate(hold, m, m, m, m)
		r.await(3)
		w.wantTook("the far client's turn", 0, 5*hold/2, func() {
			harness.Must(w, holdOnce(w.Context(), open(w.processAt(far)), 0, func() {}))
		})
		r.finish()
	})
}

func TestACrowdSharesALockEquallyAndCheaply(t *testing.T) {
	for _, c := range []struct {
		kind    string
		clients int
		hold    time.Duration
	}{
		{"mutex", 10, 0}, {"writer", 10, 100 * time.Millisecond}, {"semaphore", 10, time.Millisecond},
		{"mutex", 50, 100 * time.Millisecond}, {"writer", 50, 10 * time.Millisecond}, {"semaphore", 50, 100 * time.Millisecond},
		{"mutex", 500, time.Millisecond}, {"writer", 300, 100 * time.Millisecond},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(w *world) {
				var mutexes []*lock.Mutex
				for range c.clients {
					mutexes = append(mutexes, listedKinds[c.kind](w.process()))
				}
				r := w.rotate(c.hold, mutexes...)
				r.await(c.clients / 2)
				scripts, n := w.commands("EVAL"), max(c.clients, 400/c.clients*c.clients)
				w.wantShares(r.await(n), c.clients, 0.7)
				each := float64(scripts()) / float64(n)
				if w.Logf("%.1f scripts a grant", each); each < 2 || each > 6 {
					w.Error("want 2 to 6")
				}
				r.finish()
			})
		})
	}
}

func TestTheFirstWaiterCannotHoldUpTheOthers(t *testing.T) {
	for label, c := range map[string]struct {
		strike func(w *world, p *process, giveUp func())
		delay  time.Duration
	}{
		"gives up": {func(_ *world, _ *process, giveUp func()) { giveUp() }, moment},
		"closes":   {func(_ *world, p *process, _ func()) { p.close() }, moment},
		"killed":   {func(_ *world, p *process, _ func()) { p.die() }, 1500 * time.Millisecond},
		"frozen":   {func(w *world, p *process, _ func()) { w.locked(func() { p.stalls = [2]int{1, 1} }) }, 1500 * time.Millisecond},
	} {
		for _, idle := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(label, " after ", idle), func(t *testing.T) {
				everyListedKind(t, func(w *world, open opener) {
					holder, doomed := w.take(open(w.process())), w.process()
					ctx, giveUp := context.WithCancel(w.Context())
					defer giveUp()
					// Both move up from far back, where they hardly poll.
					var ahead []*harness.Waiter
					for range 8 {
						ahead = append(ahead, w.wait(open(w.process())))
					}
					harness.Wait(ctx, open(doomed))
					time.Sleep(moment)
					next := w.wait(open(w.process()))
					for _, waiter := range ahead {
						harness.Release(w, holder)
						holder = waiter.Held(w)
					}
					time.Sleep(idle + moment)
					c.strike(w, doomed, giveUp)
					time.Sleep(roundTrip)
					w.wantTook("the next waiter's grant", 0, c.delay, func() {
						harness.Release(w, holder)
						next.Held(w)
					})
				})
			})
		}
	}
}

func TestTwoCrashedWaitersDelayTheThirdBriefly(t *testing.T) {
	for idle := 80 * time.Second; idle <= 110*time.Second; idle += 5 * time.Second {
		t.Run(fmt.Sprint(idle), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				holder, a, b := w.take(w.process().Mutex(name)), w.process(), w.process()
				w.wait(a.Mutex(name))
				w.wait(b.Mutex(name))
				third := w.wait(w.process().Mutex(name))
				time.Sleep(idle)
				a.die()
				b.die()
				w.wantTook("the third waiter's grant", 0, 2*1500*time.Millisecond, func() {
					harness.Release(w, holder)
					third.Held(w)
				})
			})
		})
	}
}

func TestAFairWaiterThatGivesUpBehindAPlainHolderDelaysNobody(t *testing.T) {
	simulate(t, 1, func(w *world) {
		holder := w.take(w.process().Mutex(name))
		first := w.wait(w.process().Mutex(name, lock.Fair()))
		second := w.wait(w.process().Mutex(name, lock.Fair()))
		first.Abandon(w)
		time.Sleep(moment)
		w.wantTook("the second waiter's grant", 0, moment, func() {
			harness.Release(w, holder)
			second.Held(w)
		})
	})
}

func TestACallerThatFollowsOneWhoGaveUpTakesANewPlace(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		holder, p := w.take(open(w.process())), w.process()
		ctx, cancel := context.WithTimeout(w.Context(), 10*moment)
		defer cancel()
		_, err := open(p).Lock(ctx)
		harness.WantErr(w, err, lock.ErrBusy)
		queue := []*harness.Waiter{w.wait(open(p)), w.wait(open(w.process()))}
		for _, waiter := range queue {
			harness.Release(w, holder)
			holder = waiter.Held(w)
		}
	})
}

// The first caller waits for longer than its client remembers contention.
func TestACallerThatFollowsALongWaitJoinsTheList(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		holder, p := w.take(open(w.process())), w.processAt(2*far)
		ctx, cancel := context.WithTimeout(w.Context(), 2*time.Second)
		defer cancel()
		_, err := open(p).Lock(ctx)
		harness.WantErr(w, err, lock.ErrBusy)
		early := harness.Wait(w.Context(), open(p))
		time.Sleep(2 * time.Second)
		r := w.rotate(2*time.Second, open(w.process()), open(w.process()))
		time.Sleep(2 * time.Second)
		harness.Release(w, holder)
		time.Sleep(5 * time.Minute)
		passed := r.count()
		r.stop()
		r.callers.Wait()
		harness.Release(w, early.Held(w))
		harness.Equal(w, "grants to later callers", 0, passed)
	})
}

func TestAWaiterWhoseSubscriptionIsSlowJoinsTheList(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.take(w.process().Mutex("rw"))
		p := w.process()
		slow := p.once(toServer, "SUBSCRIBE", delay(1500*time.Millisecond))
		waiter := w.wait(p.Mutex("rw"))
		defer waiter.Abandon(w)
		time.Sleep(time.Minute)
		w.wantStruck(slow)
		harness.Equal(w, "clients in the list", 1, w.redis("ZCARD", waitList).Int)
	})
}

// A request to leave the list could overtake the try, which would then join it again.
func TestACallerThatGivesUpDuringATryLeavesTheList(t *testing.T) {
	const late = 10 * moment
	for _, waited := range []time.Duration{moment, 3 * pollPeriod} {
		t.Run(fmt.Sprint("after ", waited), func(t *testing.T) {
			everyListedKind(t, func(w *world, open opener) {
				holder, p := w.take(open(w.process())), w.process()
				waiter := w.wait(open(p))
				time.Sleep(waited)
				try := p.once(toServer, waitList, delay(late))
				head := w.redis("ZRANGE", waitList, "0", "0").At(0).Str
				w.redis("PUBLISH", waitList+":"+head, "ask")
				time.Sleep(moment)
				w.wantStruck(try)
				waiter.Abandon(w)
				time.Sleep(late)
				harness.Release(w, holder)
				w.wantNoKeysAfter(0)
			})
		})
	}
}

func TestAClientSlowerThanItsGraceIsServed(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		r := w.rotate(400*time.Millisecond, open(w.process()), open(w.process()), open(w.processAt(350*time.Millisecond)))
		w.wantShares(r.await(60), 3, 0.1)
		r.stop()
		r.callers.Wait()
	})
}

func TestFairAndPlainWaitersShareAName(t *testing.T) {
	for _, c := range [][2]int{{4, 1}, {1, 4}, {1, 1}, {5, 5}} {
		for _, fairLatency := range []time.Duration{latency / 2, 2 * latency} {
			t.Run(fmt.Sprint(c[0], " fair at ", fairLatency, " and ", c[1], " plain"), func(t *testing.T) {
				t.Parallel()
				simulate(t, 1, func(w *world) {
					var mutexes []*lock.Mutex
					for range c[0] {
						mutexes = append(mutexes, w.processAt(fairLatency).Mutex(name, lock.Fair()))
					}
					for range c[1] {
						mutexes = append(mutexes, w.process().Mutex(name))
					}
					r := w.rotate(10*time.Millisecond, mutexes...)
					w.wantShares(r.await(400), len(mutexes), 0.5)
					r.finish()
				})
			})
		}
	}
}

func TestAHeavyCallerIsServedAsOftenAsLightOnes(t *testing.T) {
	const light = 100
	for _, clients := range []int{1, 4, light + 1} {
		t.Run(fmt.Sprint("clients=", clients), func(t *testing.T) {
			t.Parallel()
			simulate(t, 1, func(w *world) {
				var processes []*process
				for range clients {
					processes = append(processes, w.process())
				}
				mutexes := []*lock.Mutex{processes[0].Semaphore(name, 64, lock.Weight(8))}
				for i := 1; i <= light; i++ {
					mutexes = append(mutexes, processes[i%clients].Semaphore(name, 64))
				}
				r := w.rotate(100*time.Millisecond, mutexes...)
				r.await(light)
				grants := r.await(10 * len(mutexes))
				w.wantShares(grants, len(mutexes), 0.7)
				w.Logf("the heavy caller had %d grants, where 10 is equal", len(grants)-len(slices.DeleteFunc(slices.Clone(grants), func(i int) bool { return i == 0 })))
				r.finish()
			})
		})
	}
}

func TestAllIsServedThoughEachMemberHasALongList(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var mutexes []*lock.Mutex
		for i := range 16 {
			mutexes = append(mutexes, w.process().Mutex([]string{"a", "b"}[i%2]))
		}
		r, p := w.rotate(500*time.Millisecond, mutexes...), w.process()
		r.await(len(mutexes))
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		harness.Must(w, holdOnce(ctx, lock.All(p.Mutex("a"), p.Mutex("b")), 0, func() {}))
		r.finish()
	})
}

func TestAClientRejoinsTheListSoonAfterItsSlotHasMoved(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		w.take(open(w.process()))
		p := w.process()
		hasStruck := refuseRequests(p.link, "TRYAGAIN Multiple keys request during rehashing of slot", 1, 1)
		waiter := w.wait(open(p))
		defer waiter.Abandon(w)
		time.Sleep(2 * pollPeriod)
		harness.Equal(w, "whether the try was refused", true, hasStruck())
		harness.Equal(w, "clients in the list", 1, w.redis("ZCARD", waitList).Int)
	})
}

func TestWaitersRejoinAListThatWasEvicted(t *testing.T) {
	const clients = 6
	everyListedKind(t, func(w *world, open opener) {
		var mutexes []*lock.Mutex
		for range clients {
			mutexes = append(mutexes, open(w.process()))
		}
		r := w.rotate(100*time.Millisecond, mutexes...)
		r.await(2 * clients)
		w.redis("DEL", waitList)
		r.await(80)
		w.wantShares(r.await(5*clients), clients, 0.8)
		r.finish()
	})
}

func TestIdleWaitersKeepTheirOrderQuietly(t *testing.T) {
	const waiters, idle = 5, 10 * time.Minute
	everyListedKind(t, func(w *world, open opener) {
		holder := w.take(open(w.process()))
		commands := w.commands("EVAL", "PTTL")
		time.Sleep(idle)
		holders := commands()

		var queue []*harness.Waiter
		for range waiters {
			queue = append(queue, w.wait(open(w.process())))
		}
		time.Sleep(defaultLease) // by when each has begun to track the key
		commands = w.commands("EVAL", "PTTL")
		time.Sleep(idle)
		// A mutex's waiter looks once for each renewal, and the head keeps the list alive. Others poll.
		period := pollPeriod
		if status, _ := open(w.process()).Status(w.Context()); status.Kind == lock.KindMutex {
			period = defaultLease / 3
		}
		each := float64(commands()-holders) / waiters / float64(idle/period)
		if w.Logf("%.2f commands each %v", each, period); each > 1.02 {
			w.Error("want at most 1.02")
		}
		for _, waiter := range queue {
			harness.Release(w, holder)
			holder = waiter.Held(w)
		}
	})
}

func TestALockCostsWhatItDidOnceContentionIsOver(t *testing.T) {
	everyListedKind(t, func(w *world, open opener) {
		p := w.process()
		cycle := func() (sent []string) {
			w.locked(func() {
				w.servers[0].onCommand = func(args []string) {
					if args[0] == "EVALSHA" || strings.HasSuffix(args[0], "SUBSCRIBE") {
						sent = append(sent, strings.Join(args[:3], " "))
					}
				}
			})
			harness.Release(w, w.take(open(p)))
			w.commands()
			return sent
		}
		before := cycle()
		r := w.rotate(moment, open(p), open(w.process()))
		r.await(20)
		r.finish()
		harness.Equal(w, "the scripts, and how many keys they have", before, cycle())
		harness.Equal(w, "the number of commands", 2, len(before))
	})
}
