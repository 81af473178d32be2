package lock

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// Held is one successful Lock. It must be unlocked, even after it is lost.
type Held struct {
	scope    reentry.Scope // its parent is the context given to Lock, with the hold's span
	unlocked atomic.Bool
}

func (h *Held) isZero() bool { return h == nil || h.scope.Hold == nil }

// Context returns the context to work under. It has the values of the one given
// to Lock, but not its deadline. It ends before the lease can run out; its
// cause is then [ErrLost], or else [ErrNotHeld] or [ErrClosed].
func (h *Held) Context() context.Context {
	if h.isZero() {
		var ended lease.Signal
		_ = ended.End(errZeroHeld)
		return ended.Context(context.Background())
	}
	_ = h.Err() // so that it is never handed out alive after its time
	return h.scope.Hold.Signal().Context(&h.scope)
}

// Err returns nil while the lock is held, and then the context's cause. It
// reads the clock, so it is right straight after a pause, and it does no I/O.
func (h *Held) Err() error {
	if h.isZero() {
		return errZeroHeld
	}
	return h.scope.Hold.Err()
}

// Unlock ends the context and gives the lock up. It takes no context, so that a
// cancelled request cannot leak a lock.
//
// It returns [ErrLost] if the lock was lost first, and [ErrNotHeld] if it was
// called before. It waits for Redis for one [Config.Timeout] at most, and less in
// an outage that is known already. It then gives [ErrUnavailable]; renewal has
// stopped, and the release is retried in the background until the lease is over.
func (h *Held) Unlock() error {
	if h.isZero() {
		return errZeroHeld
	}
	if h.unlocked.Swap(true) {
		return h.first().Lock.WrapErr(ErrNotHeld)
	}
	err := h.scope.Hold.Unlock()
	endSpan(h.scope.Parent, err)
	return err
}

// Extend makes a [FixedLease] last for at least d from now. It never shortens
// the lease, and never revives a lost one. The holder still goes on for no longer than
// the original lease without hearing from Redis, so the lock is confirmed meanwhile.
func (h *Held) Extend(ctx context.Context, d time.Duration) error {
	if err := h.Err(); err != nil {
		return err
	}
	if err := checkLease(d); err != nil {
		return h.first().Lock.WrapErr(err)
	}
	err := h.scope.Hold.Extend(ctx, d)
	return cmp.Or(err, h.Err())
}

// Expiry returns the earliest time at which others could have the lock, as of the last
// confirmed renewal. The context ends before that. It is never further away than the lock's
// lease or [Config.Quarantine], even after Extend.
func (h *Held) Expiry() time.Time {
	if h.isZero() {
		return time.Time{}
	}
	return h.scope.Hold.Expiry()
}

// ID returns the holder's field in the lock's Hash. For [All] and [Quorum], it
// is the first member's. Holders that follow each other within a few
// milliseconds in one client may have the same ID.
func (h *Held) ID() string {
	if h.isZero() {
		return ""
	}
	return h.first().Lease().Field()
}

// Name returns the lock's name, without the client's prefix. For [Any], it is
// that of the member that was taken; for [All] and [Quorum], the first member's.
func (h *Held) Name() string {
	if h.isZero() {
		return ""
	}
	return h.first().Lock.Name()
}

// Names returns every name that the hold has, each once. For [All] those are its
// members' names, with the one that was taken for a member that is an [Any].
func (h *Held) Names() []string {
	if h.isZero() {
		return nil
	}
	var names []string
	for _, own := range h.scope.Hold.Parts() {
		names = append(names, own.Lock.Name())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (h *Held) first() *single.Own {
	if own := h.scope.Hold.Only(); own != nil {
		return own
	}
	return h.scope.Hold.Parts()[0]
}

// Token returns the fencing token of a [Fenced] lock. [All] and [Quorum] have
// none; see [Mutex.Token] for their members'.
func (h *Held) Token() (token int64, ok bool) {
	if h.isZero() {
		return 0, false
	}
	return tokenOf(h.scope.Hold)
}

func tokenOf(hold single.Hold) (token int64, ok bool) {
	if own := hold.Only(); own != nil {
		return own.Token()
	}
	return 0, false
}
