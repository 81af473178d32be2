package lock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// owner is a logical thread, and the locks that it has.
type owner struct {
	// mu guards what follows, and each entry's shares. It is never held across I/O
	// or users' code.
	mu      sync.Mutex
	entries map[entryKey]*entry
	trying  map[entryKey]chan struct{} // closed as each attempt ends
}

type ownerKey struct{}

// WithOwner marks ctx as one logical thread, unless it is one already. Locks
// taken with it, or with a context made from it, re-enter. Call it before the
// outer Lock. Goroutines that share an owner do not exclude each other.
//
// Unlock in any order: the last one releases. The outermost options win.
func WithOwner(ctx context.Context) context.Context {
	if ownerIn(ctx) != nil {
		return ctx
	}
	return context.WithValue(ctx, ownerKey{}, &owner{entries: map[entryKey]*entry{}, trying: map[entryKey]chan struct{}{}})
}

func ownerIn(ctx context.Context) *owner {
	o, _ := ctx.Value(ownerKey{}).(*owner)
	return o
}

type entryKey struct {
	client *Client
	key    string
	mode   script.Mode
}

func (m *Mutex) entryKey() entryKey { return entryKey{m.client, m.key, m.kind.Mode} }

// entry is an owner's hold of one lock. Each Lock gets a share of it.
type entry struct {
	hold   // of base
	base   *Held
	owner  *owner
	key    entryKey
	shares []*Held
}

// enter takes m: again if o has it, or else from Redis.
func (o *owner) enter(ctx context.Context, m *Mutex, how claim) (*Held, error) {
	key := m.entryKey()
	if how.ticket == "" {
		share, first := o.shareOrTry(ctx, key, &how.wait)
		if share != nil {
			return m.reenter(ctx, share)
		}
		if first {
			defer o.endTry(key)
		}
	}
	base, err := m.acquire(ctx, how)
	if err != nil {
		return nil, err
	}
	e := &entry{hold: base.hold, base: base, owner: o, key: key}
	base.follow(e.endShares)
	o.mu.Lock()
	if o.entries[key] == nil {
		o.entries[key] = e
	}
	share := e.shareLocked()
	o.mu.Unlock()
	_ = share.Err()
	return share, nil
}

// shareOrTry returns a new share of the owner's entry, if it has one. If another
// of its goroutines is trying for one, it waits for the outcome, out of *wait;
// once that is spent, the caller goes it alone.
func (o *owner) shareOrTry(ctx context.Context, key entryKey, wait *time.Duration) (share *Held, first bool) {
	for {
		o.mu.Lock()
		e, other := o.entries[key], o.trying[key]
		if e != nil {
			share = e.shareLocked()
		} else if other == nil {
			o.trying[key] = make(chan struct{})
		}
		o.mu.Unlock()
		if share != nil || other == nil {
			return share, share == nil
		}

		began := time.Now()
		select {
		case <-ctx.Done():
			return nil, false
		case <-time.After(max(*wait, key.client.grace())):
			*wait = 0
			return nil, false
		case <-other:
			*wait = max(0, *wait-time.Since(began))
		}
	}
}

func (o *owner) endTry(key entryKey) {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.trying[key])
	delete(o.trying, key)
}

func (m *Mutex) reenter(ctx context.Context, share *Held) (*Held, error) {
	e := share.hold.(*entry)
	err := e.err()
	if err == nil && m.fenced && !e.only().mutex.fenced {
		err = m.explain(errors.New("a Fenced lock cannot be nested in an unfenced hold"))
	}
	if err == nil {
		err = e.storeCount(ctx)
	}
	if err != nil {
		share.abandon()
		return nil, err
	}
	return share, nil
}

// find returns the owner's lease under key, or nil. o may be nil.
func (o *owner) find(key entryKey) *lease {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[key]; e != nil {
		return e.only()
	}
	return nil
}

// otherHold returns the owner's live lease of m's name in another mode, or nil.
func (o *owner) otherHold(m *Mutex) *lease {
	for _, mode := range []script.Mode{script.ModeWrite, script.ModeRead, script.ModeMutex, script.ModeSemaphore} {
		if l := o.find(entryKey{m.client, m.key, mode}); l != nil && mode != m.kind.Mode && l.err() == nil {
			return l
		}
	}
	return nil
}

func (e *entry) shareLocked() *Held {
	share := &Held{hold: e}
	e.shares = append(e.shares, share)
	return share
}

func (e *entry) currentShares() []*Held {
	e.owner.mu.Lock()
	defer e.owner.mu.Unlock()
	return slices.Clone(e.shares)
}

func (e *entry) endShares() {
	for _, share := range e.currentShares() {
		_ = share.end(e.base.Err())
	}
}

// leave removes one share, and reports whether it was the last.
func (e *entry) leave(share *Held) (last bool) {
	e.owner.mu.Lock()
	defer e.owner.mu.Unlock()
	e.shares = slices.DeleteFunc(e.shares, func(other *Held) bool { return other == share })
	if len(e.shares) == 0 && e.owner.entries[e.key] == e {
		delete(e.owner.entries, e.key)
	}
	return len(e.shares) == 0
}

func (e *entry) unlock(share *Held, why reason) error {
	if e.leave(share) {
		return e.base.unlock(why)
	}
	if why == finished {
		return e.lowerCount()
	}
	wait, done := context.WithTimeout(context.Background(), e.only().briefly())
	go func() {
		defer done()
		_ = e.lowerCount()
	}()
	<-wait.Done()
	return nil
}

func (e *entry) lowerCount() error {
	ctx, cancel := e.key.client.oneTimeout()
	defer cancel()
	err := e.storeCount(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return e.only().mutex.explain(conn.ErrNoAnswer)
	}
	return err
}

// storeCount writes the hold count to Redis. The owner's goroutines may race,
// so whoever finds that it changed meanwhile writes it again.
func (e *entry) storeCount(ctx context.Context) error {
	for stored := 0; e.err() == nil; {
		count := e.count()
		if count == stored || count == 0 {
			break
		}
		if err := e.only().setCount(ctx, count); err != nil {
			return err
		}
		stored = count
	}
	return e.err()
}

func (e *entry) count() int {
	e.owner.mu.Lock()
	defer e.owner.mu.Unlock()
	return len(e.shares)
}
