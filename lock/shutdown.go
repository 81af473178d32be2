package lock

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/lock/internal/machine"
)

// lifecycle is how far a client has closed, and what it still has under way.
type lifecycle struct {
	accepting, open      context.Context // they end at Shutdown, and at Close
	stopAccepting, close context.CancelCauseFunc
	closing              sync.Once
	closed               chan struct{} // nothing of the client is left

	attempts gauge // calls of Lock
	holds    gauge // live leases
	cleanUps gauge // releases and sweeps, with or without a caller
}

func (l *lifecycle) startLifecycle() {
	l.accepting, l.stopAccepting = context.WithCancelCause(context.Background())
	l.open, l.close = context.WithCancelCause(context.Background())
	l.closed = make(chan struct{})
}

// Shutdown fails all waiters, goes on renewing until every holder has unlocked,
// and then closes the client. If ctx ends first, it ends every hold as Close
// does, and returns ctx's error at once.
func (c *Client) Shutdown(ctx context.Context) error {
	if !c.dialled() {
		return errZeroClient
	}
	c.failWaiters()
	err := cmp.Or(c.attempts.awaitZero(ctx), c.holds.awaitZero(ctx))
	c.beginClose()
	select {
	case <-c.closed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close fails all waiters and ends every hold's context, with [ErrClosed]. It
// gives releases that are under way one timeout to finish. Locks still held are
// left to run out, since their code may still be running. For a client from
// Dial, it returns nil.
func (c *Client) Close() error {
	if !c.dialled() {
		return errZeroClient
	}
	c.failWaiters()
	c.beginClose()
	<-c.closed
	return nil
}

// beginClose leaves to a goroutine all that can block: Redis, a socket's Close
// and the logger.
func (c *Client) beginClose() {
	c.closing.Do(func() {
		c.close(ErrClosed)
		c.dog.Close(ErrClosed)
		go func() {
			defer close(c.closed)
			ctx, cancel := c.oneTimeout()
			defer cancel()
			_ = cmp.Or(c.attempts.awaitZero(ctx), c.cleanUps.awaitZero(ctx))
			c.conn.Close()
			c.dog.Wait()
		}()
	})
}

func (c *Client) failWaiters() {
	c.mu.Lock()
	c.stopAccepting(ErrClosed)
	keys := slices.Collect(maps.Keys(c.queues))
	c.mu.Unlock()
	for _, key := range keys {
		if q := c.queueAt(key); q != nil {
			q.step(&event{Kind: machine.Closed, Err: ErrClosed})
		}
	}
}

// gauge counts things under way. Changing it takes no lock.
type gauge struct {
	atomic.Int64
	zero atomic.Pointer[chan struct{}] // set while somebody waits
}

func (g *gauge) done() {
	if g.Add(-1) == 0 && g.zero.Load() != nil {
		if zero := g.zero.Swap(nil); zero != nil {
			close(*zero)
		}
	}
}

func (g *gauge) awaitZero(ctx context.Context) error {
	for {
		mine := make(chan struct{})
		g.zero.CompareAndSwap(nil, &mine)
		zero := g.zero.Load()
		if g.Load() == 0 {
			return nil
		}
		if zero != nil {
			select {
			case <-*zero:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}
