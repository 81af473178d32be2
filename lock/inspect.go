package lock

import (
	"context"
	"iter"

	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/inspect"
)

// Status reads the lock from Redis, whichever kind holds the name. For a key
// that is not a lock, the error is [ErrNotLock]. For a [Quorum] that may be
// held on members that did not answer, it is [ErrUnavailable].
func (m *Mutex) Status(ctx context.Context) (Status, error) { return m.inspect(ctx, inspect.Read) }

// Revoke tells the lock's holders to stop, and returns once each has unlocked or
// its lease is over. Until then the name stays taken, so there is never a second
// holder. Their contexts end with [ErrLost] and [ErrRevoked]. What is left of a
// [MinHold] is dropped, unless its holder never unlocks. It returns what it revoked.
//
// During a quarantine it waits for that to end, since Redis may have lost a holder.
// If ctx ends first, the revocation stands. A Java holder cannot be told, so then
// nothing is done, and the error matches errors.ErrUnsupported.
func (m *Mutex) Revoke(ctx context.Context) (Status, error) { return m.inspect(ctx, inspect.Revoke) }

// ForceUnlock breaks the lock, whoever holds it, and returns what it broke. The
// holders learn of it only afterwards, so for a moment there may be two: prefer
// [Mutex.Revoke]. A key that is not a lock is left alone, with [ErrNotLock].
func (m *Mutex) ForceUnlock(ctx context.Context) (Status, error) {
	return m.inspect(ctx, inspect.ForceUnlock)
}

func (m *Mutex) inspect(ctx context.Context, act func(context.Context, group.Member) (inspect.Status, error)) (Status, error) {
	if err := m.unusable(); err != nil {
		return Status{}, err
	}
	s, err := act(ctx, m.member())
	return newStatus(s), err
}

// Watch yields the lock's status now, and again whenever its holders have
// changed: one came, left, was revoked or finished. Changes in quick succession
// may be seen as one. It takes no part in the lock, and waits through outages.
//
// An error ends the sequence: ctx's, [ErrClosed], or a refusal such as [ErrNotLock].
func (m *Mutex) Watch(ctx context.Context) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := m.unusable()
		if err == nil {
			err = inspect.Watch(ctx, m.member(), func(s inspect.Status) bool { return yield(newStatus(s), nil) })
		}
		if err != nil {
			yield(Status{Name: m.Name()}, err)
		}
	}
}

// WaitFree waits until it has seen that nobody holds the lock, in the sense of
// [Status.Locked], and does not take it. It waits through outages, and through a
// quarantine as Lock would. If ctx ends, the error also matches the last thing
// known: [ErrBusy] or [ErrUnavailable].
func (m *Mutex) WaitFree(ctx context.Context) error {
	if err := m.unusable(); err != nil {
		return err
	}
	return inspect.WaitFree(ctx, m.member())
}
