package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// shapes are the kinds of lock and of group. Fair and Fenced are options here.
var shapes = slices.Concat(
	slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return k.label == "fair" || k.label == "fenced" }),
	[]kind{{label: "any", set: true, open: func(p *process, opts ...lock.Option) *lock.Mutex { return anyOf(p, "a", opts...) }}},
)

// promise is what a lock's options say about it.
type promise struct {
	lease, minHold, maxHold, maxWait time.Duration
	fixed, fenced, fair, onlyOther   bool
	weight                           int
	note                             string
}

// setting is an option, and what it promises.
type setting struct {
	label  string
	option lock.Option
	apply  func(*promise)
}

const briefLease = 600 * time.Millisecond

var settings = []setting{
	{"Lease", lock.Lease(900 * time.Millisecond), func(p *promise) { p.lease, p.fixed = 900*time.Millisecond, false }},
	{"FixedLease", lock.FixedLease(800 * time.Millisecond), func(p *promise) { p.lease, p.fixed = 800*time.Millisecond, true }},
	{"Renewal", lock.Renewal(watchdog.MaxHold(time.Second)), func(p *promise) { p.maxHold = time.Second }},
	{"Fenced", lock.Fenced(), func(p *promise) { p.fenced = true }},
	{"Fair", lock.Fair(), func(p *promise) { p.fair = true }},
	{"Weight", lock.Weight(2), func(p *promise) { p.weight = 2 }},
	{"MaxWait", lock.MaxWait(100 * time.Millisecond), func(p *promise) { p.maxWait = 100 * time.Millisecond }},
	{"MinHold", lock.MinHold(1400 * time.Millisecond), func(p *promise) { p.minHold = 1400 * time.Millisecond }},
	{"Note", lock.Note("note"), func(p *promise) { p.note = "note" }},
	{"OnlyHolder", lock.OnlyHolder("other"), func(p *promise) { p.onlyOther = true }},
}

// trial is one lock with two options.
type trial struct {
	*world
	promise
	kind  kind
	open  func(*process) *lock.Mutex
	rival *lock.Mutex // of another process, with no options
}

func TestEveryPairOfOptionsKeepsBothPromises(t *testing.T) {
	for _, k := range shapes {
		for i, first := range settings {
			for j, second := range settings {
				if j < i && i > 1 || i == j { // only the first two conflict, so that their order matters
					continue
				}
				t.Run(k.label+"/"+first.label+"+"+second.label, func(t *testing.T) {
					t.Parallel()
					servers := 1
					if k.label == "quorum" {
						servers = 3
					}
					simulate(t, servers, func(w *world) { newTrial(w, k, first, second).run() })
				})
			}
		}
	}
}

func newTrial(w *world, k kind, first, second setting) *trial {
	t := &trial{world: w, kind: k, promise: promise{lease: briefLease}}
	first.apply(&t.promise)
	second.apply(&t.promise)
	open, openRival := k.open, k.open
	switch {
	case k.label == "permit" && t.weight > 0:
		open = semaphore("permit", t.weight)
		openRival = open
	case k.rival != "":
		openRival = func(p *process, _ ...lock.Option) *lock.Mutex { return k.openRival(p) }
	}
	t.open = func(p *process) *lock.Mutex { return open(p, lock.Lease(briefLease), first.option, second.option) }
	t.rival = openRival(w.process())
	return t
}

func (t *trial) run() {
	var refused []string
	if t.fair && !slices.Contains([]string{"mutex", "quorum", "any"}, t.kind.label) {
		refused = append(refused, "Fair")
	}
	if t.weight > 0 && t.kind.label != "permit" {
		refused = append(refused, "Weight")
	}
	if len(refused) > 0 {
		_, err := t.open(t.process()).TryLock(t.Context())
		if err == nil || !slices.ContainsFunc(refused, func(option string) bool { return strings.Contains(err.Error(), option) }) {
			t.Fatalf("got error %v, want one that names %s", err, refused)
		}
		return
	}
	for _, end := range []func(*process, *lock.Held){t.unlock, t.outlast, t.crash, t.revoke, t.handOver, t.detach, t.failToDetach} {
		p := t.process()
		end(p, t.take(t.open(p)))
		p.close()
		t.wantNoKeysAfter(2 * moment)
	}
}

// wantFreeAfter checks when the rival gets the lock: d from now, give or take the time of a few requests.
func (t *trial) wantFreeAfter(what string, d time.Duration) {
	t.Helper()
	var h *lock.Held
	t.wantTook("the rival's wait after "+what, d-2*moment, max(d, 0)+t.kind.reaction()+moment, func() {
		h = harness.Wait(t.Context(), t.rival).Held(t)
	})
	harness.Release(t, h)
}

func (t *trial) unlock(p *process, h *lock.Held) {
	_, hasToken := h.Token()
	harness.Equal(t, "it has a token", t.fenced && (!t.kind.set || t.kind.label == "any"), hasToken)
	status, err := t.open(p).Status(t.Context())
	harness.Must(t, err)
	for _, member := range append(status.Members, status)[:max(1, len(status.Members))] {
		harness.Equal(t, "holders", 1, len(member.Holders))
		harness.Equal(t, "the note", t.note, member.Holders[0].Note)
	}
	harness.WantBusy(t, t.rival)
	harness.Release(t, h)
	t.wantFreeAfter("Unlock", t.minHold)
}

