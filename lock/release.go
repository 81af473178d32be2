package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
	"github.com/holdfast/holdfast/watchdog"
)

func (h *hold) unlock(held *Held, undo bool) error {
	m, c := h.mutex, h.mutex.client
	if h.owner != nil && !h.exit(held) {
		return h.storeCount(context.Background())
	}

	// Shutdown must not see the hold gone before its lease is stopped, or it
	// would close the client under this call.
	cause := h.lease.Stop()
	c.mu.Lock()
	h.lingers = m.minHold > 0 && !undo
	h.retireLocked()
	c.releases++
	c.mu.Unlock()
	if cause != nil {
		// Redis may still have it. The caller has its answer, so is not kept long.
		c.briefly(context.Background(), h.releaseLater)
		return m.lost(cause)
	}
	err := h.release(func(failures int) bool { return c.mayRetry(failures) && time.Until(h.lease.Expiry()) > 0 })
	h.lease.Finish(err)
	if conn.Transient(err) {
		go h.releaseLater()
		return m.explain(fmt.Errorf("release not confirmed, but renewal has stopped: %w", err))
	}
	c.endRelease()
	if errors.Is(err, watchdog.Deleted) {
		return m.lost(err)
	}
	return m.explain(err)
}

// release removes h's field. If it can, it sends the next local waiter's
// acquire along.
func (h *hold) release(again func(failures int) bool) error {
	c, ctx := h.mutex.client, context.Background()
	q, next, acquire := c.passOn(h)
	a, err := c.insist(ctx, again, func() *conn.Call {
		call := h.releaseRequest(acquire != nil)
		if acquire == nil {
			c.conn.Start(ctx, call)
			return call
		}
		c.conn.Start(ctx, call)
		c.conn.Send(acquire, nil)
		next.nudge()
		acquire = nil
		return call
	})
	if q != nil && next == nil {
		q.released(int(a.Int) - 1)
	}
	switch {
	case err != nil && conn.Code(err) != "WRONGTYPE":
		return err
	case a.Kind == resp.Array:
		h.settle(a.Elems)
	case a.Int == 0 && !a.repeated:
		return watchdog.Deleted
	}
	return nil
}

// releaseLater removes h's field, for as long as Redis could have it. It ends
// one of the client's releases.
func (h *hold) releaseLater() {
	until := time.Now().Add(max(h.mutex.terms.Length, h.mutex.minHold))
	_ = h.release(func(int) bool { return time.Until(until) > 0 })
	h.mutex.client.endRelease()
}

// settle follows a reader's release that asks for the other readers' timeout
// keys: see lua/read.lua. If it fails, a writer merely waits longer.
func (h *hold) settle(keys []resp.Value) {
	m, ctx := h.mutex, context.Background()
	for tries := 0; len(keys) > 0 && tries < 3; tries++ {
		call := h.begin(conn.Plain)
		for _, key := range keys {
			call.Key(key.Str)
		}
		m.client.conn.Start(ctx, h.finish(call, "settle", 0, h.channel()))
		call.Wait(ctx)
		keys = call.Reply.Elems
		call.Free()
	}
}

func (c *Client) endRelease() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releases--
	c.changed.Broadcast()
}

// briefly runs a clean-up in the background, and waits a moment for it, so that
// normally it is done by the time the caller looks.
func (c *Client) briefly(ctx context.Context, cleanUp func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		cleanUp()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(c.grace() / 3):
	}
}
