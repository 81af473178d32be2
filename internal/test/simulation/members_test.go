package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// anyOf returns Any of the mutexes whose names are the letters of names.
func anyOf(p *process, names string, opts ...lock.Option) *lock.Mutex {
	var members []*lock.Mutex
	for _, name := range names {
		members = append(members, p.Mutex(string(name), opts...))
	}
	return lock.Any(members...)
}

func TestGroupHasANameForEachMember(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p := w.process()
		a, b, c, ab := p.Mutex("a"), p.Mutex("b"), p.Mutex("c"), anyOf(p, "ab")
		for i, group := range []struct {
			m     *lock.Mutex
			names []string
		}{
			{a, []string{"a"}},
			{quorum(p), []string{"quorum"}},
			{lock.All(b, a, lock.All(p.Mutex("a"), c)), []string{"a", "b", "c"}},
			{lock.All(b, ab), []string{"a", "b"}},
			{lock.All(a, ab), []string{"a", "b"}},
			{lock.All(ab, anyOf(p, "ab")), []string{"a", "b"}},
			{lock.All(ab, anyOf(p, "a")), []string{"a", "b"}},
			{lock.All(anyOf(p, "abc"), anyOf(p, "bc"), anyOf(p, "cb")), []string{"a", "b", "c"}},
			{lock.All(c, lock.Any(lock.All(a, c), lock.All(a, b))), []string{"a", "b", "c"}},
			{lock.All(c, lock.Any(lock.All(a, anyOf(p, "bc")))), []string{"a", "b", "c"}},
		} {
			for range 20 { // Any chooses at random
				owner := lock.WithOwner(w.Context())
				h, err := group.m.TryLock(owner)
				if err != nil {
					w.Fatalf("group %d: %v", i, err)
				}
				again := harness.Take(owner, w, group.m)
				harness.Equal(w, fmt.Sprint("the names of group ", i), group.names, h.Names())
				harness.Equal(w, fmt.Sprint("the names entered again, of group ", i), group.names, again.Names())
				harness.Release(w, h)
				harness.Release(w, again)
				harness.Release(w, w.wait(group.m).Held(w)) // with no owner
				w.wantNoKeysAfter(moment)
			}
		}
	})
}

func TestGroupThatCanNeverBeHadIsADeadlockAtOnce(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		a, b := p.Mutex("a"), p.Mutex("b")
		var tooMany []*lock.Mutex
		for range 27 {
			tooMany = append(tooMany, anyOf(p, "abcdefghijklmnopqrstuvwxyz"))
		}
		for _, m := range []*lock.Mutex{
			lock.All(a, lock.Any(a)),
			lock.All(a, b, lock.Any(a, b)),
			lock.All(lock.Any(a), lock.Any(a)),
			lock.All(a, lock.Any(lock.All(a, b))),
			lock.All(reader(p), lock.Any(writer(p))),
			lock.All(reader(p), writer(p)),
			lock.All(tooMany...),
		} {
			harness.WantErr(w, w.wait(m).Err(w), lock.ErrDeadlock)
		}
		w.locked(func() { harness.Equal(w, "scripts sent", 0, p.scripts) })
	})
}

func TestGroupDropsNoOptionInSilence(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		for _, combine := range []func(...*lock.Mutex) *lock.Mutex{lock.All, lock.Any} {
			for _, option := range []lock.Option{
				lock.Lease(time.Hour), lock.FixedLease(defaultLease), lock.Renewal(watchdog.MaxHold(time.Hour)),
				lock.Fenced(), lock.MinHold(time.Hour), lock.Note("note"), lock.OnlyHolder("id"),
			} {
				_, err := combine(p.Mutex(name), combine(p.Mutex("other"), p.Mutex(name, option))).TryLock(w.Context())
				harness.WantFailure(w, err, name, "options")
			}
			harness.Release(w, w.take(combine(p.Mutex(name, lock.Note("same")), p.Mutex(name, lock.Note("same")))))
		}
		permit := p.Semaphore(name, 8)
		for _, m := range []*lock.Mutex{lock.All(permit, permit), lock.All(permit, lock.All(p.Semaphore(name, 8)))} {
			_, err := m.TryLock(w.Context())
			harness.WantFailure(w, err, name, "Weight")
		}
		w.wantNoKeysAfter(0)
	})
}

