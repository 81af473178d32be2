package lock

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/holdfast/holdfast/lock/internal/script"
)

type heldKey struct{}

// heldValues is the parent of Do's context: Lock's, which also knows the Held.
type heldValues struct {
	context.Context
	held *Held
}

func (c heldValues) Value(key any) any {
	if key == (heldKey{}) {
		return c.held
	}
	return c.Context.Value(key)
}

// heldValuesOnly is the parent of [Held.Context]: heldValues that never ends. It
// is one pointer, so it takes no memory of its own.
type heldValuesOnly struct{ held *Held }

func (heldValuesOnly) Deadline() (deadline time.Time, ok bool) { return }
func (heldValuesOnly) Done() <-chan struct{}                   { return nil }
func (heldValuesOnly) Err() error                              { return nil }
func (c heldValuesOnly) Value(key any) any                     { return heldValues{c.held.values, c.held}.Value(key) }

// heldIn returns the innermost hold that ctx descends from, or nil.
func heldIn(ctx context.Context) *Held {
	h, _ := ctx.Value(heldKey{}).(*Held)
	return h
}

// leasesIn yields the leases of m's name among the holds that ctx descends from,
// innermost first.
func (m *Mutex) leasesIn(ctx context.Context) iter.Seq2[*Held, *lease] {
	return func(yield func(*Held, *lease) bool) {
		for h := heldIn(ctx); h != nil; h = heldIn(h.values) {
			for _, l := range h.hold.leases() {
				if l.mutex.is(m) && !yield(h, l) {
					return
				}
			}
		}
	}
}

// Token returns the fencing token of the innermost hold that ctx descends from,
// as inside [Mutex.Do].
func Token(ctx context.Context) (token int64, ok bool) { return heldIn(ctx).Token() }

// Token returns the fencing token of this lock's hold among those that ctx
// descends from, however deep it is nested, and inside [All] too. For [Any], it
// is that of the member that was taken.
func (m *Mutex) Token(ctx context.Context) (token int64, ok bool) {
	if m.unusable() != nil {
		return 0, false
	}
	for member := range m.alternatives {
		for _, l := range member.leasesIn(ctx) {
			return l.token, l.mutex.fenced
		}
	}
	return 0, false
}

// nesting looks for the caller's other holds of m's name. It returns the field of
// one that m joins, or ErrDeadlock if m would wait for one.
func (m *Mutex) nesting(ctx context.Context) (outer string, err error) {
	if l := ownerIn(ctx).otherHold(m); l != nil {
		if m.kind.Inside(l.mutex.kind, true, m.permits) == script.Joins {
			return l.field(), nil
		}
		return "", fmt.Errorf("%w: this owner holds the name as a %s lock; unlock that first", ErrDeadlock, l.mutex.kind.Mode)
	}
	for h, l := range m.leasesIn(ctx) {
		if h.Err() != nil || l.err() != nil {
			continue
		}
		switch m.kind.Inside(l.mutex.kind, false, m.permits) {
		case script.Joins:
			outer = l.field()
		case script.Deadlocks:
			return "", fmt.Errorf("%w: the context comes from a hold of this lock; to re-enter, call lock.WithOwner before the outer lock", ErrDeadlock)
		}
	}
	return outer, nil
}
