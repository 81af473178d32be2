package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// owner is a logical thread. Only its address matters.
type owner struct{ _ byte }

type ownerKey struct{}

// WithOwner marks ctx as one logical thread, unless it is one already. Locks
// taken with it, or with a context made from it, re-enter. Call it before the
// outer Lock. Goroutines that share an owner do not exclude each other.
//
// Unlock in any order: the last one releases. The outermost options win.
func WithOwner(ctx context.Context) context.Context {
	if ctx.Value(ownerKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, ownerKey{}, new(owner))
}

type ownedKey struct {
	owner *owner
	name  string
	kind  Kind
}

func (h *hold) ownedKey() ownedKey {
	return ownedKey{h.owner, h.mutex.terms.Name, h.mutex.kind.holds}
}

// enter takes a single lock: again if ctx's owner has it, or else from Redis.
func (m *Mutex) enter(ctx context.Context, wait time.Duration) (*Held, error) {
	h := &hold{mutex: m, count: 1}
	h.first.grip, h.first.values = h, ctx
	if h.owner, _ = ctx.Value(ownerKey{}).(*owner); h.owner != nil {
		held, claimed := h.claim(ctx, &wait)
		if held != nil {
			return m.reenter(ctx, held)
		}
		if claimed {
			defer h.unclaim()
		}
	}
	outer, err := h.nesting(ctx)
	if err == nil {
		err = h.acquire(ctx, wait, outer)
	}
	if err != nil {
		return nil, m.explain(err)
	}
	return &h.first, nil
}

// claim returns a new share of the owner's hold, if it has one. Otherwise it
// claims the right to try for one. If another goroutine of the owner has that,
// it waits for the outcome, out of *wait; once that is spent, h goes it alone.
func (h *hold) claim(ctx context.Context, wait *time.Duration) (share *Held, claimed bool) {
	c, key := h.mutex.client, h.ownedKey()
	for {
		c.mu.Lock()
		owned, claim := c.owned[key], c.claims[key]
		if owned != nil {
			share = &Held{grip: owned, values: ctx, next: owned.first.next}
			owned.first.next = share
			owned.count++
		} else if claim == nil {
			c.claims[key] = make(chan struct{})
		}
		c.mu.Unlock()
		if share != nil || claim == nil {
			return share, share == nil
		}

		began := time.Now()
		select {
		case <-ctx.Done():
			return nil, false
		case <-time.After(max(*wait, c.grace())):
			*wait = 0
			return nil, false
		case <-claim:
			*wait = max(0, *wait-time.Since(began))
		}
	}
}

func (h *hold) unclaim() {
	c := h.mutex.client
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.claims[h.ownedKey()])
	delete(c.claims, h.ownedKey())
}

// reenter completes a share from claim.
func (m *Mutex) reenter(ctx context.Context, held *Held) (*Held, error) {
	h := held.grip.holds()[0]
	err := h.err()
	if err == nil && m.fenced && !h.mutex.fenced {
		err = m.explain(errors.New("a Fenced lock cannot be nested in an unfenced hold"))
	}
	if err == nil {
		err = h.storeCount(ctx)
	}
	if err != nil {
		m.client.briefly(ctx, func() { _ = held.Unlock() })
		return nil, err
	}
	return held, nil
}

// exit removes one share of h, and reports whether it was the last.
func (h *hold) exit(held *Held) bool {
	c := h.mutex.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for before := &h.first; before.next != nil; before = before.next {
		if before.next == held {
			before.next = held.next
			break
		}
	}
	if h.count--; h.count == 0 && c.owned[h.ownedKey()] == h {
		delete(c.owned, h.ownedKey())
	}
	return h.count == 0
}

// storeCount writes the hold count to Redis. The owner's goroutines may race,
// so whoever finds that it changed meanwhile writes it again.
func (h *hold) storeCount(ctx context.Context) error {
	c := h.mutex.client
	for stored := int32(0); h.err() == nil; {
		c.mu.Lock()
		count := h.count
		c.mu.Unlock()
		if count == stored || count == 0 {
			break
		}
		a, err := c.ask(ctx, func() *conn.Call { return h.finish(h.begin(conn.Plain), "count", int64(count)) })
		if err = h.verify(a.Value, err); err != nil {
			return h.outcome(err)
		}
		stored = count
	}
	return h.err()
}

// nesting looks for the caller's other holds of h's name. It returns the one
// that h, as a reader, is nested in, or ErrDeadlock if h would wait for one.
func (h *hold) nesting(ctx context.Context) (outer *hold, err error) {
	m, c := h.mutex, h.mutex.client
	if h.owner != nil {
		for _, kind := range []Kind{KindWrite, KindRead, KindMutex, KindSemaphore} {
			c.mu.Lock()
			other := c.owned[ownedKey{h.owner, m.terms.Name, kind}]
			c.mu.Unlock()
			switch {
			case other == nil || kind == m.kind.holds || other.err() != nil:
			case kind == KindWrite && m.kind == readKind:
				return other, nil
			default:
				return nil, fmt.Errorf("%w: this owner holds the name as a %s lock; unlock that first", ErrDeadlock, kind)
			}
		}
	}
	for held := heldIn(ctx); held != nil; held = heldIn(held.values) {
		if held.Err() != nil {
			continue
		}
		for _, other := range held.grip.holds() {
			switch o := other.mutex; {
			case o.client != c || o.terms.Name != m.terms.Name || other.err() != nil:
			case o.kind == readKind && m.kind == readKind:
				outer = other
			case o.kind != semaphoreKind || m.kind != semaphoreKind || m.permits == 1:
				return nil, fmt.Errorf("%w: the context comes from a hold of this lock; to re-enter, call lock.WithOwner before the outer lock", ErrDeadlock)
			}
		}
	}
	return outer, nil
}
