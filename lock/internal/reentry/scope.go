// Package reentry knows what a caller holds already. An owner enters its locks again as
// shares of one hold, a reader may enter inside its own hold, and a caller that would
// wait for itself gets an error.
//
// A share ends when its hold does, and the hold is unlocked only after its last share
// has ended. So a share is never live without the lock.
package reentry

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// Scope is a hold, and the context in which it was taken. As a context it is that one,
// but it also knows the hold.
type Scope struct {
	Hold   single.Hold
	Parent context.Context
}

type scopeKey struct{}

// Deadline implements context.Context.
func (s *Scope) Deadline() (time.Time, bool) { return s.Parent.Deadline() }

// Done implements context.Context.
func (s *Scope) Done() <-chan struct{} { return s.Parent.Done() }

// Err implements context.Context.
func (s *Scope) Err() error { return s.Parent.Err() }

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Parent.Value(key)
}

// ScopeOf returns the innermost scope that ctx descends from, or nil.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// HoldsOf yields the holds of l's name that ctx descends from, innermost first, each with
// the Hold that it is part of.
func HoldsOf(ctx context.Context, l *single.Lock) iter.Seq2[*single.Own, single.Hold] {
	return func(yield func(*single.Own, single.Hold) bool) {
		for s := ScopeOf(ctx); s != nil; s = ScopeOf(s.Parent) {
			for _, own := range s.Hold.Parts() {
				if own.Lock.Is(l) && !yield(own, s.Hold) {
					return
				}
			}
		}
	}
}

// outerField looks for the caller's other holds of l's name. It returns the field of one
// inside which l can be entered, or fault.ErrDeadlock if l would wait for one.
func outerField(ctx context.Context, o *owner, l *single.Lock) (field string, _ error) {
	if own := o.holdInOtherMode(l); own != nil {
		if l.Kind.Inside(own.Lock.Kind, true, l.Permits) == script.Joins {
			return own.Lease().Field(), nil
		}
		return "", fmt.Errorf("%w: this owner holds the name as a %s lock; unlock that first", fault.ErrDeadlock, own.Lock.Kind.Mode)
	}
	permits := l.Permits - (l.Weight - 1) // a caller can compete only if it needs fewer than all
	for own, whole := range HoldsOf(ctx, l) {
		if whole.Err() != nil || own.Err() != nil {
			continue
		}
		permits -= own.Lock.Weight - 1
		switch l.Kind.Inside(own.Lock.Kind, false, permits) {
		case script.Joins:
			field = own.Lease().Field()
		case script.Deadlocks:
			return "", fmt.Errorf("%w: the context comes from a hold of this lock; to re-enter, call lock.WithOwner before the outer lock", fault.ErrDeadlock)
		}
		permits--
	}
	return field, nil
}

// Owns reports whether ctx's owner has l, so that Take would enter it again.
func Owns(ctx context.Context, l *single.Lock) bool { return ownerOf(ctx).find(keyOf(l)) != nil }

// Deadlocks reports whether Take would give fault.ErrDeadlock.
func Deadlocks(ctx context.Context, l *single.Lock) bool {
	_, err := outerField(ctx, ownerOf(ctx), l)
	return err != nil
}

// HasName reports whether the caller has a hold of l's name that l could enter or wait for.
func HasName(ctx context.Context, l *single.Lock) bool {
	for range HoldsOf(ctx, l) {
		return true
	}
	return ownerOf(ctx).holdInOtherMode(l) != nil
}