func TestOwnerEntersTheSameMemberOfAnAnyOfGroups(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p := w.process()
		m := lock.Any(quorum(p), lock.All(p.Mutex("a"), p.Mutex("b")), lock.All(p.Mutex("a"), anyOf(p, "cd")), p.Mutex("e"))
		for range 50 {
			owner := lock.WithOwner(w.Context())
			outer, inner := harness.Take(owner, w, m), harness.Take(owner, w, m)
			harness.Equal(w, "the names", outer.Names(), inner.Names())
			harness.Release(w, inner)
			harness.Release(w, outer)
			w.wantNoKeysAfter(moment)
		}
	})
}

func TestWaitForAGroupEndsWhenAnyOfItsClientsCloses(t *testing.T) {
	type call func(context.Context, *lock.Mutex) error
	lockIt := func(ctx context.Context, m *lock.Mutex) error { _, err := m.Lock(ctx); return err }
	calls := map[string]call{
		"Lock":     lockIt,
		"WaitFree": func(ctx context.Context, m *lock.Mutex) error { return m.WaitFree(ctx) },
		"Revoke":   func(ctx context.Context, m *lock.Mutex) error { _, err := m.Revoke(ctx); return err },
		"Watch": func(ctx context.Context, m *lock.Mutex) (err error) {
			for _, err = range m.Watch(ctx) {
				continue
			}
			return err
		},
	}
	groups := map[string]func(...*lock.Mutex) *lock.Mutex{
		"All": lock.All, "Any": lock.Any, "Quorum": lock.Quorum,
		"nested": func(m ...*lock.Mutex) *lock.Mutex { return lock.All(m[0], lock.Any(m[1:]...)) },
	}
	run := func(label string, combine func(...*lock.Mutex) *lock.Mutex, wait call, end func(*lock.Client) error) {
		t.Run(label, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				p, holder := w.process(), w.process()
				var members []*lock.Mutex
				for i, c := range p.clients {
					w.take(holder.clients[i].Mutex(fmt.Sprint(i)))
					members = append(members, c.Mutex(fmt.Sprint(i)))
				}
				ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
				defer cancel()
				time.AfterFunc(time.Second, func() { _ = end(p.clients[2]) })
				w.wantTook(label, time.Second, time.Second+4*moment, func() {
					harness.WantErr(w, wait(ctx, combine(members...)), lock.ErrClosed)
				})
			})
		})
	}
	for group, combine := range groups {
		for label, wait := range calls {
			run(group+"/"+label, combine, wait, (*lock.Client).Close)
		}
		run(group+"/Shutdown", combine, lockIt, func(c *lock.Client) error { return c.Shutdown(context.Background()) })
	}
}

const thirtyNames = "abcdefghijklmnopqrstuvwxyz0123"

// loopOnAny returns how often each of so many callers got a member, and what Redis ran for that.
func loopOnAny(t *testing.T, callers int) (grants []int, commands int) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		w.locked(func() { p.server.onCommand = func([]string) { commands++ } })
		ctx, cancel := context.WithTimeout(w.Context(), 100*time.Millisecond)
		defer cancel()
		grants = make([]int, callers)
		var loops sync.WaitGroup
		for i := range callers {
			m := anyOf(p, thirtyNames) // each makes its own
			loops.Go(func() {
				for holdOnce(ctx, m, 2*time.Millisecond, func() { grants[i]++ }) == nil {
					continue
				}
			})
		}
		loops.Wait()
		w.wantNoKeysAfter(time.Second)
	})
	return grants, commands
}

func TestManyWaitersOnAnyAreServedInTurnAndAsFastAsAFew(t *testing.T) {
	sum := func(grants []int) (total int) {
		for _, n := range grants {
			total += n
		}
		return total
	}
	few, fewCommands := loopOnAny(t, 32)
	many, manyCommands := loopOnAny(t, 320)
	t.Logf("%d grants for %d commands, and %d for %d; %d to %d each",
		sum(few), fewCommands, sum(many), manyCommands, slices.Min(many), slices.Max(many))
	// Commands take no fake time, so their number stands for the time of a real server.
	if sum(many) < sum(few)*8/10 || manyCommands > fewCommands || slices.Max(many) > slices.Min(many)+3 {
		t.Error("want about as many grants as 32 callers get, for no more commands, and about as many for each")
	}
}

