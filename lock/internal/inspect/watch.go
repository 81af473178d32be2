package inspect

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// Watch calls yield with m's status now, and whenever its holders have changed, until yield
// returns false or there is an error. Other callers may get the same slices.
func Watch(ctx context.Context, m group.Member, yield func(Status) bool) error {
	var last *Status
	return observe(ctx, m, func(w *watcher) (done bool, _ error) {
		seen, err := survey(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
			v, err := w.look(ctx, l)
			return v.summary, err
		})
		if err != nil || last != nil && sameHolders(*last, seen) {
			return false, err
		}
		s, err := survey(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
			return w.lookouts[l].status(ctx)
		})
		if !sameHolders(s, seen) { // a member of a quorum may not have answered this time
			w.lookWithin(poll)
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
			v, err := w.look(ctx, l)
			if err == nil && !v.summary.isLocked() {
				if err = trustAbsence(ctx, l); err != nil {
					w.lookWithin(poll)
				}
			}
			return v.summary, err
		})
		if !s.mayBeLocked(m) && (err == nil || conn.Transient(err)) {
			return true, nil
		}
		return false, cmp.Or(err, fault.ErrBusy)
	})
}

// watcher is one caller that looks at a lock after each change.
type watcher struct {
	lookouts map[*single.Lock]*lookout

	mu   sync.Mutex // members are looked at in parallel
	next time.Time  // when to look again if nothing is reported
}

func (w *watcher) look(ctx context.Context, l *single.Lock) (view, error) {
	k := w.lookouts[l].look()
	v, err := k.view.wait(ctx, k)
	if err != nil {
		w.lookWithin(poll)
	} else {
		w.lookWithin(time.Until(v.until))
	}
	return v, err
}

func (w *watcher) lookWithin(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at := time.Now().Add(d); at.Before(w.next) {
		w.next = at
	}
}

// observe calls round now and after each change, until it is done. An ErrBusy or an outage
// from round does not end it.
func observe(ctx context.Context, m group.Member, round func(*watcher) (done bool, _ error)) error {
	w, changed := &watcher{lookouts: map[*single.Lock]*lookout{}}, make(chan struct{}, 1)
	for l := range m.Singles {
		o, leave := joinLookout(l, changed)
		defer leave()
		w.lookouts[l] = o
	}
	var last error
	var pace pacer
	for ctx.Err() == nil {
		for l := range m.Singles {
			if l.Client.IsClosed() { // which is reported like a change
				return l.WrapErr(conn.ErrClosed)
			}
		}
		w.next = time.Now().Add(trackedPoll)
		done, err := round(w)
		if conn.Transient(err) {
			w.lookWithin(poll)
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
		case <-changed:
			time.Sleep(time.Until(pace.next()))
		case <-time.After(time.Until(w.next)):
		case <-ctx.Done():
		}
	}
	return m.WrapErr(fault.Interrupted(ctx, last))
}
