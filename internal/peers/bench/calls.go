package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A pair is one name, as each of two clients has it.
type pair struct {
	client      *lock.Client // of here
	here, there *lock.Mutex
	hold        time.Duration // in the calls that lock
}

func callWorkloads() []workload {
	each := func(name, title string, call func(pair, context.Context) error) workload {
		return workload{"calls/" + name, func(b *bench, s site) error { return b.calls(s, title, call) }}
	}
	followed := func(name, title string, follow follower) workload {
		return workload{"calls/" + name, func(b *bench, s site) error { return b.follow(s, title, follow) }}
	}
	return []workload{
		each("ping", "`Ping`", pair.ping),
		each("status", "`Status`", pair.status),
		each("trydo", "`TryDo`", pair.tryDo),
		each("resume", "`Lock`, `Detach`, `Resume` on another client, `Unlock`", pair.handOff),
		{"calls/revoke", revocations},
		followed("watch", "`Watch`", watcher),
		followed("waitfree", "`WaitFree`", freeWaiter),
	}
}

// calls has goroutines repeat a call, on a name each.
func (b *bench) calls(s site, title string, call func(pair, context.Context) error) error {
	f, err := ours.open(s, 2, defaultLease)
	if err != nil {
		return err
	}
	defer f.close()
	here, there := f.clients[0].holdfast, f.clients[1].holdfast

	t := trial{title: title, rounds: 5, slice: 100 * time.Millisecond, released: []metric{rate}}
	for _, goroutines := range b.sizes(usualGoroutines) {
		pairs := make([]pair, goroutines)
		for i, name := range freshNames(goroutines) {
			pairs[i] = pair{here, here.Mutex(name), there.Mutex(name), b.holdFor(0)}
		}
		t.entrants = append(t.entrants, entrant{name: some(goroutines, "goroutine"), open: once(func(slice time.Duration) (sample, error) {
			return s.repeat(goroutines, slice, func(ctx context.Context, g int) error { return call(pairs[g], ctx) })
		}).open})
	}
	return b.across("Other calls, in ops/s on a name each", "One op", t, rate)
}

func (p pair) ping(ctx context.Context) error { return p.client.Ping(ctx) }

func (p pair) status(ctx context.Context) error {
	_, err := p.here.Status(ctx)
	return err
}

func (p pair) tryDo(ctx context.Context) error {
	ran, err := p.here.TryDo(ctx, func(context.Context) error { return occupy(p.hold) })
	if err == nil && !ran {
		return errors.New("a free lock was busy")
	}
	return err
}

func (p pair) handOff(ctx context.Context) error {
	h, err := p.here.Lock(ctx)
	if err != nil {
		return err
	}
	ticket, err := h.Detach(ctx)
	if err != nil {
		return err
	}
	if h, err = p.there.Resume(ctx, ticket); err != nil {
		return err
	}
	return errors.Join(occupy(p.hold), h.Unlock())
}

func revocations(b *bench, s site) error {
	f, err := ours.open(s, 2, defaultLease)
	if err != nil {
		return err
	}
	defer f.close()
	t := trial{title: "From a call of `Revoke` until the name is free", rounds: 5, slice: 200 * time.Millisecond, cold: true, released: []metric{medianTime}}
	for _, n := range b.sizes(usualGoroutines) {
		run := once(func(age time.Duration) (sample, error) { return revoke(f, n, age) })
		t.entrants = append(t.entrants, entrant{name: some(n, "name"), open: run.open})
	}
	return b.list(t, "Revoked at once", medianTime, tailTime, commands)
}

// revoke has one client take n names, and another revoke them at that age. Each
// holder unlocks as soon as it is told to stop.
func revoke(f fleet, n int, age time.Duration) (sample, error) {
	ctx, cancel := context.WithTimeout(context.Background(), age+redistest.Patience)
	defer cancel()
	names, unlocked := freshNames(n), make(chan error, n)
	err := inParallel(n, n, func(i int) error {
		h, err := f.clients[0].holdfast.Mutex(names[i]).Lock(ctx)
		if err == nil {
			context.AfterFunc(h.Context(), func() { unlocked <- h.Unlock() })
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	time.Sleep(age)
	return f.site.repeat(n, 0, func(ctx context.Context, i int) error {
		if _, err := f.clients[1].holdfast.Mutex(names[i]).Revoke(ctx); err != nil {
			return err
		}
		if err := <-unlocked; !errors.Is(err, lock.ErrRevoked) {
			return errors.Join(errors.New("a holder was not told of its revocation"), err)
		}
		return nil
	})
}

// A follower waits on m until it is free. It calls ready once it has
// reason to think that it would hear of that.
type follower func(ctx context.Context, m *lock.Mutex, ready func()) error

func watcher(ctx context.Context, m *lock.Mutex, ready func()) error {
	for status, err := range m.Watch(ctx) {
		if err != nil || !status.Locked() {
			return err
		}
		ready()
	}
	return ctx.Err()
}

func freeWaiter(ctx context.Context, m *lock.Mutex, ready func()) error {
	ready()
	return m.WaitFree(ctx)
}

const (
	usualFollowers = 10
	// quietSpell lets followers go to sleep, as they would between two elections.
	quietSpell = 60 * time.Millisecond
)

// follow times from an unlock until the last follower knows. Each has a client
// of its own.
func (b *bench) follow(s site, title string, follow follower) error {
	t := trial{title: "From an unlock until the last follower knows", rounds: 3, slice: 5 * quietSpell, cold: true, released: []metric{medianTime}}
	for _, n := range []int{b.size(usualFollowers), b.size(10 * usualFollowers)} {
		t.entrants = append(t.entrants, entrant{name: fmt.Sprintf("%s in %s", title, some(n, "client")), open: func() (runner, error) {
			f, err := ours.open(s, 1+n, defaultLease)
			return audience{f, follow}, err
		}})
	}
	return b.list(t, "Followers", medianTime, commands)
}

// An audience is a fleet whose first client leads, and whose others follow.
type audience struct {
	fleet
	follow follower
}

func (a audience) run(slice time.Duration) (sample, error) {
	var times []float64
	used, err := a.site.measure(func() error {
		for start := time.Now(); len(times) == 0 || time.Since(start) < slice; {
			took, err := a.resign()
			if err != nil {
				return err
			}
			times = append(times, micros(took))
		}
		return nil
	})
	result := used.per(int64(len(times) * (len(a.clients) - 1)))
	maps.Copy(result, timings(times))
	return result, err
}

func (a audience) resign() (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
	defer cancel()
	name, others := freshName(), a.clients[1:]
	h, err := a.clients[0].holdfast.Mutex(name, lock.Note("10.0.0.1:8080")).Lock(ctx)
	if err != nil {
		return 0, err
	}
	var ready sync.WaitGroup
	ready.Add(len(others))
	knew := make(chan error, 1)
	go func() {
		knew <- inParallel(len(others), len(others), func(i int) error {
			done := sync.OnceFunc(ready.Done)
			defer done()
			return a.follow(ctx, others[i].holdfast.Mutex(name), done)
		})
	}()
	ready.Wait()
	time.Sleep(quietSpell)
	if len(knew) > 0 {
		return 0, errors.Join(errors.New("the followers took a held lock for free"), <-knew)
	}
	released := time.Now()
	err = errors.Join(h.Unlock(), <-knew)
	return time.Since(released), err
}
