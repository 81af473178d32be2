package lock

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// untrackedPoll is how often a watcher looks where Redis reports no changes.
	untrackedPoll = 80 * time.Millisecond
	// lookPause lets many changes to a busy lock share one look.
	lookPause = 10 * time.Millisecond
)

// Watch yields the lock's status now, and again whenever its holders have
// changed: one came, left, was revoked or finished. Changes in quick succession
// may be seen as one. It takes no part in the lock, and waits through outages.
//
// An error ends the sequence: ctx's, [ErrClosed], or a refusal such as [ErrNotLock].
func (m *Mutex) Watch(ctx context.Context) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		var last *Status
		err := m.observe(ctx, func(w *watcher) (done bool, _ error) {
			s, err := m.visit(func(m *Mutex) (Status, error) {
				snapshot, err := w.look(ctx, m)
				if err != nil {
					return Status{Name: m.terms.Name}, err
				}
				return m.describe(ctx, &snapshot)
			})
			if err != nil || last != nil && sameHolders(*last, s) {
				return false, err
			}
			last = &s
			return !yield(s, nil), nil
		})
		if err != nil {
			yield(Status{Name: m.Name()}, m.explain(err))
		}
	}
}

func sameHolders(a, b Status) bool {
	return a.Kind == b.Kind && slices.EqualFunc(a.Members, b.Members, sameHolders) &&
		slices.EqualFunc(a.Holders, b.Holders, func(a, b Holder) bool {
			return a.ID == b.ID && a.Revoked == b.Revoked && a.Finished == b.Finished
		})
}

// WaitFree waits until it has seen that nobody holds the lock, in the sense of
// [Status.Locked], and does not take it. It waits through outages. If ctx ends,
// the error also matches the last thing known: [ErrBusy] or [ErrUnavailable].
func (m *Mutex) WaitFree(ctx context.Context) error {
	return m.explain(m.observe(ctx, func(w *watcher) (done bool, _ error) {
		s, err := m.visit(func(m *Mutex) (Status, error) {
			snapshot, err := w.look(ctx, m)
			return m.summarize(&snapshot), err
		})
		if err == nil && s.Locked() {
			err = ErrBusy
		}
		return err == nil, err
	}))
}

// watcher is one caller that looks at a lock after each change.
type watcher struct {
	changed chan struct{}

	mu   sync.Mutex    // members are looked at in parallel
	next time.Duration // how soon to look again if nothing is reported
}

func (w *watcher) keyChanged() { signal(w.changed) }

// observe calls round now and after each change, until it is done. An ErrBusy or
// an outage from round does not end it.
func (m *Mutex) observe(ctx context.Context, round func(*watcher) (done bool, _ error)) error {
	if err := m.unusable(); err != nil {
		return err
	}
	w := &watcher{changed: make(chan struct{}, 1)}
	for single := range m.singles() {
		single.client.awaited.add(single.key, w)
		defer single.client.awaited.remove(single.key, w)
	}
	var last error
	for ctx.Err() == nil {
		w.next = defaultLease
		done, err := round(w)
		switch {
		case done:
			return nil
		case err != nil && ctx.Err() != nil:
			continue
		case conn.Transient(err):
			w.next = min(w.next, poll)
		case err != nil && !errors.Is(err, ErrBusy):
			return err
		}
		last = err
		pause := time.After(lookPause)
		select {
		case <-w.changed:
			<-pause
		case <-time.After(w.next):
		case <-ctx.Done():
		case <-m.client.open.Done():
			return ErrClosed
		}
	}
	return interrupted(ctx, last)
}

// look reads a single lock. Redis may be slow to report that a key ran out, and
// reports nothing when one of several holders does.
func (w *watcher) look(ctx context.Context, m *Mutex) (script.Snapshot, error) {
	s, tracked, err := m.snapshot(ctx, conn.Tracked)
	next := defaultLease
	switch {
	case err != nil:
		next = poll
	case !tracked:
		next = untrackedPoll
	case s.Shared() || s.Evicted:
		next = poll
	}
	if s.Mode != "" && s.TTL >= 0 {
		next = min(next, s.TTL+time.Millisecond)
	}
	if kind := s.Sweeper(); err == nil && kind != nil {
		m.client.sweeper.add(m.as(kind))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = min(w.next, next)
	return s, err
}

// as returns m's name as a lock of another kind.
func (m *Mutex) as(kind *script.Kind) *Mutex {
	other := *m
	other.kind = kind
	return &other
}