// With so many waiters, most are behind others and have asked nothing themselves.
func TestEveryWaiterOnAnyLearnsWhyItsWaitEnded(t *testing.T) {
	for label, c := range map[string]struct {
		options []lock.Option
		event   func(*process)
		want    error
	}{
		"its context":      {nil, func(*process) {}, lock.ErrBusy},
		"MaxWait":          {[]lock.Option{lock.MaxWait(2 * time.Second)}, func(*process) {}, lock.ErrBusy},
		"an outage":        {nil, (*process).die, lock.ErrUnavailable},
		"MaxWait, outage":  {[]lock.Option{lock.MaxWait(5 * time.Second)}, (*process).die, lock.ErrUnavailable},
		"the client's end": {nil, (*process).close, lock.ErrClosed},
	} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.process()
				w.take(w.process().Mutex("a"))
				w.take(w.process().Mutex("b"))
				ctx, cancel := context.WithTimeout(w.Context(), 8*time.Second)
				defer cancel()
				var waiters []*harness.Waiter
				for range 30 {
					waiters = append(waiters, harness.Wait(ctx, anyOf(p, "ab", c.options...)))
					time.Sleep(moment)
				}
				c.event(p)
				for _, waiter := range waiters {
					harness.WantErr(w, waiter.Err(w), c.want)
				}
			})
		})
	}
}

func TestHolderOfEveryMemberDoesNotQueueBehindThoseWhoWaitForIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h := w.take(lock.All(p.Mutex("a"), p.Mutex("b")))
		for range 30 {
			w.wait(anyOf(p, "ab"))
		}
		harness.WantErr(w, harness.Wait(h.Context(), anyOf(p, "ab")).Err(w), lock.ErrDeadlock)
	})
}

func TestStatsCountEachWaitingCallerOnce(t *testing.T) {
	const callers = 30
	anyKind := kind{label: "any", rival: "all", open: func(p *process, _ ...lock.Option) *lock.Mutex {
		return lock.Any(mutex("plain")(p), writer(p))
	}}
	for _, k := range append(slices.Clone(kinds), anyKind) {
		t.Run(k.label, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				w.take(k.openRival(w.process()))
				p := w.process()
				var waiters []*harness.Waiter
				for range callers {
					waiters = append(waiters, w.wait(k.open(p)))
				}
				harness.Equal(w, "waiters", callers, p.Stats().Waiters)
				for _, waiter := range waiters {
					waiter.Abandon(w)
				}
				harness.Equal(w, "waiters once all have given up", 0, p.Stats().Waiters)
			})
		})
	}
}

// The last of a crowd each wait for one member at first, and that may be the wrong one.
func TestACrowdOnAnyIsNotHeldUpByAMemberThatStaysBusy(t *testing.T) {
	const callers = 40
	simulate(t, 1, func(w *world) {
		w.take(w.process().Mutex("a"))
		other, p := w.take(w.process().Mutex("b")), w.process()
		var crowd sync.WaitGroup
		for range callers {
			crowd.Go(func() { harness.Must(w, holdOnce(w.Context(), anyOf(p, "ab"), 0, func() {})) })
		}
		time.Sleep(time.Second)
		w.wantTook("the crowd's turns", 0, 150*time.Millisecond, func() {
			harness.Release(w, other)
			crowd.Wait()
		})
	})
}

func TestACrowdOnAnyFindsAFreeMemberBeforeItsDeadline(t *testing.T) {
	for _, timeout := range []time.Duration{30 * time.Millisecond, 90 * time.Millisecond} {
		t.Run(fmt.Sprint(timeout), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				for _, err := range crowdOnAny(w, timeout, 0) {
					harness.Must(w, err)
				}
			})
		})
	}
}

// A caller that gets one member cancels its wait for the others, which is no news for the line.
func TestACrowdOnAnyIsNotToldOfAnothersCancellation(t *testing.T) {
	simulate(t, 1, func(w *world) {
		errs := slices.DeleteFunc(crowdOnAny(w, 90*time.Millisecond, time.Second), func(err error) bool { return err == nil })
		harness.Equal(w, "callers that failed", 39, len(errs))
		for _, err := range errs {
			if harness.WantErr(w, err, lock.ErrBusy, context.DeadlineExceeded); errors.Is(err, context.Canceled) {
				w.Fatalf("nobody cancelled, but got %v", err)
			}
		}
	})
}

// crowdOnAny has 40 callers each wait for so long for one of two members. One stays busy,
// and the other is soon freed. It returns their errors.
func crowdOnAny(w *world, timeout, hold time.Duration) []error {
	w.take(w.process().Mutex("a"))
	other, p := w.take(w.process().Mutex("b")), w.process()
	errs := make([]error, 40)
	var crowd sync.WaitGroup
	for i := range errs {
		crowd.Go(func() {
			ctx, cancel := context.WithTimeout(w.Context(), timeout)
			defer cancel()
			h, err := anyOf(p, "ab").Lock(ctx)
			if errs[i] = err; err == nil {
				time.Sleep(hold)
				errs[i] = h.Unlock()
			}
		})
	}
	time.Sleep(moment)
	harness.Release(w, other)
	crowd.Wait()
	return errs
}
