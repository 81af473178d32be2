package lock

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
)

var (
	errTicketSpent   = fmt.Errorf("%w: it was used, or its lease is over or was revoked", ErrTicket)
	errTicketForeign = fmt.Errorf("%w: it is garbled, or for another lock", ErrTicket)
	errStillEntered  = errors.New("the owner has entered the lock more than once; unlock the other holds before Detach")
)

// Detach ends this Held, but leaves the name taken for one more lease, in which
// any process may take the hold over with [Mutex.Resume]. The ticket is short
// ASCII text. The context ends with [ErrNotHeld], as at Unlock.
//
// Only a mutex can be detached, and not while its owner has entered it twice;
// those errors leave the hold as it is. After any other error there is no hold
// and no ticket, and the lock is released.
func (h *Held) Detach(ctx context.Context) (ticket string, err error) {
	if h.zero() {
		return "", errZeroHeld
	}
	l := h.hold.only()
	if l == nil || !l.mutex.kind.Detachable() {
		return "", h.first().mutex.explain(errors.New("only a mutex can be detached"))
	}
	e, owned := h.hold.(*entry)
	if owned && e.count() > 1 {
		return "", l.mutex.explain(errStillEntered)
	}
	err = h.giveUp(func() error {
		if owned && !e.leave(h) {
			return l.mutex.explain(errStillEntered)
		}
		return l.detach(ctx)
	})
	if err != nil {
		return "", err
	}
	return script.Ticket{ID: l.id(), Noted: l.mutex.note != ""}.Format(l.mutex.key), nil
}

// detach renews l one last time, and forgets it. If that fails, l is released.
func (l *lease) detach(ctx context.Context) error {
	m, c := l.mutex, l.mutex.client
	if l.watch.Stop() != nil {
		return l.unlock(l.holder(), unwanted)
	}
	defer c.holds.done()
	_, err := l.update(ctx, func(r *script.Request) *conn.Call {
		r.TTL = m.terms.Length
		return r.Detach()
	})
	l.watch.Finish(err)
	if err != nil {
		l.beginRelease()
		_, _ = l.release(l.briefly())
		return m.explainRelease(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stepLocked(c.now(), machine.LeaseEvent{Kind: machine.Detached})
	return nil
}

// Resume takes over the hold that [Held.Detach] gave ticket for, with m's own
// options and, if it is [Fenced], a new token. At most one call ever succeeds
// with a ticket. If it is used, expired, garbled or for another lock, the error
// is [ErrTicket], and nothing is touched. After another error, the ticket may or
// may not be spent.
func (m *Mutex) Resume(ctx context.Context, ticket string) (*Held, error) {
	if err := m.unusable(); err != nil {
		return nil, err
	}
	for member := range m.alternatives {
		if t, ok := script.ParseTicket(member.key, ticket); ok && member.kind.Detachable() {
			return member.resume(ctx, t)
		}
	}
	m.client.countFailure(ctx, errTicketForeign)
	return nil, m.explain(errTicketForeign)
}

func (m *Mutex) resume(ctx context.Context, t script.Ticket) (*Held, error) {
	h, err := m.lock(ctx, claim{wait: forever, ticket: m.kind.Field(t.ID)})
	if err == nil && t.Noted {
		r := script.Request{Conn: m.client.conn, Key: m.key, ID: t.ID}
		m.client.conn.Send(r.DeleteNote(), func(*conn.Call) {}) // or else it runs out
	}
	return h, err
}
