package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// answer has the server skip each script of that operation, and give each of its calls
// the value of a Lua expression instead.
func answer(operation string, expression func() string) action {
	return func(_ *connection, _ direction, p *packet) bool {
		for i, args := range p.commands {
			if strings.HasPrefix(args[0], "EVAL") && slices.Contains(args, operation) {
				p.commands[i] = []string{"EVAL", "return {" + expression() + "}", "0"}
			}
		}
		return true
	}
}

func TestEndlessSpentIsAQuickError(t *testing.T) {
	spent := func() string { return "{'spent'}" }
	eachKind(t, func(w *world, k kind) {
		p := w.process()
		var rules []*rule
		for _, l := range p.links {
			rules = append(rules, l.on(toServer, "acquire", answer("acquire", spent)), l.on(toServer, "fenced", answer("fenced", spent)))
		}
		w.wantTook("Lock", 0, time.Second, func() { harness.WantFailure(w, harness.Wait(w.Context(), k.open(p)).Err(w), "unexpected reply") })
		if asked := rules[0].hits.Load() + rules[1].hits.Load(); asked > 5 {
			w.Errorf("it asked %d times", asked)
		}
	})
}

func TestCursorThatNeverEndsIsGivenUp(t *testing.T) {
	const mostRequests = 2100
	endless := func() string { return "{'1', {}, 1000, 0, 0}" }
	for label, call := range map[string]func(context.Context, *lock.Mutex) error{
		"Status":      func(ctx context.Context, m *lock.Mutex) error { _, err := m.Status(ctx); return err },
		"ForceUnlock": func(ctx context.Context, m *lock.Mutex) error { _, err := m.ForceUnlock(ctx); return err },
		"WaitFree":    func(ctx context.Context, m *lock.Mutex) error { return m.WaitFree(ctx) },
	} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				p.on(toServer, "status", answer("status", endless))
				ctx, cancel := context.WithTimeout(w.Context(), mostRequests*roundTrip)
				defer cancel()
				harness.WantFailure(w, call(ctx, p.Mutex(name)), "cursor")
			})
		})
	}
	t.Run("a sweep", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			p := w.process()
			sweeps := p.on(toServer, "sweep", answer("sweep", endless))
			w.take(reader(w.process()))
			w.take(reader(w.process()))
			for _, err := range reader(p).Watch(w.Context()) { // which has dead readers swept
				harness.Must(w, err)
				break
			}
			time.Sleep(3 * mostRequests * roundTrip)
			w.wantStruck(sweeps)
			if n := sweeps.hits.Load(); n > mostRequests {
				w.Errorf("the sweep took %d requests", n)
			}
		})
	})
}

func TestWatchersOfOneNameShareTheirLooks(t *testing.T) {
	// commandsFor returns what the watchers cost for a grant, three renewals and a release.
	commandsFor := func(watchers int) (commands int64) {
		simulate(t, 1, func(w *world) {
			p, m := w.process(), w.process().Mutex(name, lock.Lease(lease), lock.Note("leader"))
			var heard atomic.Int64
			for range watchers {
				go func() {
					for status, err := range p.Mutex(name).Watch(w.Context()) {
						if err == nil && (!status.Locked() || status.Holders[0].Note == "leader") {
							heard.Add(1)
						}
					}
				}()
			}
			time.Sleep(time.Second)
			requests := p.on(toServer, name, func(_ *connection, _ direction, p *packet) bool {
				commands += int64(len(p.commands))
				return true
			})
			harness.Must(w, holdOnce(w.Context(), m, lease+lease/6, func() {}))
			time.Sleep(time.Second)
			w.wantStruck(requests)
			harness.Equal(w, "statuses heard", int64(3*watchers), heard.Load())
		})
		return commands
	}
	one, many := commandsFor(1), commandsFor(10_000)
	t.Logf("one watcher costs %d commands, and 10,000 cost %d", one, many)
	if many > 2*one {
		t.Error("want about the same")
	}
}

// A client passes a young lease from one caller to the next without asking Redis.
func TestBrokenLeaseIsNotPassedOn(t *testing.T) {
	for label, breakIt := range map[string]func(*lock.Mutex, context.Context) (lock.Status, error){
		"ForceUnlock": (*lock.Mutex).ForceUnlock,
		"Revoke":      (*lock.Mutex).Revoke,
	} {
		for _, distance := range []time.Duration{0, 3 * time.Millisecond} {
			for at := 50 * time.Millisecond; at < 70*time.Millisecond; at += 4 * time.Millisecond {
				t.Run(fmt.Sprint(label, "/", distance, "/", at), func(t *testing.T) {
					simulate(t, 1, func(w *world) { breakBusyLease(w, breakIt, distance, at) })
				})
			}
		}
	}
}

