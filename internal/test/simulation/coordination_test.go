package simulation

// Jobs for the calls with which processes coordinate: Any, Detach and Resume,
// Revoke, WaitFree and Watch.

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/lock"
)

func (w *worker) takeAny(ctx context.Context) {
	h := w.newClaim(kind{label: "Any", uses: []use{{name: "plain"}, {name: "spare"}}})
	m := lock.Any(w.host.Mutex("plain"), w.host.Mutex("spare"))
	bounded, call := w.oneIn(3), m.Lock
	if bounded {
		call = m.TryLock
	}
	held := w.acquire(ctx, h, func(ctx context.Context) (*lock.Held, error) {
		held, err := call(ctx)
		if err == nil {
			w.locked(func() { h.uses = []use{{name: held.Name()}} })
		}
		return held, err
	}, bounded)
	if held != nil {
		w.work(h)
		w.unlock(h, held)
	}
}

var handedOff = kind{label: "Detach", open: mutex("ticket", lock.Fenced()), uses: []use{{name: "ticket"}}}

// handOff detaches a hold, and has every host try to resume it.
func (w *worker) handOff(ctx context.Context) {
	h := w.newClaim(handedOff)
	held := w.acquire(ctx, h, h.open(w.host.process).Lock, false)
	if held == nil {
		return
	}
	w.work(h)
	w.ended(h)
	ticket, err := held.Detach(ctx)
	if w.checkError(h, err, lock.ErrLost, lock.ErrUnavailable, lock.ErrClosed, context.Canceled); err != nil {
		_ = held.Unlock() // whatever its state, it must not stay
		return
	}
	if h.ctx.Err() == nil {
		w.violate("one resume for each ticket", h.uses, "%v is live after Detach", h)
	}

	issued := time.Now()
	var hosts []*host
	w.locked(func() { hosts = w.openHostsLocked() })
	var resumed atomic.Int32
	var tries sync.WaitGroup
	for _, host := range hosts {
		other := &worker{run: w.run, host: host, name: host.name + " for " + w.name, random: rand.New(rand.NewPCG(w.random.Uint64(), 0))}
		tries.Go(func() {
			if other.resume(ticket) {
				resumed.Add(1)
			}
		})
	}
	tries.Wait()
	// Late copies of both the acquire and the detach make a new hold, which no
	// script can tell from the first.
	var replayed, forgotten bool
	w.locked(func() {
		replayed = w.detached[h.id].After(issued)
		forgotten = w.lostDataLocked(issued, time.Now()) // Redis may have lost the first Resume
	})
	if n := resumed.Load(); n > 1 && !replayed && !forgotten || n == 0 && w.plan.calm {
		w.violate("one resume for each ticket", h.uses, "the ticket of %v was resumed %d times", h, n)
	}
}

func (w *worker) resume(ticket string) bool {
	time.Sleep(w.upTo(w.plan.lease / 2))
	h := w.newClaim(handedOff)
	h.label = "Resume"
	held, err := h.open(w.host.process).Resume(w.Context(), ticket)
	if err != nil {
		w.count("Resume: " + class(err))
		w.checkError(h, err, lock.ErrTicket, lock.ErrUnavailable, lock.ErrClosed)
		return false
	}
	w.enter(h, held)
	w.work(h)
	w.unlock(h, held)
	return true
}

// outwait makes a call that returns once the holders that it found have gone.
func (w *worker) outwait(ctx context.Context, label string, call func(context.Context, *lock.Mutex) error) {
	k := w.target
	h := w.newClaim(kind{label: label, uses: k.uses})
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(w.upTo(3*w.plan.lease), cancel).Stop()
	w.locked(func() { w.noteLocked(h.uses, "%v begins", h) })
	err := call(ctx, k.open(w.host.process))
	w.count(label + ": " + class(err))
	w.checkError(h, err, lock.ErrUnavailable, lock.ErrClosed, context.Canceled)
	w.locked(func() {
		w.noteLocked(h.uses, "%v returns %v", h, err)
		for _, other := range w.claims {
			if err == nil && find(other.uses, k.uses[0].name) != nil && other.granted.Before(h.asked) && other.live() &&
				!w.lostDataLocked(other.asked, time.Now()) {
				w.violateLocked(label+" outlasts the holders", h.uses, "%v returned beside %v", h, other)
			}
		}
	})
}

func (w *worker) waitFree(ctx context.Context) {
	w.outwait(ctx, "WaitFree", func(ctx context.Context, m *lock.Mutex) error { return m.WaitFree(ctx) })
}

func (w *worker) revoke(ctx context.Context) {
	w.locked(func() { w.revocable[w.target.uses[0].name] = true })
	w.outwait(ctx, "Revoke", func(ctx context.Context, m *lock.Mutex) error {
		_, err := m.Revoke(ctx)
		return err
	})
}

// watch follows the run's target until it is told to stop, and keeps what it last
// heard, which must in the end be that the lock is free.
func (w *worker) watch(context.Context) {
	started := false
	w.locked(func() { started, w.host.watches = w.host.watches, true })
	if started {
		return
	}
	h := w.newClaim(kind{label: "Watch", uses: w.target.uses})
	w.watchers.Go(func() {
		for status, err := range w.target.open(w.host.process).Watch(w.watching) {
			if w.watching.Err() != nil {
				break
			}
			w.count("Watch: " + class(err))
			w.checkError(h, err, lock.ErrClosed)
			w.locked(func() { w.host.seesFree = err == nil && !status.Locked() })
		}
	})
}

func (r *run) wantWatchersUpToDate() {
	r.locked(func() {
		for _, h := range r.openHostsLocked() {
			if h.watches && !h.seesFree {
				r.violateLocked("Watch catches up", r.target.uses, "%s has not seen that the lock is free", h.name)
			}
		}
	})
}
