package simulation

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// trap is a user's code that blocks or panics, once, at one of its calls.
type trap struct {
	left    atomic.Int64 // calls until it springs; it is not set while this is 0 or less
	panics  bool
	sprung  chan struct{}
	release chan struct{}
}

var errTrap = errors.New("a bug in the user's code")

func (t *trap) call() {
	if t.left.Add(-1) != 0 {
		return
	}
	close(t.sprung)
	if t.panics {
		panic(errTrap)
	}
	<-t.release
}

// Write lets a logger call the trap.
func (t *trap) Write(line []byte) (int, error) {
	t.call()
	return len(line), nil
}

// trappedContext calls a trap in each of its methods.
type trappedContext struct {
	context.Context
	*trap
}

func (c trappedContext) Deadline() (time.Time, bool) { c.call(); return c.Context.Deadline() }
func (c trappedContext) Done() <-chan struct{}       { c.call(); return c.Context.Done() }
func (c trappedContext) Err() error                  { c.call(); return c.Context.Err() }
func (c trappedContext) Value(key any) any           { c.call(); return c.Context.Value(key) }

// ambush is one use of the library with a trap in it.
type ambush struct {
	*world
	trap         *trap
	kind         kind
	p, other     *process
	config       lock.Config
	options      []lock.Option
	ctx          context.Context
	work, onNews func() // in Do's function, and in Watch's loop
}

// places put the trap in each kind of code that the library calls, other than a context.
var places = map[string]func(*ambush){
	"Trace": func(a *ambush) {
		a.config.Trace = func(ctx context.Context, _ lock.Span) (context.Context, func(error)) {
			a.trap.call()
			return ctx, func(error) { a.trap.call() }
		}
	},
	"listener": func(a *ambush) { a.config.Listeners = []watchdog.Listener{func(watchdog.Event) { a.trap.call() }} },
	"strategy": func(a *ambush) {
		a.options = append(a.options, lock.Renewal(func(p watchdog.Progress) (time.Duration, bool) {
			a.trap.call()
			return p.Wait, false
		}))
	},
	"logger": func(a *ambush) { a.config.Logger = slog.New(slog.NewTextHandler(a.trap, nil)) },
	"Credentials": func(a *ambush) {
		a.config.Credentials = func(context.Context) (user, password string, _ error) {
			a.trap.call()
			return "", "", nil
		}
	},
	"Dialer": func(a *ambush) {
		a.config.Dialer = func(context.Context, string, string) (net.Conn, error) { a.trap.call(); return nil, nil }
	},
	"function": func(a *ambush) { a.work = a.trap.call },
	"loop":     func(a *ambush) { a.onNews = a.trap.call },
}

func (a *ambush) mutex(opts ...lock.Option) *lock.Mutex {
	return a.kind.open(a.p, slices.Concat(a.options, opts)...)
}

// rivalHolds has another process hold the lock for a moment, or until it is revoked.
func (a *ambush) rivalHolds() {
	rival := a.kind.open(a.other)
	if a.kind.rival != "" {
		rival = a.kind.openRival(a.other)
	}
	if h, err := rival.TryLock(a.Context()); err == nil {
		go func() {
			sleep(h.Context(), 10*moment)
			_ = h.Unlock() // it may be lost
		}()
	}
}

func (a *ambush) watchOnce() {
	a.mutex().Watch(a.ctx)(func(lock.Status, error) bool {
		a.onNews()
		return false
	})
}

// withHold takes a lock as a careful caller does, who unlocks even after a panic.
func withHold(ctx context.Context, take func(context.Context) (*lock.Held, error), work func(*lock.Held)) {
	if h, err := take(ctx); err == nil {
		defer func() { _ = h.Unlock() }()
		work(h)
	}
}

// A trap can make any call fail, so these ignore errors.
var (
	takingCalls = map[string]func(*ambush){
		"Lock": func(a *ambush) {
			a.rivalHolds()
			withHold(a.ctx, a.mutex(lock.MaxWait(time.Second)).Lock, func(h *lock.Held) { sleep(h.Context(), moment) })
		},
		"re-entry": func(a *ambush) {
			withHold(lock.WithOwner(a.ctx), a.mutex(lock.FixedLease(briefLease)).TryLock, func(h *lock.Held) {
				withHold(h.Context(), a.mutex().Lock, func(*lock.Held) {})
				_ = h.Extend(a.ctx, briefLease)
			})
		},
		"Do and a loss": func(a *ambush) {
			_ = a.mutex(lock.FixedLease(10*moment)).Do(a.ctx, func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			})
		},
	}
	otherCalls = map[string]func(*ambush){
		"Detach": func(a *ambush) {
			withHold(a.Context(), a.mutex().Lock, func(h *lock.Held) {
				ticket, _ := h.Detach(a.ctx)
				withHold(a.ctx, func(ctx context.Context) (*lock.Held, error) { return a.mutex().Resume(ctx, ticket) }, func(*lock.Held) {})
			})
		},
		"inspection": func(a *ambush) {
			a.rivalHolds()
			_, _ = a.mutex().Status(a.ctx)
			a.watchOnce()
			_ = a.mutex().WaitFree(a.ctx)
			a.rivalHolds()
			_, _ = a.mutex().Revoke(a.ctx)
			_, _ = a.mutex().ForceUnlock(a.ctx)
			_ = a.p.Ping(a.ctx)
		},
	}
)

