package lock

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Lock waits for the lock. ctx bounds only that: the hold lasts until Unlock,
// and [Held.Context] says when the work must stop.
//
// If Redis never answers, Lock gives [ErrUnavailable] after the retries. Once
// Redis has answered, that the lock is busy or that it cannot grant for now, Lock
// waits through outages. If ctx ends, the error also matches the last thing
// known: [ErrBusy] or ErrUnavailable. After an error there is nothing to unlock.
func (m *Mutex) Lock(ctx context.Context) (*Held, error) {
	return m.lock(ctx, claim{wait: forever})
}

// TryLock is Lock, but gives [ErrBusy] or [ErrUnavailable] instead of waiting.
func (m *Mutex) TryLock(ctx context.Context) (*Held, error) { return m.lock(ctx, claim{}) }

// claim is how a caller asks for a lock.
type claim struct {
	wait   time.Duration
	outer  string // the field of a hold that this one joins
	ticket string // of a detached hold that this one takes over
}

// lock is take, with what only a user's own call gets: checks, spans and counts.
func (m *Mutex) lock(ctx context.Context, how claim) (*Held, error) {
	if err := m.unusable(); err != nil {
		return nil, err
	}
	how.wait = min(how.wait, m.wait)
	waitCtx := m.client.beginSpan(ctx, PhaseWait, m.terms.Name)
	h, err := m.take(waitCtx, how)
	endSpan(waitCtx, err)
	if err != nil {
		m.client.countFailure(ctx, err)
		return nil, err
	}
	h.values = m.client.beginSpan(ctx, PhaseHold, h.Name())
	return h, nil
}

// take is the engine's front door: groups are built on it alone.
func (m *Mutex) take(ctx context.Context, how claim) (*Held, error) {
	if ctx.Err() != nil {
		return nil, m.explain(ctx.Err())
	}
	if m.group != nil {
		return m.group.take(m, ctx, how.wait)
	}
	if o := ownerIn(ctx); o != nil {
		return o.enter(ctx, m, how)
	}
	return m.acquire(ctx, how)
}

// Do runs fn under the lock, and unlocks once fn has returned or panicked. fn's
// context ends with ctx, or when the lock is lost.
//
// Do returns fn's error, and [ErrLost] too if the lock was lost, even if fn
// returned nil. If the lock was held until fn returned, a release that Redis
// does not answer is no error: it goes on in the background, and the work is done.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return errNilFunc
	}
	h, err := m.Lock(ctx)
	if err != nil {
		return err
	}
	return h.run(fn)
}

// TryDo is Do, unless the lock is busy: then it returns false and nil. So an
// [ErrBusy] that fn returns is never taken for this lock's.
func (m *Mutex) TryDo(ctx context.Context, fn func(context.Context) error) (ran bool, err error) {
	if fn == nil {
		return false, errNilFunc
	}
	h, err := m.TryLock(ctx)
	switch {
	case err == nil:
		return true, h.run(fn)
	case errors.Is(err, ErrBusy) && !errors.Is(err, ctx.Err()):
		return false, nil
	}
	return false, err
}

var errNilFunc = errors.New("holdfast: the function to run is nil")

func (h *Held) run(fn func(context.Context) error) (err error) {
	defer func() {
		loss := h.Err()
		if unlockErr := h.Unlock(); loss == nil && errors.Is(unlockErr, ErrLost) {
			loss = unlockErr
		}
		if err == nil || loss == nil || errors.Is(err, loss) {
			err = cmp.Or(err, loss)
		} else {
			err = errors.Join(err, loss)
		}
	}()
	return fn(h.context(heldValues{h.values, h}))
}
