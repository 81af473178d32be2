package conn

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/holdfast/holdfast/resp"
)

// node is one server, with the connections to it.
type node struct {
	client   *Client
	addr     string
	sentinel bool

	ctx    context.Context // its end closes every connection
	retire context.CancelFunc

	lanes      [lanes]lane
	subscriber subscriber

	era  atomic.Int64 // connections from an earlier era are not used again
	well atomic.Bool  // it has served a key since it last failed
}

// node returns the node at addr, which it adds if need be.
func (c *Client) node(addr string, sentinel bool) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[addr]; n != nil {
		return n
	}
	n := &node{client: c, addr: addr, sentinel: sentinel}
	n.ctx, n.retire = context.WithCancel(c.ctx)
	for i := range n.lanes {
		n.lanes[i].node, n.lanes[i].kind = n, Lane(i)
	}
	n.subscriber.node = n
	c.nodes[addr] = n
	return n
}

func (n *node) command(ctx context.Context, args ...string) (resp.Value, error) {
	call := NewCommand(Work, "", args...)
	n.lanes[Work].push(call)
	if !call.Wait(ctx) {
		return resp.Value{}, context.Cause(ctx)
	}
	defer call.Free()
	return call.Reply, call.Err
}

// broke is told that w failed. What broke one connection has usually broken
// all, and the others may not know it, so none is trusted again.
func (n *node) broke(w *wire) {
	if n.ctx.Err() != nil || !n.era.CompareAndSwap(w.era, w.era+1) {
		return
	}
	c := n.client
	c.resurvey()
	// A server that stays away disrupts once, or retries could not back off.
	if !n.well.Swap(false) {
		return
	}
	n.subscriber.reconnect()
	c.config.Disrupted(func(key string) bool { return c.view.Load().nodeOf(key) == n })
}

// noAnswer explains why a call to n got no reply.
func (n *node) noAnswer(err error) error {
	if n.client.ctx.Err() != nil {
		return ErrClosed
	}
	return fmt.Errorf("%w at %s: %w", ErrNoAnswer, n.addr, err)
}
