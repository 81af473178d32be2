package lock

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
)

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
		c.conn.Send(conn.NewCommand(conn.Watch, name, "HEXISTS", name, h.field()), h.checked)
	}
}

func (h *hold) checked(call *conn.Call) {
	if err := h.verify(call.Reply, call.Err); err != nil && conn.Transient(err) {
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
