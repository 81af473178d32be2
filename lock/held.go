package lock

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// Held is one successful Lock. It must be unlocked, even after it is lost.
type Held struct {
	grip   grip
	values context.Context // as given to Lock
	next   *Held           // among those of one hold

	mu       sync.Mutex
	err      error           // why it ended
	ctx      context.Context // made at first need
	cancel   context.CancelCauseFunc
	onEnd    func()
	unlocked bool
}

// grip is what is held: one lease, or a set of them.
type grip interface {
	holds() []*hold // never empty, once a caller has it
	err() error
	expiry() time.Time
	extend(ctx context.Context, d time.Duration) error
	// unlock gives up h's share. If undo is set, h never reached a caller.
	unlock(h *Held, undo bool) error
}

type heldKey struct{}

// heldIn returns the innermost hold that ctx descends from, or nil.
func heldIn(ctx context.Context) *Held {
	h, _ := ctx.Value(heldKey{}).(*Held)
	return h
}

// Context returns the context to work under. It has the values of the one given
// to Lock, but not its deadline. It ends before the lease can run out; its
// cause is then [ErrLost], or else [ErrNotHeld] or [ErrClosed].
func (h *Held) Context() context.Context {
	_ = h.Err() // so that it is never handed out alive after its time
	return h.context(context.WithoutCancel)
}

// context returns h's context. The first call makes it, as a child of what
// parent makes of Lock's.
func (h *Held) context(parent func(context.Context) context.Context) context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx == nil {
		h.ctx, h.cancel = context.WithCancelCause(context.WithValue(parent(h.values), heldKey{}, h))
		if h.err != nil {
			h.cancel(h.err)
		}
	}
	return h.ctx
}

// Err returns nil while the lock is held, and then the context's cause. It
// reads the clock, so it is right straight after a pause, and it does no I/O.
func (h *Held) Err() error {
	if err := h.end(nil); err != nil {
		return err
	}
	err := h.grip.err()
	return cmp.Or(h.end(err), err)
}

// end ends h with cause, unless that is nil. If h had ended before, it returns
// why.
func (h *Held) end(cause error) error {
	h.mu.Lock()
	if h.err != nil || cause == nil {
		defer h.mu.Unlock()
		return h.err
	}
	h.err = cause
	if h.cancel != nil {
		h.cancel(cause)
	}
	onEnd := h.onEnd
	h.mu.Unlock()
	if onEnd != nil {
		onEnd()
	}
	return nil
}

// Unlock ends the context and gives the lock up. It takes no context, so that a
// cancelled request cannot leak a lock.
//
// It returns [ErrLost] if the lock was lost first, and [ErrNotHeld] if it was
// called before. If Redis does not answer, it says so, renewal stops all the
// same, and the release is retried in the background until the lease is over.
func (h *Held) Unlock() error { return h.unlock(false) }

func (h *Held) unlock(undo bool) error {
	h.mu.Lock()
	again := h.unlocked
	h.unlocked = true
	h.mu.Unlock()
	if again {
		return h.grip.holds()[0].mutex.explain(ErrNotHeld)
	}
	lost := h.end(ErrNotHeld)
	err := h.grip.unlock(h, undo)
	return cmp.Or(lost, err)
}

// Extend makes a [FixedLease] last for at least d from now. It never shortens
// the lease, and never revives a lost one.
func (h *Held) Extend(ctx context.Context, d time.Duration) error {
	if err := h.Err(); err != nil {
		return err
	}
	return cmp.Or(h.grip.extend(ctx, d), h.Err())
}

// Expiry returns the earliest time at which the lease can run out, as of the
// last confirmed renewal. The context ends before that.
func (h *Held) Expiry() time.Time { return h.grip.expiry() }

// ID returns the holder's field in the lock's Hash. For [All] and [Quorum], it
// is the first member's.
func (h *Held) ID() string { return h.grip.holds()[0].field() }

// Token returns the fencing token of a [Fenced] lock. [All] and [Quorum] have
// none.
func (h *Held) Token() (token int64, ok bool) {
	if one, ok := h.grip.(*hold); ok {
		return one.token, one.mutex.fenced
	}
	return 0, false
}

// Token returns the fencing token of the innermost hold that ctx descends from,
// as inside [Mutex.Do].
func Token(ctx context.Context) (token int64, ok bool) {
	if h := heldIn(ctx); h != nil {
		return h.Token()
	}
	return 0, false
}
