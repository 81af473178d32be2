package lock

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// untrackedPoll is how often a watcher looks where Redis reports no changes.
	untrackedPoll = 80 * time.Millisecond
	// After lookBurst looks in quick succession, each waits for lookPause, so that
	// many changes to a busy lock share one.
	lookPause = 10 * time.Millisecond
	lookBurst = 5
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
			// Most changes to the key are renewals, for which no note is worth reading.
			seen, err := m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
				snapshot, err := w.look(ctx, m)
				return summarize(&snapshot), err
			})
			if err != nil || last != nil && sameHolders(*last, seen) {
				return false, err
			}
			s, err := m.Status(ctx)
			if !sameHolders(s, seen) { // a member of a Quorum may not have answered this time
				w.next = min(w.next, poll)
			}
			if err != nil || last != nil && sameHolders(*last, s) {
				return false, err
			}
			last = &s
			return !yield(s, nil), nil
		})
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
	return m.observe(ctx, func(w *watcher) (done bool, _ error) {
		s, err := m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
			snapshot, err := w.look(ctx, m)
			if err == nil && snapshot.Mode == "" {
				err = m.trustAbsence(ctx)
			}
			return summarize(&snapshot), err
		})
		if err == nil && s.Locked() {
			err = ErrBusy
		}
		return err == nil, err
	})
}

// trustAbsence fails during a quarantine, when a holder that Redis no longer has
// may still be at work.
func (m *Mutex) trustAbsence(ctx context.Context) error {
	_, err := (&subject{mutex: m}).do(ctx, func(r *script.Request) *conn.Call {
		call := r.Probe(conn.Plain)
		call.Lease = m.terms.Length
		return call
	})
	return err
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
	for single := range m.singles {
		single.client.awaited.add(single.key, w)
		defer single.client.awaited.remove(single.key, w)
	}
	var last error
	for paced := time.Now().Add(-lookBurst * lookPause); ; {
		w.next = defaultLease
		done, err := round(w)
		if conn.Transient(err) {
			w.next = min(w.next, poll)
		}
		switch {
		case done:
			return nil
		case errors.Is(err, ErrBusy):
			last = ErrBusy // and not another member's outage too
		case err == nil || conn.Transient(err):
			last = err
		case !errors.Is(err, ctx.Err()):
			return m.explain(err)
		}
		select {
		case <-w.changed:
			paced = paced.Add(max(lookPause, time.Since(paced)-lookBurst*lookPause))
			time.Sleep(time.Until(paced))
		case <-time.After(w.next):
		case <-ctx.Done():
		case <-m.client.open.Done():
			return m.explain(ErrClosed)
		}
		if ctx.Err() != nil {
			return m.explain(orInterrupted(ctx, last))
		}
	}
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
		swept := *m
		swept.kind = kind
		m.client.sweeper.add(&swept)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = min(w.next, next)
	return s, err
}
