package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
	"github.com/holdfast/holdfast/watchdog"
)

// hold is one field in a lock's Hash, from the first try for it to its release.
// Its serial number is never used again, so a late request cannot touch
// another hold. Re-entry shares it.
type hold struct {
	mutex  *Mutex
	owner  *owner
	serial uint64
	token  int64
	lease  watchdog.Lease
	first  Held // the outermost; the others follow it

	count   int32 // of Helds not yet unlocked
	over    bool  // lost, or being released
	watched bool
	lingers bool // its release leaves the rest of a MinHold
}

// Terms is part of [watchdog.Holder].
func (h *hold) Terms() *watchdog.Terms { return &h.mutex.terms }

// Renew is part of [watchdog.Holder].
func (h *hold) Renew(retry bool) {
	lane := conn.Priority
	if retry {
		lane = conn.Fresh
	}
	h.mutex.client.conn.Send(h.renewRequest(lane, h.mutex.terms.Length), h.renewed)
}

// renewed takes the outcome of a renewal.
func (h *hold) renewed(call *conn.Call) {
	if err := h.verify(call.Reply, call.Err); err != nil {
		h.lease.Fail(err)
		return
	}
	h.lease.Confirm(call.Sent, h.mutex.terms.Length)
}

// verify judges a reply that says whether the hold exists. It returns nil for a
// yes. A no loses the hold.
func (h *hold) verify(reply resp.Value, err error) error {
	switch {
	case reply.Kind == resp.Integer && reply.Int == 0, conn.Code(err) == "WRONGTYPE":
		h.lease.Lose()
		return watchdog.Deleted
	case err == nil && (reply.Kind != resp.Integer || reply.Int != 1):
		return errReply
	}
	return err
}

// Lost is part of [watchdog.Holder].
func (h *hold) Lost(cause error) {
	c := h.mutex.client
	var helds []*Held
	c.mu.Lock()
	h.retireLocked()
	for held := &h.first; held != nil; held = held.next {
		helds = append(helds, held)
	}
	c.mu.Unlock()
	err := h.mutex.lost(cause)
	for _, held := range helds {
		_ = held.end(err)
	}
}

// retireLocked stops counting h as held.
func (h *hold) retireLocked() {
	if c := h.mutex.client; !h.over {
		h.over = true
		h.unwatchLocked()
		c.holds--
		c.changed.Broadcast()
	}
}

func (h *hold) holds() []*hold    { return []*hold{h} }
func (h *hold) err() error        { return h.mutex.lost(h.lease.Err()) }
func (h *hold) expiry() time.Time { return h.lease.Expiry() }

func (h *hold) extend(ctx context.Context, d time.Duration) error {
	m := h.mutex
	if !m.terms.Fixed {
		return m.explain(errors.New("only a FixedLease can be extended; the watchdog renews this one"))
	}
	if err := checkLease(d); err != nil {
		return m.explain(err)
	}
	a, err := m.client.ask(ctx, func() *conn.Call { return h.renewRequest(conn.Confirmed, d) })
	if err = h.verify(a.Value, err); err == nil {
		h.lease.Confirm(a.sent, d)
	}
	return h.outcome(err)
}

// outcome is what a caller is told of a request about h. A loss comes first.
func (h *hold) outcome(err error) error {
	if lost := h.err(); lost != nil || errors.Is(err, watchdog.Deleted) {
		return lost // nil if another goroutine has released it since
	}
	return h.mutex.explain(err)
}

const (
	// maxWatched bounds the keys that Redis watches for one client,
	// since a watched hold costs about twice as much to renew. Other holds
	// learn of a deleted key at their next renewal.
	maxWatched = 4096
	// maxSharers bounds the watched holds of one key, as each change checks all.
	maxSharers = 64
	// recheckDelay lets many changes to one key share one check.
	recheckDelay = 50 * time.Millisecond
)

// Check is part of [watchdog.Holder]. Reading h's field also asks Redis to
// report the key's next change, which leads to the next check.
func (h *hold) Check() {
	c, name := h.mutex.client, h.mutex.terms.Name
	c.mu.Lock()
	if !h.watched && !h.over && len(c.watched) < maxWatched && len(c.watched[name]) < maxSharers {
		h.watched, c.watched[name] = true, append(c.watched[name], h)
	}
	watched := h.watched
	c.mu.Unlock()
	if watched {
		c.conn.Send(c.conn.NewCommand(conn.Tracked, name, "HEXISTS", name, h.field()), h.checked)
	}
}

func (h *hold) checked(call *conn.Call) {
	if conn.Transient(h.verify(call.Reply, call.Err)) {
		h.lease.CheckWithin(poll)
	}
}

func (h *hold) unwatchLocked() {
	if !h.watched {
		return
	}
	c, name := h.mutex.client, h.mutex.terms.Name
	h.watched = false
	if c.watched[name] = slices.DeleteFunc(c.watched[name], func(o *hold) bool { return o == h }); len(c.watched[name]) == 0 {
		delete(c.watched, name)
	}
}

// recheck hears that a key may have changed, or any key if it is empty.
func (c *Client) recheck(key string) {
	c.mu.Lock()
	holds := slices.Clone(c.watched[key])
	if key == "" {
		for _, some := range c.watched {
			holds = append(holds, some...)
		}
	}
	c.mu.Unlock()
	for _, h := range holds {
		h.lease.CheckWithin(recheckDelay)
	}
}
