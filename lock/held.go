package lock

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// Held is one successful Lock. It must be unlocked, even after it is lost.
type Held struct {
	hold   hold
	values context.Context // as given to Lock, and with its span

	// mu guards what follows. It is never held across I/O or users' code.
	mu       sync.Mutex
	err      error       // why it ended
	work     workContext // made at first need
	onEnd    func()
	unlocked bool
}

type workContext struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// hold is what a Held uses: a lease, an owner's entry, or a set of Helds.
type hold interface {
	only() *lease     // nil for a set
	leases() []*lease // never empty, once a caller has it
	err() error
	expiry() time.Time
	extend(ctx context.Context, d time.Duration) error
	unlock(h *Held, why reason) error
}

// reason is why a hold is given up.
type reason uint8

const (
	finished reason = iota // its caller is done with it
	unwanted               // it never reached a caller
)

func (h *Held) zero() bool { return h == nil || h.hold == nil }

// Context returns the context to work under. It has the values of the one given
// to Lock, but not its deadline. It ends before the lease can run out; its
// cause is then [ErrLost], or else [ErrNotHeld] or [ErrClosed].
func (h *Held) Context() context.Context {
	if h.zero() {
		return (&Held{err: errZeroHeld}).context(context.Background())
	}
	_ = h.Err() // so that it is never handed out alive after its time
	return h.context(heldValuesOnly{h})
}

// context returns h's context. The first call makes it, as a child of parent,
// whose methods are users' code.
func (h *Held) context(parent context.Context) context.Context {
	h.mu.Lock()
	work := h.work
	h.mu.Unlock()
	if work.ctx != nil {
		return work.ctx
	}
	var made workContext
	made.ctx, made.cancel = context.WithCancelCause(parent)
	h.mu.Lock()
	if h.work.ctx == nil {
		h.work = made
	}
	work, err := h.work, h.err
	h.mu.Unlock()
	if err != nil {
		work.cancel(err)
	}
	return work.ctx
}

// Err returns nil while the lock is held, and then the context's cause. It
// reads the clock, so it is right straight after a pause, and it does no I/O.
func (h *Held) Err() error {
	if h.zero() {
		return errZeroHeld
	}
	if err := h.end(nil); err != nil {
		return err
	}
	err := h.hold.err()
	return cmp.Or(h.end(err), err)
}

// end ends h with cause, unless that is nil. If h had ended before, it returns
// why. Either way, the context of a Held that has ended is done when it returns.
func (h *Held) end(cause error) (earlier error) {
	h.mu.Lock()
	earlier = h.err
	h.err = cmp.Or(earlier, cause)
	work, onEnd := h.work, h.onEnd
	h.mu.Unlock()
	if cause = cmp.Or(earlier, cause); cause != nil && work.ctx != nil {
		work.cancel(cause)
	}
	if cause != nil && earlier == nil && onEnd != nil {
		onEnd()
	}
	return earlier
}

// follow has f called when h ends. Its caller must then check h itself.
func (h *Held) follow(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onEnd = f
}

// Unlock ends the context and gives the lock up. It takes no context, so that a
// cancelled request cannot leak a lock.
//
// It returns [ErrLost] if the lock was lost first, and [ErrNotHeld] if it was
// called before. It waits for Redis for one [Config.Timeout] at most, and less in
// an outage that is known already. It then gives [ErrUnavailable]; renewal has
// stopped, and the release is retried in the background until the lease is over.
func (h *Held) Unlock() error {
	if h.zero() {
		return errZeroHeld
	}
	return h.unlock(finished)
}

// abandon gives up a hold that no caller has seen.
func (h *Held) abandon() { _ = h.unlock(unwanted) }

func (h *Held) unlock(why reason) error {
	return h.giveUp(func() error { return h.hold.unlock(h, why) })
}

// giveUp ends the context and only then calls release, once at most.
func (h *Held) giveUp(release func() error) error {
	h.mu.Lock()
	again := h.unlocked
	h.unlocked = true
	h.mu.Unlock()
	if again {
		return h.first().mutex.explain(ErrNotHeld)
	}
	err := cmp.Or(h.end(ErrNotHeld), release())
	endSpan(h.values, err)
	return err
}

// Extend makes a [FixedLease] last for at least d from now. It never shortens
// the lease, and never revives a lost one.
func (h *Held) Extend(ctx context.Context, d time.Duration) error {
	if err := h.Err(); err != nil {
		return err
	}
	return cmp.Or(h.hold.extend(ctx, d), h.Err())
}

// Expiry returns the earliest time at which the lease can run out, as of the
// last confirmed renewal. The context ends before that.
func (h *Held) Expiry() time.Time {
	if h.zero() {
		return time.Time{}
	}
	return h.hold.expiry()
}

// ID returns the holder's field in the lock's Hash. For [All] and [Quorum], it
// is the first member's. Holders that follow each other within a few
// milliseconds in one client may have the same ID.
func (h *Held) ID() string {
	if h.zero() {
		return ""
	}
	return h.first().field()
}

// Name returns the lock's name, without the client's prefix. For [Any], it is
// that of the member that was taken; for [All] and [Quorum], the first member's.
func (h *Held) Name() string {
	if h.zero() {
		return ""
	}
	return h.first().mutex.terms.Name
}

func (h *Held) first() *lease {
	if l := h.hold.only(); l != nil {
		return l
	}
	return h.hold.leases()[0]
}

// Token returns the fencing token of a [Fenced] lock. [All] and [Quorum] have
// none; see [Mutex.Token] for their members'.
func (h *Held) Token() (token int64, ok bool) {
	if h.zero() || h.hold.only() == nil {
		return 0, false
	}
	return h.hold.only().token, h.hold.only().mutex.fenced
}
