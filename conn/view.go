package conn

import (
	"cmp"
	"fmt"
	"slices"
)

// Mode is the kind of a deployment.
type Mode string

// The modes. A lazy client's is empty until its server has answered.
const (
	Single   Mode = "single"
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

// Primary is a server that takes writes.
type Primary struct {
	Addr     string
	ID       string // the same by whatever address the server is reached
	Replicas int    // how many must confirm a write
	Evicts   bool   // it drops keys when its memory is full
}

// view is one snapshot of the deployment. It never changes, so a call takes
// its node and that node's replica count from the same moment.
type view struct {
	mode      Mode
	primaries []*primary
	slots     []*primary // in a cluster, each slot's owner
	voters    []string   // whom to ask for the next view
	err       error      // why there are no primaries yet
}

type primary struct {
	claim
	node *node
}

// Mode returns the kind of the deployment.
func (c *Client) Mode() Mode { return c.view.Load().mode }

// Primaries returns the primaries as last seen, by address.
func (c *Client) Primaries() []Primary {
	var all []Primary
	for _, p := range c.view.Load().primaries {
		all = append(all, p.describe())
	}
	slices.SortFunc(all, func(a, b Primary) int { return cmp.Compare(a.Addr, b.Addr) })
	return all
}

// Owner returns the primary that has key. If that is unknown, it returns the
// URL's first address.
func (c *Client) Owner(key string) Primary {
	p, err := c.view.Load().owner(key)
	if err != nil {
		return Primary{Addr: c.target.Addrs[0], ID: c.target.Addrs[0]}
	}
	return p.describe()
}

func (p *primary) describe() Primary {
	return Primary{Addr: p.addr, ID: cmp.Or(p.id, p.addr), Replicas: p.mustConfirm()}
}

func (p *primary) mustConfirm() int {
	switch c := p.node.client; {
	case c.config.Replicas != 0:
		return max(0, c.config.Replicas)
	case c.noWait.Load():
		return 0
	}
	return p.replicas
}

// pool returns the pool to p for calls, and marks those that must be confirmed.
func (p *primary) pool(calls []*Call) *pool {
	kind, replicas := calls[0].class, p.mustConfirm()
	for _, call := range calls {
		if call.replicas = 0; call.class != Plain && call.class != Tracked {
			call.replicas = replicas
		}
	}
	if kind == Confirmed && replicas == 0 {
		kind = Plain
	}
	return &p.node.pools[kind]
}

func (v *view) owner(key string) (*primary, error) {
	switch {
	case len(v.primaries) == 0:
		return nil, fmt.Errorf("%w: %w", ErrNoAnswer, v.err)
	case v.slots == nil:
		return v.primaries[0], nil
	}
	if p := v.slots[Slot(key)]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("%w: no node serves slot %d", ErrNoAnswer, Slot(key))
}

func (v *view) nodeOf(key string) *node {
	if p, err := v.owner(key); err == nil {
		return p.node
	}
	return nil
}

func (v *view) primaryAt(addr string) *primary {
	for _, p := range v.primaries {
		if p.addr == addr {
			return p
		}
	}
	return nil
}

// routesLike reports whether both views send every key to the same node.
func (v *view) routesLike(other *view) bool {
	same := func(a, b *primary) bool { return a == b || a != nil && b != nil && a.node == b.node }
	if v.slots == nil {
		return slices.EqualFunc(v.primaries, other.primaries, same)
	}
	return slices.EqualFunc(v.slots, other.slots, same)
}
