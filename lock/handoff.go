package lock

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

var errTicketForeign = fmt.Errorf("%w: it is garbled, or for another lock", ErrTicket)

// Detach ends this Held, but leaves the name taken for one more lease, in which
// any process may take the hold over with [Mutex.Resume]. The ticket is short
// ASCII text. The context ends with [ErrNotHeld], as at Unlock.
//
// Only a mutex can be detached, and not while its owner has entered it twice;
// those errors leave the hold as it is. After any other error there is no hold
// and no ticket, and the lock is released.
func (h *Held) Detach(ctx context.Context) (ticket string, err error) {
	if h.isZero() {
		return "", errZeroHeld
	}
	hold, l := h.scope.Hold, h.first().Lock
	switch {
	case hold.Only() == nil || !l.Kind.Detachable():
		return "", l.WrapErr(errors.New("only a mutex can be detached"))
	case reentry.IsShared(hold):
		return "", l.WrapErr(reentry.ErrStillEntered)
	case h.unlocked.Swap(true):
		return "", l.WrapErr(ErrNotHeld)
	}
	ticket, err = reentry.Detach(ctx, hold)
	endSpan(h.scope.Parent, err)
	return ticket, err
}

// Resume takes over the hold that [Held.Detach] gave ticket for, with m's own
// options and, if it is [Fenced], a new token. Only one call succeeds
// with a ticket. If it is used, expired, garbled or for another lock, the error
// is [ErrTicket], and nothing is touched. After another error, the ticket may or
// may not be spent.
//
// A ticket can work twice if Redis loses the first Resume in a restart or failover, or
// gets very late copies of the requests that made it. The two holds never overlap.
func (m *Mutex) Resume(ctx context.Context, ticket string) (*Held, error) {
	if err := m.unusable(); err != nil {
		return nil, err
	}
	for l := range m.member().Alternatives {
		if t, ok := script.ParseTicket(l.Key, ticket); ok && l.Kind.Detachable() {
			return m.resume(ctx, l, t)
		}
	}
	m.client.countFailure(ctx, errTicketForeign)
	return nil, m.lock.WrapErr(errTicketForeign)
}

// resume takes over a hold of l, which is m or one of its members.
func (m *Mutex) resume(ctx context.Context, l *single.Lock, t script.Ticket) (*Held, error) {
	member := &Mutex{options: options{lock: *l, maxWait: m.maxWait}, client: m.client}
	h, err := member.acquire(ctx, wait.Forever, t.ID)
	if err == nil && t.Noted {
		r := script.Request{Conn: l.Client.Conn, Key: l.Key, ID: t.ID}
		r.Conn.Send(r.DeleteNote(), func(*conn.Call) {}) // or else it runs out
	}
	return h, err
}
