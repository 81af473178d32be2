package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// host is a process of a seeded run. The world's mutex guards its own fields.
type host struct {
	*process
	name     string
	dialled  time.Time
	lastHeld time.Time // when it last unlocked anything
	closing  bool
	busy     int // faults that have its holders work on
	watches  bool
	seesFree bool // by the last that it heard from Watch
}

// worker is a goroutine that takes one lock after another.
type worker struct {
	*run
	host   *host
	name   string
	random *rand.Rand
	cancel context.CancelFunc // of its latest job; the world's mutex guards it
}

// job is one thing for a worker to do.
type job struct {
	label string
	do    func(w *worker, ctx context.Context)
}

var jobs = append(jobsOfKinds(),
	kind{label: "semaphore", open: semaphore("pool", 3), uses: []use{{name: "pool", permits: 3}}}.job(),
	kind{label: "weight", open: semaphore("pool", 3, lock.Weight(2)), uses: []use{{name: "pool", permits: 3, weight: 2}}}.job(),
	kinds[0].burst("burst"),
	kinds[1].burst("fenced burst"),
	job{"downgrade", (*worker).downgrade},
	job{"FixedLease", (*worker).extend},
	job{"MinHold", (*worker).runCronJob},
	job{"long lease", (*worker).holdPrivately},
	job{"Any", (*worker).takeAny},
	job{"Resume", (*worker).handOff},
)

// observers are jobs that take no lock, but act on the run's target.
var observers = []job{{"Revoke", (*worker).revoke}, {"WaitFree", (*worker).waitFree}, {"Watch", (*worker).watch}}

func jobsOfKinds() (list []job) {
	for _, k := range kinds {
		list = append(list, k.job())
	}
	return list
}

func (k kind) job() job {
	return job{k.label, func(w *worker, ctx context.Context) { w.use(ctx, w.newClaim(k), w.reenter) }}
}

// loop runs jobs until the faults end or its host closes.
func (w *worker) loop() {
	for sleep(w.storm, w.upTo(w.plan.lease/2)) {
		ctx, cancel := context.WithCancel(lock.WithOwner(w.Context()))
		closing := false
		w.locked(func() { w.cancel, closing = cancel, w.host.closing })
		if !closing {
			pick(w.random, w.jobs).do(w, ctx)
		}
		if cancel(); closing {
			return
		}
	}
}

// upTo returns a duration of at most limit. Every scale down to a fraction of a
// round trip is about as likely, since races are at all of them.
func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	if random.IntN(2) == 0 {
		return time.Duration(random.Int64N(int64(limit)))
	}
	const least = float64(latency / 2)
	return time.Duration(least * math.Pow(float64(limit)/least, random.Float64()))
}

func (w *worker) upTo(limit time.Duration) time.Duration { return upTo(w.random, limit) }

func (w *worker) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[V any](random *rand.Rand, from []V) V { return from[random.IntN(len(from))] }

func (w *worker) newClaim(k kind) *claim {
	return &claim{kind: k, host: w.host, owner: w, asked: time.Now()}
}

// burst has some goroutines of one host take a mutex again and again, mostly for
// less than a round trip, so that one lease passes among them. If the mutex is
// fenced, each replaces the last instead.
func (k kind) burst(label string) job {
	k.label = label
	return job{label, func(w *worker, ctx context.Context) { w.burst(ctx, k) }}
}