func breakBusyLease(w *world, breakIt func(*lock.Mutex, context.Context) (lock.Status, error), distance, at time.Duration) {
	p, operator := w.process(), w.process()
	p.slow(distance)
	ctx, cancel := context.WithTimeout(w.Context(), at+50*time.Millisecond)
	defer cancel()
	var mu sync.Mutex
	lastGrant, losses := map[string]time.Time{}, 0
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for h, err := p.Mutex(name).Lock(ctx); err == nil; h, err = p.Mutex(name).Lock(ctx) {
				granted := time.Now()
				time.Sleep(200 * time.Microsecond)
				isLost := errors.Is(h.Unlock(), lock.ErrLost)
				mu.Lock()
				if granted.After(lastGrant[h.ID()]) {
					lastGrant[h.ID()] = granted
				}
				if isLost {
					losses++
				}
				mu.Unlock()
			}
		})
	}
	time.Sleep(at)
	broken, err := breakIt(operator.Mutex(name), w.Context())
	returned := time.Now()
	callers.Wait()
	harness.Must(w, err)
	for _, holder := range broken.Holders {
		if late := lastGrant[holder.ID].Sub(returned); late > 0 {
			w.Errorf("the broken lease gave a hold %v after the call had returned", late)
		}
	}
	if losses > 3 {
		w.Errorf("%d holds were lost", losses)
	}
}

var sharedKinds = map[string]opener{"reader": reader, "semaphore": semaphore("permit", 100)}

func TestForceUnlockBreaksAStuckHolderAmongBriefOnes(t *testing.T) {
	for label, open := range sharedKinds {
		t.Run(label, func(t *testing.T) {
			failures := 0
			for range 10 {
				simulate(t, 1, func(w *world) {
					p, operator := w.process(), w.process()
					operator.slow(10 * time.Millisecond)
					w.take(open(w.process()))
					ctx, cancel := context.WithCancel(w.Context())
					var callers sync.WaitGroup
					for range 20 {
						callers.Go(func() {
							for ctx.Err() == nil {
								_ = open(p).Do(ctx, func(context.Context) error {
									time.Sleep(20*time.Millisecond + rand.N(10*time.Millisecond))
									return nil
								})
							}
						})
					}
					time.Sleep(50 * time.Millisecond)
					if _, err := open(operator).ForceUnlock(w.Context()); err != nil {
						failures++
						w.Log(err)
					}
					cancel()
					callers.Wait()
				})
			}
			harness.Equal(t, "failures", 0, failures)
		})
	}
}

func TestRepeatedForceUnlockLeavesNoHolderThatItReports(t *testing.T) {
	for label, open := range sharedKinds {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				operator := w.process()
				stuck := w.take(open(w.process()))
				var brief []*lock.Held
				for p := w.process(); len(brief) < 50; {
					brief = append(brief, w.take(open(p)))
				}
				lost := operator.once(toServer, "force", drop)
				time.AfterFunc(time.Second, func() {
					for _, h := range brief {
						_ = h.Unlock()
					}
				})
				_, err := open(operator).ForceUnlock(w.Context())
				harness.Must(w, err)
				w.wantStruck(lost)
				time.Sleep(defaultLease)
				harness.WantErr(w, stuck.Err(), lock.ErrLost)
			})
		})
	}
}

func TestWaitFreeOfAnyDoesNotWaitForAServerThatIsAway(t *testing.T) {
	simulate(t, 2, func(w *world) {
		p := w.process()
		h := w.take(w.process().Mutex("a"))
		defer p.links[1].stall(toServer)()
		time.AfterFunc(20*time.Second, func() { _ = h.Unlock() })
		w.wantTook("WaitFree", 20*time.Second, 22*time.Second, func() {
			harness.Must(w, lock.Any(p.clients[0].Mutex("a"), p.clients[1].Mutex("b")).WaitFree(w.Context()))
		})
	})
}

func TestWaitFreeReportsAnOutageThatTheClientHasNoticed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		w.take(w.process().Mutex(name))
		ctx, cancel := context.WithTimeout(w.Context(), 8*time.Second)
		defer cancel()
		time.AfterFunc(time.Second, func() { p.stall(toServer) })
		waiter := harness.Wait(ctx, p.Mutex(name))
		err := p.Mutex(name).WaitFree(ctx)
		harness.WantErr(w, waiter.Err(w), lock.ErrUnavailable)
		harness.WantErr(w, err, lock.ErrUnavailable, context.DeadlineExceeded)
	})
}

// The holder has two members of three, and the observer cannot reach one of those.
func TestHeldQuorumIsNotReportedAsFree(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p, observer := w.process(), w.process()
		heal := p.links[0].refuse()
		h := w.take(quorum(p))
		time.Sleep(10 * time.Second)
		heal()
		time.AfterFunc(5*time.Second, observer.links[1].refuse())
		if s, err := quorum(observer).Status(w.Context()); err == nil && !s.Locked() {
			w.Error("Status says that it is free")
		}
		for s, err := range quorum(observer).Watch(w.Context()) {
			if harness.Must(w, err); !s.Locked() {
				w.Error("Watch says that it is free")
			}
			break
		}
		harness.Must(w, h.Err())
	})
}