func (t *trial) outlast(_ *process, h *lock.Held) {
	const long = 2 * time.Second
	ends, cause := long, error(nil)
	if t.fixed {
		ends, cause = t.lease/8*7, watchdog.Expired
	} else if t.maxHold > 0 {
		ends, cause = t.maxHold, watchdog.Vetoed
	}
	t.wantTook("the hold", ends-2*moment, ends+2*moment, func() { sleep(h.Context(), long) })
	harness.WantErr(t, h.Err(), cause)
	harness.WantBusy(t, t.rival)
	harness.WantErr(t, h.Unlock(), cause)
	t.wantFreeAfter("a long hold", t.minHold-ends)
}

func (t *trial) crash(p *process, _ *lock.Held) {
	p.die()
	t.wantFreeAfter("a crash", max(t.lease, t.minHold))
}

func (t *trial) revoke(_ *process, h *lock.Held) {
	context.AfterFunc(h.Context(), func() { _ = h.Unlock() })
	_, err := t.open(t.process()).Revoke(t.Context())
	if t.onlyOther {
		harness.WantErr(t, err, lock.ErrNotHeld)
		harness.Release(t, h)
		t.wantFreeAfter("a refused Revoke", t.minHold)
		return
	}
	harness.Must(t, err)
	harness.WantErr(t, h.Err(), lock.ErrRevoked)
	t.wantFreeAfter("Revoke", 0)
}

// handOver has a caller of the same client wait, with the same options.
func (t *trial) handOver(p *process, h *lock.Held) {
	granted := time.Now()
	if t.kind.label == "reader" { // which would not wait
		harness.Release(t, h)
		t.wantFreeAfter("Unlock", t.minHold)
		return
	}
	next := harness.Wait(t.Context(), t.open(p))
	time.Sleep(moment)
	harness.Release(t, h)
	if t.maxWait > 0 && t.minHold > 0 {
		harness.WantErr(t, next.Err(t), lock.ErrBusy)
		harness.WantWithin(t, "the wait", time.Since(granted), t.maxWait, t.maxWait+moment)
		t.wantFreeAfter("a wait that was given up", t.minHold-time.Since(granted))
		return
	}
	harness.WantWithin(t, "the wait", next.GrantedAt(t).Sub(granted), t.minHold-moment, t.minHold+moment+t.kind.reaction())
	if token, ok := h.Token(); ok && harness.Token(t, next.Held(t)) <= token {
		t.Error("the token has not grown")
	}
	t.unlock(p, next.Held(t))
}

func (t *trial) isDetachable() bool { return t.kind.label == "mutex" || t.kind.label == "any" }

func (t *trial) detach(p *process, h *lock.Held) {
	ticket, err := h.Detach(t.Context())
	if !t.isDetachable() {
		harness.WantFailure(t, err, "mutex")
	} else {
		harness.Must(t, err)
		harness.WantBusy(t, t.rival)
		h, err = t.open(t.process()).Resume(t.Context(), ticket)
		harness.Must(t, err)
	}
	t.unlock(p, h)
}

func (t *trial) failToDetach(_ *process, h *lock.Held) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := h.Detach(ended)
	harness.WantFailure(t, err)
	if !t.isDetachable() {
		harness.Release(t, h)
	}
	t.wantFreeAfter("a failed Detach", t.minHold)
}

func TestMaxWaitBoundsTheWholeCall(t *testing.T) {
	for _, k := range shapes {
		for _, maxWait := range []time.Duration{0, 500 * time.Millisecond, 2 * time.Second} {
			for fault, begin := range map[string]func(*link) (end func()){
				"frozen":  func(l *link) func() { return l.server.pause() },
				"dark":    func(l *link) func() { return l.stall(toClient) },
				"refused": (*link).refuse,
			} {
				t.Run(fmt.Sprint(k.label, "/", maxWait, "/", fault), func(t *testing.T) {
					simulate(t, 3, func(w *world) {
						p := w.process()
						for _, l := range p.links {
							defer begin(l)()
						}
						w.wantTook("Lock", 0, max(maxWait+100*time.Millisecond, time.Second)+moment, func() {
							_, err := k.open(p, lock.MaxWait(maxWait)).Lock(w.Context())
							wantUnavailable(w, err)
						})
					})
				})
			}
		}
	}
}

// A re-entry that fails takes a moment to undo, and the caller cancels within it.
func TestMaxWaitsOwnDeadlineIsHiddenFromACallerWhoThenCancels(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		m := p.Mutex("x", lock.MaxWait(0))
		h := harness.Take(lock.WithOwner(w.Context()), w, m)
		resume := p.server.pause()
		ctx, cancel := context.WithCancel(h.Context())
		time.AfterFunc(time.Second+5*time.Millisecond, cancel)
		_, err := m.TryLock(ctx)
		resume()
		harness.WantErr(w, err, context.Canceled, lock.ErrUnavailable)
		harness.Release(w, h)
	})
}

// The server freezes when All has its first member, which it must then give back.
func TestMaxWaitBoundsAGroupThatHasSomeOfItsMembers(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		w.take(w.process().Mutex("b"))
		waiter := w.wait(lock.All(p.Mutex("a"), p.Mutex("b", lock.MaxWait(time.Second))))
		defer p.server.pause()()
		w.wantTook("the rest of Lock", 0, time.Second+defaultTimeout/30, func() { harness.Equal(w, "it failed", true, waiter.Err(w) != nil) })
	})
}