func (w *worker) burst(ctx context.Context, k kind) {
	var peers sync.WaitGroup
	for i := range 2 + w.random.IntN(3) {
		peer := &worker{run: w.run, host: w.host, name: fmt.Sprint(w.name, "/", i), random: rand.New(rand.NewPCG(w.random.Uint64(), 0))}
		ownerless, cancel := context.WithCancel(w.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		peers.Go(func() {
			for range 1 + peer.random.IntN(6) {
				h := peer.newClaim(k)
				if held := peer.acquire(ownerless, h, k.open(w.host.process).Lock, false); held != nil {
					time.Sleep(peer.upTo(roundTrip))
					peer.unlock(h, held)
				}
			}
		})
	}
	peers.Wait()
}

// step is something to do under a lock.
type step func(h *claim, m *lock.Mutex)

// use takes a lock by any of the calls that can, and runs inside under it.
func (w *worker) use(ctx context.Context, h *claim, inside step, opts ...lock.Option) {
	bounded := w.oneIn(3)
	if bounded {
		opts = append(opts, lock.MaxWait(time.Duration(w.random.IntN(2))*w.upTo(w.plan.lease)))
	}
	if w.oneIn(4) {
		opts = append(opts, lock.Note(w.name))
	}
	m := h.open(w.host.process, opts...)
	if w.oneIn(4) {
		w.do(ctx, h, m, bounded, inside)
	} else if held := w.acquire(ctx, h, m.Lock, bounded); held != nil {
		inside(h, m)
		w.work(h)
		w.unlock(h, held)
	}
}

// acquire makes a call that takes a lock, and returns nil if that fails.
func (w *worker) acquire(ctx context.Context, h *claim, call func(context.Context) (*lock.Held, error), bounded bool) *lock.Held {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if w.oneIn(5) {
		defer time.AfterFunc(w.upTo(w.plan.lease), cancel).Stop()
	}
	cancelled, slack := make(chan time.Time, 1), w.cancelSlack(h)
	stop := context.AfterFunc(ctx, func() { cancelled <- time.Now() })
	w.locked(func() { w.noteLocked(h.uses, "%v asks", h) })
	held, err := call(ctx)
	if !stop() {
		if late := time.Since(<-cancelled); late > slack {
			w.violate("a context bounds its call", h.uses, "%v returned %v after it was cancelled", h, late)
		}
	}
	if err != nil {
		w.refused(h, bounded, err)
		return nil
	}
	w.enter(h, held)
	return held
}

// cancelSlack is how long a call may go on once its context has ended. A set waits
// briefly for the releases of its members.
func (w *worker) cancelSlack(h *claim) time.Duration {
	slack := moment
	if len(h.uses) > 1 || h.set {
		slack += 2 * w.plan.timeout / 30
	}
	return slack
}

// enter records a hold, and watches for its end.
func (w *worker) enter(h *claim, held *lock.Held) {
	h.ctx, h.held, h.id = held.Context(), held, held.ID()
	token, _ := held.Token()
	w.granted(h, token)
	context.AfterFunc(h.ctx, func() {
		if cause := context.Cause(h.ctx); errors.Is(cause, lock.ErrLost) && !errors.Is(cause, watchdog.Deleted) {
			w.count("told before the lease ended")
		}
	})
}

// work keeps the lock for a while: seldom long, and no longer than the faults last.
func (w *worker) work(h *claim) {
	limit := w.plan.lease / 8
	if w.oneIn(5) || h.label == w.target.label && w.oneIn(2) { // observers need holds to act on
		limit = 2 * w.plan.lease
	}
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	defer context.AfterFunc(w.storm, cancel)()
	before := h.ctx.Err()
	sleep(ctx, w.upTo(limit))
	for w.isBusy() && ctx.Err() == nil {
		sleep(ctx, w.plan.lease/4)
	}
	if before == nil && errors.Is(context.Cause(h.ctx), lock.ErrLost) {
		w.checkLease(h, time.Now().Add(w.plan.lease/10))
	}
	if h.held != nil && !h.set && errors.Is(context.Cause(h.ctx), lock.ErrRevoked) {
		expiry := h.held.Expiry()
		w.locked(func() { h.until = expiry })
		w.count("wound down after Revoke")
		sleep(w.storm, w.upTo(w.plan.lease))
	}
}

func (w *worker) isBusy() (busy bool) {
	w.locked(func() { busy = w.host.busy > 0 })
	return busy
}

func (w *worker) unlock(h *claim, held *lock.Held) {
	if held.Err() == nil {
		w.checkLease(h, held.Expiry())
	}
	w.ended(h)
	lost, called := held.Err(), time.Now()
	err := held.Unlock()
	if h.ctx.Err() == nil || lost != nil && err == nil {
		w.violate("errors", h.uses, "%v was %v, and Unlock gave %v and left its context %v", h, lost, err, h.ctx.Err())
	}
	w.unlocked(h, called, err)
}

var errWork = errors.New("the work failed")

func (w *worker) do(ctx context.Context, h *claim, m *lock.Mutex, bounded bool, inside step) {
	var ran bool
	var cause error
	result := pick(w.random, []error{nil, errWork})
	fn := func(ctx context.Context) error {
		ran, h.ctx = true, ctx
		token, _ := lock.Token(ctx)
		w.granted(h, token)
		inside(h, m)
		w.work(h)
		w.ended(h)
		cause = context.Cause(ctx)
		return result
	}
	var err error
	if w.oneIn(3) {
		var told bool
		if told, err = m.TryDo(ctx, fn); told != ran || errors.Is(err, lock.ErrBusy) && !errors.Is(err, context.Canceled) {
			w.violate("Do", h.uses, "TryDo gave %v and %v to %v, whose function ran: %v", told, err, h, ran)
		}
		if w.count(fmt.Sprint("TryDo: ", ran)); !ran {
			bounded, err = true, cmp.Or(err, lock.ErrBusy)
		}
	} else {
		err = m.Do(ctx, fn)
	}
	switch {
	case !ran:
		w.refused(h, bounded, err)
	case result != nil && !errors.Is(err, result), errors.Is(cause, lock.ErrLost) && !errors.Is(err, lock.ErrLost):
		w.violate("Do", h.uses, "%v gave %v for the result %v and the cause %v", h, err, result, cause)
	case errors.Is(err, lock.ErrUnavailable) && !errors.Is(err, lock.ErrLost):
		w.violate("Do", h.uses, "%v gave %v for work that was done", h, err)
	}
}

// reenter sometimes takes the lock again, and reads its status.
func (w *worker) reenter(h *claim, m *lock.Mutex) {
	if !w.oneIn(4) {
		return
	}
	// A Quorum's member that is held by another stays busy.
	expected := []error{lock.ErrLost, lock.ErrUnavailable, lock.ErrClosed, context.Canceled, lock.ErrBusy}
	if !h.polls {
		expected = expected[:len(expected)-1]
	}
	inner, err := m.TryLock(h.ctx)
	if w.checkError(h, err, expected...); err != nil {
		return
	}
	w.count("re-entry")
	status, err := m.Status(h.ctx)
	w.checkError(h, err, expected...)
	for _, holder := range status.Holders {
		if holder.ID == h.id && holder.Note != "" {
			if w.count("read a note"); holder.Note != w.name {
				w.violate("a note is its holder's", h.uses, "%v has the note %q", h, holder.Note)
			}
		}
	}
	w.checkError(h, inner.Unlock(), expected...)
}

func nothing(*claim, *lock.Mutex) {}

// downgrade writes, and then reads without letting go.
func (w *worker) downgrade(ctx context.Context) {
	writing := w.newClaim(kind{label: "writer", uses: []use{{name: "rw"}}})
	write := w.acquire(ctx, writing, writer(w.host.process).Lock, false)
	if write == nil {
		return
	}
	reading := w.newClaim(kind{label: "downgrade", uses: []use{{name: "rw", reader: true}}})
	read, err := reader(w.host.process).TryLock(writing.ctx)
	w.checkError(reading, err, lock.ErrLost, lock.ErrBusy, lock.ErrUnavailable, lock.ErrClosed, context.Canceled)
	if err == nil {
		w.enter(reading, read)
	}
	w.unlock(writing, write)
	if err == nil {
		w.work(reading)
		w.unlock(reading, read)
	}
}

// extendBy returns a step that prolongs a fixed lease, after a while.
func (w *worker) extendBy(d time.Duration) step {
	return func(h *claim, _ *lock.Mutex) {
		if h.held == nil {
			return
		}
		w.work(h)
		err := h.held.Extend(h.ctx, d)
		w.count("Extend: " + class(err))
		w.checkError(h, err, lock.ErrLost, lock.ErrUnavailable, lock.ErrClosed, context.Canceled)
	}
}

func (w *worker) extend(ctx context.Context) {
	k := kind{label: "FixedLease", open: mutex("fixed", lock.Fenced()), uses: []use{{name: "fixed"}}}
	w.use(ctx, w.newClaim(k), w.extendBy(w.plan.lease), lock.FixedLease(w.plan.lease))
}

func (w *worker) runCronJob(ctx context.Context) {
	h := w.newClaim(kind{label: "MinHold", open: mutex("cron"), uses: []use{{name: "cron"}}})
	h.minHold = w.plan.lease * 2 / 3 // past the first renewal
	w.use(ctx, h, func(*claim, *lock.Mutex) {
		if w.oneIn(2) {
			sleep(w.storm, w.plan.lease/3) // so that Unlock races with that renewal
		}
	}, lock.MinHold(h.minHold))
}

// private begins names that are used once, with leases that outlast the run. So
// only a release can remove them.
const private = "private:"

func (w *worker) holdPrivately(ctx context.Context) {
	var name string
	w.locked(func() {
		name = fmt.Sprint(private, len(w.privateNames))
		w.privateNames[name] = w.host
	})
	const long = 24 * time.Hour
	k := kind{label: "long lease", open: mutex(name), uses: []use{{name: name}}}
	if w.oneIn(2) {
		w.use(ctx, w.newClaim(k), w.extendBy(long), lock.FixedLease(w.plan.lease))
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(w.upTo(w.plan.lease), cancel).Stop()
	w.use(ctx, w.newClaim(k), nothing, lock.FixedLease(long))
}
