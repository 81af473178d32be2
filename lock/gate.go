package lock

import (
	"context"
	"errors"
	"sync"
	"time"
)

// gates has a client's local queue for each Quorum that it is the first member's
// client of.
type gates struct {
	mu    sync.Mutex // guards the map, and each gate's fields but for turn
	byKey map[string]*gate
}

// gate lets one caller through at a time, in order of arrival. It only saves
// requests: exclusion never depends on it. A nil gate was gone round.
type gate struct {
	all      *gates
	key      string
	turn     chan struct{} // full while a caller is through
	users    int
	last     error     // ErrBusy, or why that caller's last round failed
	gaveUpAt time.Time // when one last gave up on an outage
}

// pass waits for m's turn. It returns a nil gate if the caller is to vote without
// one: its wait is over, or it holds the lock itself.
func (all *gates) pass(ctx context.Context, m *Mutex, b budget) (*gate, error) {
	g := all.join(m.key)
	m.client.attempts.Add(1)
	defer m.client.attempts.done()
	var again <-chan time.Time // another goroutine of the owner may get the lock meanwhile
	if ownerIn(ctx) != nil {
		again = time.Tick(m.client.grace())
	}
	var err error
	for expired := time.After(b.left()); err == nil && b.left() > 0 && !m.heldByCaller(ctx); {
		select {
		case g.turn <- struct{}{}:
			// Those who queued through an outage share its outcome, as with any lock.
			if last, gaveUpAt := g.news(); gaveUpAt.After(b.began) && errors.Is(last, ErrUnavailable) {
				g.leave(ctx, nil)
				return nil, last
			}
			return g, nil
		case <-again:
		case <-expired:
		case <-m.client.accepting.Done():
			err = m.explain(ErrClosed)
		case <-ctx.Done():
			last, _ := g.news()
			err = m.explain(interrupted(ctx, last))
		}
	}
	g.forget()
	return nil, err
}

func (all *gates) join(key string) *gate {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey = map[string]*gate{}
	}
	if all.byKey[key] == nil {
		all.byKey[key] = &gate{all: all, key: key, turn: make(chan struct{}, 1)}
	}
	all.byKey[key].users++
	return all.byKey[key]
}

func (g *gate) news() (last error, gaveUpAt time.Time) { //nolint:revive,staticcheck // last is data, not this call's failure
	g.all.mu.Lock()
	defer g.all.mu.Unlock()
	return g.last, g.gaveUpAt
}

// report records the outcome of a round.
func (g *gate) report(err error) {
	if g == nil {
		return
	}
	g.all.mu.Lock()
	defer g.all.mu.Unlock()
	if err == nil || errors.Is(err, ErrBusy) {
		g.last = ErrBusy
	} else if errors.Is(err, ErrUnavailable) {
		g.last = err
	}
}

// leave lets the next caller through. err is why this one got no lock.
func (g *gate) leave(ctx context.Context, err error) {
	if g == nil {
		return
	}
	if errors.Is(err, ErrUnavailable) && !deferred(err) && ctx.Err() == nil {
		g.all.mu.Lock()
		g.gaveUpAt = time.Now()
		g.all.mu.Unlock()
	}
	<-g.turn
	g.forget()
}

func (g *gate) forget() {
	g.all.mu.Lock()
	defer g.all.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(g.all.byKey, g.key)
	}
}
