package simulation

import (
	"context"
	"errors"
	"fmt"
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
