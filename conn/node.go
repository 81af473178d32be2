package conn

import (
	"context"
	"sync/atomic"
	"time"
)

// endpoint is where a node is, and which login it takes.
type endpoint struct {
	addr     string
	sentinel bool
}

// node is one address, with the connections to it. Which server is behind it
// is for the view to say.
type node struct {
	endpoint
	client *Client

	ctx    context.Context // its end closes every connection
	retire context.CancelFunc

	pools      [classes]pool
	subscriber subscriber

	breaks      atomic.Int64              // connections from before the last are not used again
	silentSince atomic.Pointer[time.Time] // nil if its last exchange was answered
	healthy     atomic.Bool               // it has served a key since it last broke
	dialect     atomic.Int32              // a dialect
	probedAt    atomic.Pointer[time.Time] // of a refresh's probe that is still out
}

// nodeLocked returns the node at e, which it adds if need be.
func (c *Client) nodeLocked(e endpoint) *node {
	if n := c.nodes[e]; n != nil {
		return n
	}
	n := &node{endpoint: e, client: c}
	n.ctx, n.retire = context.WithCancel(c.ctx)
	for i := range n.pools {
		n.pools[i].node, n.pools[i].class = n, Class(i)
	}
	n.subscriber.node = n
	c.nodes[e] = n
	return n
}

// broke is told that cn failed. What broke one connection has usually broken
// all, and the others may not know it, so none is trusted again.
func (n *node) broke(cn *connection) {
	if n.ctx.Err() != nil || !n.breaks.CompareAndSwap(cn.breaks, cn.breaks+1) {
		return
	}
	c := n.client
	c.requestRefresh()
	// A server that stays away disrupts once, or retries could not back off.
	if !n.healthy.Swap(false) {
		return
	}
	c.mu.Lock()
	n.subscriber.reconnectLocked()
	c.mu.Unlock()
	c.config.Disrupted(func(key string) bool { return c.view.Load().nodeOf(key) == n })
}

// answered notes that n is reachable.
func (n *node) answered() {
	if n.silentSince.Load() != nil {
		n.silentSince.Store(nil)
	}
}

// failed notes that n is not, and returns the error for its callers.
func (n *node) failed(cause error) error {
	if n.client.ctx.Err() != nil {
		return ErrClosed
	}
	now := time.Now()
	n.silentSince.CompareAndSwap(nil, &now)
	return &outageError{n.endpoint, cause}
}

// spare takes an idle connection from any pool.
func (n *node) spare() *connection {
	for i := range n.pools {
		if cn := n.pools[i].take(); cn != nil {
			return cn
		}
	}
	return nil
}
