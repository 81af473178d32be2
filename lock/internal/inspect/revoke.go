package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// Revoke tells m's holders to stop, and returns what it revoked once each has left.
func Revoke(ctx context.Context, m group.Member) (Status, error) {
	var mu sync.Mutex
	targets := map[*single.Lock]map[string]bool{} // the IDs, for each member that answered
	s, err := visit(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
		_, s, err := readChosen(ctx, l)
		ids := map[string]bool{}
		for _, h := range s.Holders {
			ids[h.ID] = true
			if h.PID == 0 && err == nil {
				err = fmt.Errorf("%w: the holder %s is a Java client, which cannot be told to stop", errors.ErrUnsupported, h.ID)
			}
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			targets[l] = ids
		}
		return s, err
	})
	if err != nil {
		return s, err
	}
	return s, observe(ctx, m, func(w *watcher) (done bool, _ error) {
		_, err := visit(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
			if targets[l] == nil { // it must not count towards a quorum's majority
				return Status{}, conn.ErrNoAnswer
			}
			return Status{}, revokeRound(ctx, w, l, targets[l])
		})
		return err == nil, err
	})
}

// revokeRound gives ErrBusy while any of targets is left. It tells those that have not been
// told, which after a failover may be some that were.
func revokeRound(ctx context.Context, w *watcher, l *single.Lock, targets map[string]bool) error {
	v, err := w.look(ctx, l)
	snapshot := v.Snapshot
	if err != nil || snapshot.Evicted {
		return cmp.Or(err, fault.ErrBusy)
	}
	left := holdersIn(&snapshot, func(h script.Holder) bool { return targets[h.Name()] })
	if len(left) == 0 {
		return trustAbsence(ctx, l)
	}
	running := filter(left, func(h script.Holder) bool { return !h.Revoked && !h.Finished })
	// Nobody works under a detached hold, and once it is revoked nobody can resume it.
	finished := filter(left, func(h script.Holder) bool { return h.Finished || h.Detached && h.Revoked })
	revokeErr := askAbout(ctx, l, &snapshot, running, (*script.Request).Revoke)
	removeErr := remove(ctx, l, &snapshot, finished)
	return cmp.Or(revokeErr, removeErr, fault.ErrBusy)
}

// ForceUnlock breaks m, whoever holds it, and returns what it broke.
func ForceUnlock(ctx context.Context, m group.Member) (Status, error) {
	return visit(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
		s, err := force(ctx, l)
		// A client can pass a young lease among its own callers without asking Redis. Once
		// that time is over, the broken lease can start no more holds.
		if err == nil && s.Mode == script.ModeMutex {
			time.Sleep(lease.PassWindow)
		}
		return s, err
	})
}

// force deletes the key on condition that one of the holders that it has read is still there.
// Others may come and go, so it names the one that it has known for longest.
func force(ctx context.Context, l *single.Lock) (Status, error) {
	var oldest []script.Holder
	for range 10 {
		snapshot, s, err := readChosen(ctx, l)
		if err != nil || !s.isLocked() {
			return s, err
		}
		holders := holdersIn(&snapshot, func(h script.Holder) bool { return chooses(l, h.Name()) })
		if l.OnlyHolder != "" { // the key is not deleted, since others may have joined
			return s, remove(ctx, l, &snapshot, holders)
		}
		if oldest = stillIn(&snapshot, oldest); len(oldest) == 0 {
			oldest = holders
		}
		reply, err := ask(ctx, l, func(r *script.Request) *conn.Call {
			if len(oldest) > 0 { // or else only its eviction record is left
				r.Other = oldest[0].Field
			}
			return r.Force(snapshot.Mode)
		})
		if err != nil {
			return s, err
		}
		isBroken := script.ParseForce(reply.Call)
		if !isBroken && reply.Repeated { // an earlier try may have broken it, and a newcomer taken it
			if snapshot, err = readKey(ctx, l); err != nil {
				return s, err
			}
			isBroken = len(stillIn(&snapshot, holders)) == 0
		}
		if isBroken {
			return s, tidy(ctx, l, holders)
		}
	}
	return Status{}, errors.New("not broken: the lock keeps changing hands")
}

// stillIn returns those of some earlier holders that s has, as they are now.
func stillIn(s *script.Snapshot, earlier []script.Holder) []script.Holder {
	names := make(map[string]bool, len(earlier))
	for _, h := range earlier {
		names[h.Name()] = true
	}
	return holdersIn(s, func(h script.Holder) bool { return names[h.Name()] })
}

// chooses reports whether l's options have it act on the holder with this ID.
func chooses(l *single.Lock, id string) bool { return l.OnlyHolder == "" || l.OnlyHolder == id }

// readChosen is read, whose Status has only the holders that l chooses.
func readChosen(ctx context.Context, l *single.Lock) (script.Snapshot, Status, error) {
	snapshot, s, err := read(ctx, l)
	if chosen := filter(s.Holders, func(h Holder) bool { return chooses(l, h.ID) }); len(chosen) > 0 {
		s.Holders = chosen
	} else if err == nil && l.OnlyHolder != "" {
		err = fmt.Errorf("%w by %.200q", fault.ErrNotHeld, l.OnlyHolder)
	}
	return snapshot, s, err
}

func holdersIn(s *script.Snapshot, keep func(script.Holder) bool) []script.Holder {
	return filter(slices.Collect(maps.Values(s.Holders)), keep)
}

// askAbout sends a request about each of some holders.
func askAbout(ctx context.Context, l *single.Lock, s *script.Snapshot, holders []script.Holder, build builder) error {
	return group.AtOnce(len(holders), len(holders), 0, func(i int) error {
		_, err := ask(ctx, l, func(r *script.Request) *conn.Call {
			r.Kind, r.ID, r.Weight = s.KindOf(holders[i]), holders[i].ID, holders[i].Weight
			return build(r)
		})
		return err
	})
}

// remove releases some holders, as they would themselves.
func remove(ctx context.Context, l *single.Lock, s *script.Snapshot, holders []script.Holder) error {
	if err := askAbout(ctx, l, s, holders, (*script.Request).Release); err != nil || len(holders) == 0 {
		return err
	}
	return tidy(ctx, l, holders)
}

// tidy does what only the holders' own options would have had a release do. It deletes their
// notes, and wakes the first fair waiter.
func tidy(ctx context.Context, l *single.Lock, holders []script.Holder) error {
	commands := []builder{(*script.Request).ReadQueue}
	for _, h := range holders {
		commands = append(commands, about(h.ID, (*script.Request).DeleteNote))
	}
	values, err := askAll(ctx, l, commands)
	if err == nil && len(values[0].Elems) > 0 {
		_, err = ask(ctx, l, func(r *script.Request) *conn.Call { return r.Wake(values[0].At(0).Str) })
	}
	return err
}
