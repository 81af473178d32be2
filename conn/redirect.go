package conn

import (
	"strings"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

// maxHops bounds the redirects for one call: MOVED, then ASK.
const maxHops = 2

// redirect returns the pool that a MOVED or ASK error points calls to, or nil.
// It follows only to a known primary, since a write there needs its replica
// count; a new one is known after the next refresh.
func (c *Client) redirect(from *node, calls []*Call, err error) *pool {
	words := strings.Fields(err.Error()) // code, slot, host:port
	v := c.view.Load()
	target := v.indexAt(topology.Resolve(from.addr, words[len(words)-1]))
	if words[0] == "MOVED" || target < 0 {
		c.requestRefresh()
	}
	if target < 0 || v.nodes[target] == from || calls[0].hops >= maxHops {
		return nil
	}
	for _, call := range calls {
		call.hops++
		call.asking = words[0] == "ASK"
	}
	return v.pool(target, calls[0].class)
}
