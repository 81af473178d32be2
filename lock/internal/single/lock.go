package single

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Lock is one name on one client, with the terms on which to take it. It has no state.
type Lock struct {
	lease.Terms
	Client *Client
}

// Is reports whether l and other are one name on one client, of whatever kinds.
func (l *Lock) Is(other *Lock) bool { return l.Client == other.Client && l.Key == other.Key }

// WrapErr returns err as users get it, with the lock's name.
func (l *Lock) WrapErr(err error) error { return fault.Named(l.Name(), withPatterns(err, l.Key)) }

// Take acquires the lock. If it is busy, Take waits for up to maxWait.
func (l *Lock) Take(ctx context.Context, maxWait time.Duration, origin lease.Origin) (*Own, error) {
	c := l.Client
	c.Attempts.Add(1)
	defer c.Attempts.Add(-1)
	ticket := c.Room.Join(wait.Request{Terms: &l.Terms, Wait: maxWait, Alone: origin != lease.Origin{}})
	defer ticket.Leave()
	hold, err := c.Keeper.Acquire(ctx, &l.Terms, origin, ticket)
	if err != nil {
		return nil, l.WrapErr(ticket.Explain(ctx, err))
	}
	c.Monitor.Granted(l.Key)
	return &Own{hold, l}, nil
}
