package reentry

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// owner is a logical thread, and the locks that it has.
type owner struct {
	// mu guards the following fields, and each entry's shares. It is never held during
	// I/O or users' code.
	mu      sync.Mutex
	entries map[key]*entry
	trying  map[key]chan struct{} // closed as each attempt ends
}

// key names one of an owner's locks. A quorum's has no mode.
type key struct {
	client *single.Client
	key    string
	mode   script.Mode
}

func keyOf(l *single.Lock) key { return key{l.Client, l.Key, l.Kind.Mode} }

type ownerKey struct{}

// WithOwner returns ctx with a new owner, unless it has one.
func WithOwner(ctx context.Context) context.Context {
	if ownerOf(ctx) != nil {
		return ctx
	}
	return context.WithValue(ctx, ownerKey{}, &owner{entries: map[key]*entry{}, trying: map[key]chan struct{}{}})
}

// ownerOf returns ctx's owner, or nil.
func ownerOf(ctx context.Context) *owner {
	o, _ := ctx.Value(ownerKey{}).(*owner)
	return o
}

// Take acquires l, or enters it again if ctx's owner has it. If detached is not zero, it
// takes that hold over instead.
func Take(ctx context.Context, l *single.Lock, maxWait time.Duration, detached script.ID) (single.Hold, error) {
	if err := ctx.Err(); err != nil {
		return nil, l.WrapErr(err)
	}
	o := ownerOf(ctx)
	if o != nil && detached == (script.ID{}) {
		s, isFirst := o.shareOrTry(ctx, keyOf(l), &maxWait)
		if s != nil {
			return s.reenter(ctx, l)
		}
		if isFirst {
			defer o.endTry(keyOf(l))
		}
	}
	outer, err := outerField(ctx, o, l)
	if err != nil {
		return nil, l.WrapErr(err)
	}
	own, err := l.Take(ctx, maxWait, lease.Origin{Outer: outer, Detached: detached})
	switch {
	case err != nil:
		return nil, err
	case o == nil:
		return own, nil
	}
	return o.adopt(own), nil
}

// OneAtATime makes an owner's goroutines try for a quorum one after another, so that the
// later ones enter it again. first is the quorum's first member. It takes the time that
// it waits out of *maxWait. Call done when the attempt is over.
func OneAtATime(ctx context.Context, first *single.Lock, maxWait *time.Duration) (done func()) {
	if o, k := ownerOf(ctx), (key{client: first.Client, key: first.Key}); o != nil {
		if _, isFirst := o.shareOrTry(ctx, k, maxWait); isFirst {
			return func() { o.endTry(k) }
		}
	}
	return func() {}
}

// shareOrTry returns a new share of the owner's entry, if it has one. If another of its
// goroutines is trying for one, it waits for the outcome, out of *maxWait. Once that is
// spent, the caller goes on by itself.
func (o *owner) shareOrTry(ctx context.Context, k key, maxWait *time.Duration) (s *share, isFirst bool) {
	for {
		o.mu.Lock()
		e, other := o.entries[k], o.trying[k]
		if e != nil {
			s = e.newShareLocked()
		} else if other == nil {
			o.trying[k] = make(chan struct{})
		}
		o.mu.Unlock()
		if s != nil || other == nil {
			return s, s == nil
		}

		began, grace := time.Now(), k.client.Grace()
		select {
		case <-ctx.Done():
			return nil, false
		case <-time.After(max(*maxWait-grace, grace)): // which leaves time for a try of its own
			*maxWait = max(0, *maxWait-time.Since(began))
			return nil, false
		case <-other:
			if *maxWait != wait.Forever {
				*maxWait = max(0, *maxWait-time.Since(began))
			}
		}
	}
}

func (o *owner) endTry(k key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.trying[k])
	delete(o.trying, k)
}

// adopt makes own an entry of o, and returns its first share.
func (o *owner) adopt(own *single.Own) *share {
	e := &entry{own: own, owner: o}
	own.Signal().Follow(e.endShares)
	o.mu.Lock()
	if k := keyOf(own.Lock); o.entries[k] == nil {
		o.entries[k] = e
	}
	s := e.newShareLocked()
	o.mu.Unlock()
	_ = s.Err() // in case the hold ended before it had a share
	return s
}

// find returns the owner's hold under k, or nil. o may be nil.
func (o *owner) find(k key) *single.Own {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[k]; e != nil {
		return e.own
	}
	return nil
}

// holdInOtherMode returns the owner's live hold of l's name in another mode, or nil.
func (o *owner) holdInOtherMode(l *single.Lock) *single.Own {
	if o == nil {
		return nil
	}
	for _, mode := range []script.Mode{script.ModeWrite, script.ModeRead, script.ModeMutex, script.ModeSemaphore} {
		if own := o.find(key{l.Client, l.Key, mode}); own != nil && mode != l.Kind.Mode && own.Err() == nil {
			return own
		}
	}
	return nil
}
