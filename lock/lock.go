package lock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Lock waits for the lock. ctx bounds only that: the hold lasts until Unlock,
// and [Held.Context] says when the work must stop.
//
// If Redis never answers, Lock gives [ErrUnavailable] after the retries. Once
// Redis has answered, that the lock is busy or that it cannot grant for now, Lock
// waits through outages. If ctx ends, the error also matches the last thing
// known: [ErrBusy] or ErrUnavailable. After an error there is nothing to unlock.
func (m *Mutex) Lock(ctx context.Context) (*Held, error) {
	return m.acquire(ctx, wait.Forever, script.ID{})
}

// TryLock is Lock, but gives [ErrBusy] or [ErrUnavailable] instead of waiting.
func (m *Mutex) TryLock(ctx context.Context) (*Held, error) { return m.acquire(ctx, 0, script.ID{}) }

// acquire takes m, or takes over the detached hold if that is not zero. It adds what only a
// user's own call gets: checks, spans and counts.
func (m *Mutex) acquire(ctx context.Context, maxWait time.Duration, detached script.ID) (h *Held, _ error) {
	if err := m.unusable(); err != nil {
		return nil, err
	}
	m.client.waiters.Add(1)
	defer m.client.waiters.Add(-1)
	waitCtx := m.client.beginSpan(ctx, PhaseWait, m.lock.Name())
	hold, err := m.take(waitCtx, min(maxWait, m.maxWait), detached)
	defer func() {
		if hold != nil && h == nil { // a Trace has panicked, so no caller will ever unlock
			hold.Abandon()
		}
	}()
	endSpan(waitCtx, err)
	if err != nil {
		m.client.countFailure(ctx, err)
		return nil, err
	}
	held := &Held{scope: reentry.Scope{Hold: hold}}
	held.scope.Parent = m.client.beginSpan(ctx, PhaseHold, held.Name())
	return held, nil
}

const (
	// minAnswerWait is how long Redis has to answer, however short the [MaxWait].
	minAnswerWait = time.Second
	// lastAnswerWait is how long it has for a try that is in flight when the MaxWait ends.
	// Without it, a caller that was unlucky in its timing would be told of an outage.
	lastAnswerWait = 100 * time.Millisecond
)

// take acquires m, within the bound that a MaxWait sets on the whole call.
func (m *Mutex) take(ctx context.Context, maxWait time.Duration, detached script.ID) (hold single.Hold, err error) {
	if m.maxWait == wait.Forever {
		return m.takeUnbounded(ctx, maxWait, detached)
	}
	deadline := time.Now().Add(max(m.maxWait, minAnswerWait-lastAnswerWait)).Add(lastAnswerWait)
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer single.CancelOrAbandon(cancel, &hold)
	hold, err = m.takeUnbounded(bounded, maxWait, detached)
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(ctx.Err(), context.DeadlineExceeded) || bounded.Err() == nil {
		return hold, err
	}
	// The deadline was ours, so the caller is told only the last thing known, and that ctx
	// was cancelled if it has been since.
	last := cmp.Or(fault.LastKnown(err), conn.ErrNoAnswer)
	return nil, m.lock.WrapErr(fault.Interrupted(ctx, last))
}

func (m *Mutex) takeUnbounded(ctx context.Context, maxWait time.Duration, detached script.ID) (single.Hold, error) {
	if m.group != nil && detached == (script.ID{}) {
		return m.member().Take(ctx, maxWait)
	}
	return reentry.Take(ctx, &m.lock, maxWait, detached)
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
	release := func() {}
	defer func() {
		defer release() // last, so that the context's cause is the hold's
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
	ctx, release := h.scope.Hold.Signal().ContextWithin(&h.scope)
	return fn(ctx)
}
