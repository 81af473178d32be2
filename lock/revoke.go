package lock

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Revoke tells the lock's holders to stop, and returns once each has unlocked or
// its lease is over. Until then the name stays taken, so there is never a second
// holder. Their contexts end with [ErrLost] and [ErrRevoked]. What is left of a
// [MinHold] is dropped. It returns what it revoked.
//
// If ctx ends first, the revocation stands. A Java holder cannot be told, so then
// nothing is done, and the error matches errors.ErrUnsupported.
func (m *Mutex) Revoke(ctx context.Context) (Status, error) {
	return m.visit(func(m *Mutex) (Status, error) {
		snapshot, s, err := m.status(ctx)
		if err != nil {
			return s, err
		}
		targets, err := m.targets(&snapshot)
		for _, h := range targets {
			if h.PID == 0 {
				return s, fmt.Errorf("%w: the holder %s is a Java client, which cannot be told to stop", errors.ErrUnsupported, h.Name())
			}
		}
		if err != nil || !s.Locked() {
			return s, err
		}
		return s, m.observe(ctx, func(w *watcher) (bool, error) { return m.revokeRound(ctx, w, targets) })
	})
}

// revokeRound tells those of targets that are still there and have not been told,
// which after a failover may be some that were.
func (m *Mutex) revokeRound(ctx context.Context, w *watcher, targets map[script.ID]script.Holder) (done bool, _ error) {
	snapshot, err := w.look(ctx, m)
	if err != nil || snapshot.Evicted {
		return false, err
	}
	done = true
	var requests []func(*script.Request) *conn.Call
	for _, h := range snapshot.Holders {
		if _, ok := targets[h.ID]; !ok {
			continue
		}
		if done = false; h.Finished {
			requests = append(requests, about(&snapshot, h, (*script.Request).Release)) // its note runs out by itself
		} else if !h.Revoked {
			requests = append(requests, about(&snapshot, h, (*script.Request).Revoke))
		}
	}
	if len(requests) > 0 {
		w.keyChanged()
	}
	lock := subject{mutex: m}
	return done, atOnce(len(requests), len(requests), 0, func(i int) error {
		_, err := lock.do(ctx, requests[i])
		return err
	})
}

// about makes a request be about another client's holder.
func about(s *script.Snapshot, h script.Holder, build func(*script.Request) *conn.Call) func(*script.Request) *conn.Call {
	return func(r *script.Request) *conn.Call {
		r.Kind, r.ID, r.Note = s.KindOf(h), h.ID, ""
		return build(r)
	}
}

// targets returns the holders that m's options choose.
func (m *Mutex) targets(s *script.Snapshot) (map[script.ID]script.Holder, error) {
	targets := map[script.ID]script.Holder{}
	for _, h := range s.Holders {
		if m.holder == "" || m.holder == h.Name() {
			targets[h.ID] = h
		}
	}
	if m.holder != "" && len(targets) == 0 {
		return nil, fmt.Errorf("%w by %.200q", ErrNotHeld, m.holder)
	}
	return targets, nil
}

// ForceUnlock breaks the lock, whoever holds it, and returns what it broke. The
// holders learn of it only afterwards, so for a moment there may be two: prefer
// [Mutex.Revoke]. A key that is not a lock is left alone, with [ErrNotLock].
func (m *Mutex) ForceUnlock(ctx context.Context) (Status, error) {
	return m.visit(func(m *Mutex) (Status, error) {
		for range 10 {
			snapshot, s, err := m.status(ctx)
			if err != nil {
				return s, err
			}
			if done, err := m.force(ctx, &snapshot, s); done || err != nil {
				return s, err
			}
		}
		return Status{Name: m.terms.Name}, errors.New("not broken: the lock keeps changing hands")
	})
}

// force breaks what snapshot shows. It is not done if that has changed hands.
func (m *Mutex) force(ctx context.Context, snapshot *script.Snapshot, s Status) (done bool, _ error) {
	targets, err := m.targets(snapshot)
	if err != nil || !s.Locked() {
		return true, err
	}
	var holder script.Holder
	for _, holder = range targets {
		break
	}
	lock := subject{mutex: m}
	if len(targets) < len(snapshot.Holders) {
		_, err := lock.do(ctx, about(snapshot, holder, (*script.Request).Release))
		return true, err
	}
	r, err := lock.do(ctx, func(r *script.Request) *conn.Call {
		r.Other = holder.Field
		return r.Force(snapshot.Mode)
	})
	if err != nil || !script.ParseForce(r.Call) && !r.repeated {
		return false, err
	}
	if len(s.Queue) > 0 {
		_, err = lock.do(ctx, func(r *script.Request) *conn.Call { return r.Wake(s.Queue[0]) })
	}
	return true, err
}
