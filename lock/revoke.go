package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Revoke tells the lock's holders to stop, and returns once each has unlocked or
// its lease is over. Until then the name stays taken, so there is never a second
// holder. Their contexts end with [ErrLost] and [ErrRevoked]. What is left of a
// [MinHold] is dropped, unless its holder never unlocks. It returns what it revoked.
//
// If ctx ends first, the revocation stands. A Java holder cannot be told, so then
// nothing is done, and the error matches errors.ErrUnsupported.
func (m *Mutex) Revoke(ctx context.Context) (Status, error) {
	var mu sync.Mutex
	targets := map[*Mutex]map[string]bool{} // IDs, for each member that answered
	s, err := m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
		_, s, err := m.targets(ctx)
		ids := map[string]bool{}
		for _, h := range s.Holders {
			if ids[h.ID] = true; h.PID == 0 && err == nil {
				err = fmt.Errorf("%w: the holder %s is a Java client, which cannot be told to stop", errors.ErrUnsupported, h.ID)
			}
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			targets[m] = ids
		}
		return s, err
	})
	if err != nil {
		return s, err
	}
	return s, m.observe(ctx, func(w *watcher) (done bool, _ error) {
		_, err := m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
			if targets[m] == nil { // it must not count towards a Quorum's majority
				return Status{}, conn.ErrNoAnswer
			}
			return Status{}, m.revokeRound(ctx, w, targets[m])
		})
		return err == nil, err
	})
}

// revokeRound gives ErrBusy while any of targets is left. It tells those that have
// not been told, which after a failover may be some that were.
func (m *Mutex) revokeRound(ctx context.Context, w *watcher, targets map[string]bool) error {
	snapshot, err := w.look(ctx, m)
	if err != nil || snapshot.Evicted {
		return cmp.Or(err, ErrBusy)
	}
	left := holdersIn(&snapshot, func(h script.Holder) bool { return targets[h.Name()] })
	if len(left) == 0 {
		return m.trustAbsence(ctx)
	}
	running := filter(left, func(h script.Holder) bool { return !h.Revoked && !h.Finished })
	finished := filter(left, func(h script.Holder) bool { return h.Finished })
	return cmp.Or(m.tell(ctx, &snapshot, running, (*script.Request).Revoke), m.remove(ctx, &snapshot, finished), ErrBusy)
}

// ForceUnlock breaks the lock, whoever holds it, and returns what it broke. The
// holders learn of it only afterwards, so for a moment there may be two: prefer
// [Mutex.Revoke]. A key that is not a lock is left alone, with [ErrNotLock].
func (m *Mutex) ForceUnlock(ctx context.Context) (Status, error) {
	return m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
		for range 10 {
			snapshot, s, err := m.targets(ctx)
			if err != nil || !s.Locked() {
				return s, err
			}
			holders := holdersIn(&snapshot, func(h script.Holder) bool { return m.chooses(h.Name()) })
			if m.holder != "" { // the key is not deleted, since others may have joined
				return s, m.remove(ctx, &snapshot, holders)
			}
			r, err := (&subject{mutex: m}).do(ctx, func(r *script.Request) *conn.Call {
				if len(holders) > 0 { // or else it was evicted
					r.Other = holders[0].Field
				}
				return r.Force(snapshot.Mode)
			})
			if err != nil {
				return s, err
			}
			if script.ParseForce(r.Call) || r.repeated {
				return s, m.tidy(ctx, holders)
			}
		}
		return Status{}, errors.New("not broken: the lock keeps changing hands")
	})
}

// chooses reports whether m's options have it act on the holder with this ID.
func (m *Mutex) chooses(id string) bool { return m.holder == "" || m.holder == id }

// targets is status, whose Status has only the holders that m chooses.
func (m *Mutex) targets(ctx context.Context) (script.Snapshot, Status, error) {
	snapshot, s, err := m.status(ctx)
	if chosen := filter(s.Holders, func(h Holder) bool { return m.chooses(h.ID) }); len(chosen) > 0 {
		s.Holders = chosen
	} else if err == nil && m.holder != "" {
		err = fmt.Errorf("%w by %.200q", ErrNotHeld, m.holder)
	}
	return snapshot, s, err
}

func holdersIn(s *script.Snapshot, keep func(script.Holder) bool) []script.Holder {
	return filter(slices.Collect(maps.Values(s.Holders)), keep)
}

// tell sends a request about each of some other clients' holders.
func (m *Mutex) tell(ctx context.Context, s *script.Snapshot, holders []script.Holder, build builder) error {
	return atOnce(len(holders), len(holders), 0, func(i int) error {
		_, err := (&subject{mutex: m}).do(ctx, func(r *script.Request) *conn.Call {
			r.Kind, r.ID, r.Note = s.KindOf(holders[i]), holders[i].ID, ""
			return build(r)
		})
		return err
	})
}

// remove releases some holders, as they would themselves.
func (m *Mutex) remove(ctx context.Context, s *script.Snapshot, holders []script.Holder) error {
	if err := m.tell(ctx, s, holders, (*script.Request).Release); err != nil || len(holders) == 0 {
		return err
	}
	return m.tidy(ctx, holders)
}

// tidy does what only the holders' own options would have had a release do: it
// deletes their notes, and wakes the first fair waiter.
func (m *Mutex) tidy(ctx context.Context, holders []script.Holder) error {
	commands := []builder{(*script.Request).ReadQueue}
	for _, h := range holders {
		commands = append(commands, about(h.ID, (*script.Request).DeleteNote))
	}
	values, err := m.sendAll(ctx, commands)
	if err == nil && len(values[0].Elems) > 0 {
		_, err = (&subject{mutex: m}).do(ctx, func(r *script.Request) *conn.Call { return r.Wake(values[0].At(0).Str) })
	}
	return err
}
