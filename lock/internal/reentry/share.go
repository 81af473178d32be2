package reentry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// ErrStillEntered is why a hold with several shares cannot be detached.
var ErrStillEntered = errors.New("the owner has entered the lock more than once; unlock the other holds before Detach")

// entry is an owner's hold of one lock.
type entry struct {
	own    *single.Own
	owner  *owner
	shares []*share    // guarded by owner.mu
	used   atomic.Bool // a caller has had a share, so the hold's MinHold applies
}

// share is one Lock's part of an entry. It implements single.Hold.
type share struct {
	entry  *entry
	signal lease.Signal
}

func (e *entry) newShareLocked() *share {
	s := &share{entry: e}
	e.shares = append(e.shares, s)
	return s
}

func (e *entry) endShares() {
	e.owner.mu.Lock()
	shares := slices.Clone(e.shares)
	e.owner.mu.Unlock()
	for _, s := range shares {
		_ = s.signal.End(e.own.Signal().Err())
	}
}

func (e *entry) count() int {
	e.owner.mu.Lock()
	defer e.owner.mu.Unlock()
	return len(e.shares)
}

// storeCount writes the hold count to Redis. The owner's goroutines may race, so whoever
// finds that the count has changed meanwhile writes it again.
func (e *entry) storeCount(ctx context.Context) error {
	for stored := 0; e.own.Err() == nil; {
		count := e.count()
		if count == stored || count == 0 {
			return nil
		}
		if err := e.own.SetCount(ctx, count); err != nil {
			return err
		}
		stored = count
	}
	if err := e.own.Err(); !errors.Is(err, fault.ErrNotHeld) { // which means that the last share has left
		return err
	}
	return nil
}

// lowerCount is storeCount for a share that has left, which has no context.
func (e *entry) lowerCount() error {
	ctx, cancel := context.WithTimeout(context.Background(), e.own.Lock.Client.Conn.Timeout())
	defer cancel()
	err := e.storeCount(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return e.own.Lock.WrapErr(conn.ErrNoAnswer)
	}
	return err
}

// reenter completes a Lock that got s from an entry that its owner had already.
func (s *share) reenter(ctx context.Context, l *single.Lock) (hold single.Hold, err error) {
	defer func() {
		if hold == nil { // also if one of ctx's methods has panicked
			s.Abandon()
		}
	}()
	outer := s.entry.own.Lock
	switch err = s.Err(); {
	case err != nil:
	case l.Fenced && !outer.Fenced:
		err = l.WrapErr(errors.New("a Fenced lock cannot be nested in an unfenced hold"))
	case l.Weight > outer.Weight:
		err = l.WrapErr(fmt.Errorf("a Weight of %d cannot be nested in a hold whose Weight is %d", l.Weight, outer.Weight))
	default:
		err = s.entry.storeCount(ctx)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// leave ends s and takes it out of its entry. It reports whether s was the last share,
// and why it had ended before, if it had.
func (s *share) leave() (wasLast bool, lost error) {
	lost = s.signal.End(fault.ErrNotHeld)
	e, k := s.entry, keyOf(s.entry.own.Lock)
	e.owner.mu.Lock()
	defer e.owner.mu.Unlock()
	e.shares = slices.DeleteFunc(e.shares, func(other *share) bool { return other == s })
	if len(e.shares) == 0 && e.owner.entries[k] == e {
		delete(e.owner.entries, k)
	}
	return len(e.shares) == 0, lost
}

func (s *share) Unlock() error {
	s.entry.used.Store(true)
	wasLast, lost := s.leave()
	if wasLast {
		return cmp.Or(lost, s.entry.own.Unlock())
	}
	return cmp.Or(lost, s.entry.lowerCount())
}

func (s *share) Abandon() {
	wasLast, _ := s.leave()
	if wasLast && !s.entry.used.Load() {
		s.entry.own.Abandon()
		return
	}
	// Nobody needs the outcome, so it is not worth a long wait.
	stored, done := context.WithTimeout(context.Background(), s.entry.own.Lock.Client.Grace()/3)
	go func() {
		defer done()
		if wasLast {
			_ = s.entry.own.Unlock()
		} else {
			_ = s.entry.lowerCount()
		}
	}()
	<-stored.Done()
}

func (s *share) Err() error {
	if s.signal.Err() == nil {
		_ = s.signal.End(s.entry.own.Err())
	}
	return s.signal.Err()
}

func (s *share) Signal() *lease.Signal { return &s.signal }
func (s *share) Expiry() time.Time     { return s.entry.own.Expiry() }
func (s *share) Only() *single.Own     { return s.entry.own }
func (s *share) Parts() []*single.Own  { return s.entry.own.Parts() }

func (s *share) Extend(ctx context.Context, ttl time.Duration) error {
	return s.entry.own.Extend(ctx, ttl)
}

// IsShared reports whether h is one of several shares of a hold.
func IsShared(h single.Hold) bool {
	s, isShare := h.(*share)
	return isShare && s.entry.count() > 1
}

// Detach is [single.Own.Detach] for a hold or its only share.
func Detach(ctx context.Context, h single.Hold) (ticket string, _ error) {
	if s, isShare := h.(*share); isShare {
		if wasLast, _ := s.leave(); !wasLast { // another goroutine has just entered
			return "", s.entry.own.Lock.WrapErr(ErrStillEntered)
		}
	}
	return h.Only().Detach(ctx)
}
