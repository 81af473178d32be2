package inspect

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

const (
	// How often a watcher looks if nothing is reported: where Redis reports every change,
	// where it may miss some, and where it reports none.
	trackedPoll   = 30 * time.Second
	poll          = time.Second
	untrackedPoll = 80 * time.Millisecond
	// After lookBurst looks in quick succession, each waits for lookPause, so that many
	// changes to a busy lock share one.
	lookPause = 10 * time.Millisecond
	lookBurst = 5
)

// Watch calls yield with m's status now, and whenever its holders have changed, until yield
// returns false or there is an error.
func Watch(ctx context.Context, m group.Member, yield func(Status) bool) error {
	var last *Status
	return observe(ctx, m, func(w *watcher) (done bool, _ error) {
		// Most changes to the key are renewals, for which no note is worth reading.
		seen, err := visit(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
			snapshot, err := w.look(ctx, l)
			return summarize(&snapshot), err
		})
		if err != nil || last != nil && sameHolders(*last, seen) {
			return false, err
		}
		s, err := Read(ctx, m)
		if !sameHolders(s, seen) { // a member of a quorum may not have answered this time
			w.next = min(w.next, poll)
		}
		if err != nil || last != nil && sameHolders(*last, s) {
			return false, err
		}
		last = &s
		return !yield(s), nil
	})
}

// WaitFree returns once it has seen that m is not locked.
func WaitFree(ctx context.Context, m group.Member) error {
	return observe(ctx, m, func(w *watcher) (done bool, _ error) {
		s, err := visit(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
			snapshot, err := w.look(ctx, l)
			if err == nil && snapshot.Mode == "" {
				err = trustAbsence(ctx, l)
			}
			return summarize(&snapshot), err
		})
		if err == nil && s.isLocked() {
			err = fault.ErrBusy
		}
		return err == nil, err
	})
}

// watcher is one caller that looks at a lock after each change.
type watcher struct {
	changed chan struct{}

	mu   sync.Mutex    // members are looked at in parallel
	next time.Duration // how soon to look again if nothing is reported
}

// KeyChanged implements track.Observer.
func (w *watcher) KeyChanged() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// observe calls round now and after each change, until it is done. An ErrBusy or an outage
// from round does not end it.
func observe(ctx context.Context, m group.Member, round func(*watcher) (done bool, _ error)) error {
	w := &watcher{changed: make(chan struct{}, 1)}
	for l := range m.Singles {
		l.Client.Awaited.Add(l.Key, w)
		defer l.Client.Awaited.Remove(l.Key, w)
	}
	var last error
	for paced := time.Now().Add(-lookBurst * lookPause); ; {
		w.next = trackedPoll
		done, err := round(w)
		if conn.Transient(err) {
			w.next = min(w.next, poll)
		}
		switch {
		case done:
			return nil
		case errors.Is(err, fault.ErrBusy):
			last = fault.ErrBusy // and not another member's outage too
		case err == nil || conn.Transient(err):
			last = err
		case !errors.Is(err, ctx.Err()):
			return m.WrapErr(err)
		}
		select {
		case <-w.changed:
			paced = paced.Add(max(lookPause, time.Since(paced)-lookBurst*lookPause))
			time.Sleep(time.Until(paced))
		case <-time.After(w.next):
		case <-ctx.Done():
		case <-m.Client.Closed:
			return m.WrapErr(conn.ErrClosed)
		}
		if ctx.Err() != nil {
			return m.WrapErr(fault.Interrupted(ctx, last))
		}
	}
}

// look reads a single lock. Redis may be slow to report that a key ran out, and reports
// nothing when one of several holders does.
func (w *watcher) look(ctx context.Context, l *single.Lock) (script.Snapshot, error) {
	s, isTracked, err := readKey(ctx, l, conn.Tracked)
	next := trackedPoll
	switch {
	case err != nil:
		next = poll
	case !isTracked:
		next = untrackedPoll
	case s.Shared() || s.Evicted:
		next = poll
	}
	if s.Mode != "" && s.TTL >= 0 {
		next = min(next, s.TTL+time.Millisecond)
	}
	if kind := s.Sweeper(); err == nil && kind != nil {
		terms := l.Terms
		terms.Kind = kind
		l.Client.Monitor.Sweep(&terms)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = min(w.next, next)
	return s, err
}
