package lock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
	"github.com/holdfast/holdfast/watchdog"
)

func (h *hold) unlock(held *Held, undo bool) error {
	m, c := h.mutex, h.mutex.client
	c.mu.Lock()
	last := h.exitLocked(held)
	if last {
		h.retireLocked()
		c.releases++
	}
	c.mu.Unlock()
	if !last {
		return h.storeCount(context.Background())
	}

	var lingerUntil time.Time
	if m.minHold > 0 && !undo {
		lingerUntil = time.Now().Add(m.minHold - h.lease.Age())
	}
	switch cause := h.lease.Stop(); {
	case cause == ErrClosed: //nolint:errorlint // a loss may wrap it too
		c.endRelease()
		return m.lost(cause)
	case cause != nil:
		// Redis may still have it. The caller has its answer, so is not kept long.
		c.briefly(context.Background(), func() { h.releaseLater(lingerUntil) })
		return m.lost(cause)
	}

	err := h.release(lingerUntil)
	h.lease.Finish(err)
	if err != nil && conn.Transient(err) {
		go h.releaseLater(lingerUntil)
		return m.explain(fmt.Errorf("release not confirmed, but renewal has stopped: %w", err))
	}
	c.endRelease()
	if errors.Is(err, watchdog.Deleted) {
		return m.lost(err)
	}
	return m.explain(err)
}

// release removes h's field while the caller waits. If it can, it sends the
// next local waiter's acquire along.
func (h *hold) release(lingerUntil time.Time) error {
	c, ctx := h.mutex.client, context.Background()
	q, next, acquire := c.passOn(h)
	a, err := c.insist(ctx, c.retries, h.lease.Expiry(), func() *conn.Call {
		call := h.releaseRequest(remainder(lingerUntil), acquire != nil)
		if acquire == nil {
			c.conn.Start(ctx, call)
			return call
		}
		c.conn.Start(ctx, call, acquire)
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

// releaseLater removes h's field, if Redis has it, for as long as it could. It
// ends one of the client's releases.
func (h *hold) releaseLater(lingerUntil time.Time) {
	m, c, ctx := h.mutex, h.mutex.client, context.Background()
	defer c.endRelease()
	a, _ := c.insist(ctx, math.MaxInt, time.Now().Add(max(m.terms.Length, m.minHold)), func() *conn.Call {
		call := h.releaseRequest(remainder(lingerUntil), false)
		c.conn.Start(ctx, call)
		return call
	})
	h.settle(a.Elems)
}

// settle follows a reader's release that asks for the other readers' timeout
// keys: see lua/read.lua. If it fails, a writer merely waits longer.
func (h *hold) settle(keys []resp.Value) {
	m, ctx := h.mutex, context.Background()
	for tries := 0; len(keys) > 0 && tries < 3; tries++ {
		call := h.begin(conn.Work)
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

// remainder is the time left until t, which may be the zero time.
func remainder(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(0, time.Until(t))
}