// meetEverything makes the library call each kind of code in places.
func meetEverything(a *ambush) {
	_ = a.mutex().Do(a.ctx, func(context.Context) error {
		a.work()
		a.p.strike(cut)
		time.Sleep(briefLease / 2)
		return nil
	})
	a.watchOnce()
	takingCalls["Do and a loss"](a)
	time.Sleep(moment)
}

func TestContextThatBlocksOrPanicsHarmsNoOtherLock(t *testing.T) {
	trapContext := func(a *ambush) { a.ctx = trappedContext{a.ctx, a.trap} }
	for _, k := range shapes {
		for label, call := range takingCalls {
			if k.set || k.label == "mutex" { // the other kinds differ only in their scripts
				ambushEachCall(t, k.label+"/"+label, k, trapContext, call)
			}
		}
		for label, call := range otherCalls {
			if k.label == "mutex" || k.label == "any" {
				ambushEachCall(t, k.label+"/"+label, k, trapContext, call)
			}
		}
	}
}

func TestCodeThatBlocksOrPanicsHarmsNoOtherLock(t *testing.T) {
	for _, k := range shapes {
		for label, place := range places {
			if k.label == "mutex" || k.label == "all" {
				ambushEachCall(t, k.label+"/"+label, k, place, meetEverything)
			}
		}
	}
}

// ambushEachCall runs call once for each time that it reaches the trap.
func ambushEachCall(t *testing.T, label string, k kind, place, call func(*ambush)) {
	for how, panics := range map[string]bool{"blocks": false, "panics": true} {
		t.Run(label+"/"+how, func(t *testing.T) {
			t.Parallel()
			servers := 1
			if k.label == "quorum" {
				servers = 3
			}
			for n, sprung := int64(1), true; sprung && !t.Failed(); n++ {
				simulate(t, servers, func(w *world) {
					defer func() {
						if w.Failed() {
							w.Logf("the trap was at call %d", n)
						}
					}()
					a := &ambush{world: w, kind: k, options: []lock.Option{lock.Lease(briefLease)}, ctx: w.Context(), work: func() {}, onNews: func() {}}
					a.trap = &trap{panics: panics, sprung: make(chan struct{}), release: make(chan struct{})}
					place(a)
					if sprung = a.run(n, call); !sprung && n == 1 {
						w.Error("the trap was never called")
					}
				})
			}
		})
	}
}

// dial connects the process that has the trap. A Dialer in its Config runs before the link's.
func (a *ambush) dial() {
	a.p = a.newProcess()
	a.Cleanup(a.p.close)
	for _, l := range a.p.links {
		config := a.config
		if config.Logger == nil {
			config.Logger = slog.New(slog.DiscardHandler)
		}
		config.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if a.config.Dialer != nil {
				_, _ = a.config.Dialer(ctx, network, addr)
			}
			return l.dial(ctx, network, addr)
		}
		c, err := config.Dial(a.Context(), "redis://"+l.server.name)
		harness.Must(a, err)
		a.p.clients = append(a.p.clients, c)
	}
	a.p.Client = a.p.clients[0]
}

// run makes the call with the trap set for its nth use, and reports whether that came.
func (a *ambush) run(n int64, call func(*ambush)) (sprung bool) {
	a.dial()
	a.other = a.process()
	renewed, deleted := a.take(a.p.Mutex("renewed", lock.Lease(briefLease))), a.take(a.p.Mutex("deleted", lock.Lease(briefLease)))
	time.Sleep(moment)

	a.trap.left.Store(n)
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		defer func() {
			if p := recover(); p != nil && p != errTrap { //nolint:errorlint // it is the value that was thrown
				panic(p)
			}
		}()
		call(a)
	}()
	select {
	case <-a.trap.sprung:
	case <-returned:
		if a.trap.left.Swap(0) > 0 {
			return false
		}
	}

	func() {
		defer close(a.trap.release)
		harness.WantHeldFor(a, 2*briefLease, renewed, deleted)
		a.redis("DEL", "deleted")
		a.wantTook("the news of a loss", 0, briefLease/3+moment, func() { harness.WantErr(a, harness.AwaitEnd(a, deleted), watchdog.Deleted) })
		fixed := a.take(a.p.Mutex("fixed", lock.FixedLease(20*moment)))
		a.wantTook("a fixed lease", 0, 20*moment, func() { harness.WantErr(a, harness.AwaitEnd(a, fixed), watchdog.Expired) })
	}()
	<-returned
	harness.WantHeldFor(a, moment, renewed)
	harness.Release(a, renewed)
	a.wantNoKeysAfter(briefLease + 2*moment) // so nothing is renewed that no caller has
	harness.Release(a, a.wait(a.mutex()).Held(a))
	harness.Equal(a, "calls of Lock under way", 0, a.p.Stats().Waiters)
	ctx, cancel := context.WithTimeout(a.Context(), time.Second)
	defer cancel()
	harness.Must(a, a.p.Shutdown(ctx)) // which would wait for an attempt or a request that never ends
	return true
}
