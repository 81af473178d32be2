package conn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

// view is one snapshot of the deployment, with a node for each primary. It
// never changes, so a batch takes all that it knows from the same moment.
type view struct {
	*topology.View
	nodes     []*node       // in the order of Primaries
	refreshed time.Time     // when the last finished refresh began
	interval  time.Duration // between refreshes, while the client is in use
	err       error         // why there are no primaries yet
	replaced  chan struct{} // closed once there is a newer view
}

// apply takes reports into the view, and moves what depended on the old one.
func (c *Client) apply(reports ...topology.Report) *view {
	old, v := c.publish(func(v *view) {
		v.View = topology.Next(v.View, time.Now(), reports...)
		v.nodes = nil
		for _, p := range v.Primaries {
			v.nodes = append(v.nodes, c.nodeLocked(endpoint{addr: p.Addr}))
		}
	})
	for i := range v.Primaries {
		c.warnOf(old, v, &v.Primaries[i])
	}
	if len(old.Primaries) > 0 && !v.RoutesLike(old.View) {
		c.config.Disrupted(func(key string) bool {
			return v.generationOf(key) != old.generationOf(key) || v.nodeOf(key) != old.nodeOf(key)
		})
		c.config.Changed("")
		if v.Mode == Single { // where the new server may be one of a fleet
			c.requestRefresh()
		}
	}
	return v
}

// publish makes a changed copy of the view the current one.
func (c *Client) publish(change func(*view)) (old, v *view) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old = c.view.Load()
	next := *old
	next.replaced = make(chan struct{})
	change(&next)
	next.interval = refreshInterval(next.View)
	c.view.Store(&next)
	close(old.replaced)
	if !next.RoutesLike(old.View) {
		c.resubscribeLocked(&next)
	}
	return old, &next
}

// refreshInterval lets each node of a large cluster be asked less often, unless
// a primary needs their word.
func refreshInterval(v *topology.View) time.Duration {
	if v.Mode != Cluster || slices.ContainsFunc(v.Primaries, func(p topology.Primary) bool { return p.NeedsVouch }) {
		return refreshPeriod
	}
	return max(refreshPeriod, time.Duration(len(v.Primaries))*refreshPeriod/3)
}

// warnOf tells the user what is new and unsafe about p.
func (c *Client) warnOf(old, v *view, p *topology.Primary) {
	if strings.HasPrefix(p.Server.Policy, "allkeys") {
		c.warnOnce("the server can evict locks when its memory is full; set maxmemory-policy to noeviction",
			fmt.Errorf("maxmemory-policy is %s", p.Server.Policy))
	}
	told := slices.ContainsFunc(old.Primaries, func(q topology.Primary) bool { return q.Loss.At.Sub(p.Loss.At).Abs() < time.Millisecond })
	if !p.Loss.At.IsZero() && !told {
		c.config.Warn("quarantine: no lock is granted at "+p.Addr+" for the length of its lease, and at most as long as given here, so that earlier holders have stopped",
			&QuarantineError{Reason: p.Loss.Reason, Until: p.Loss.At.Add(v.Quarantine)})
	}
}

// isStale reports whether what was learnt at t is too old to send calls by.
// While the client is in use, nothing is, unless a server is away.
func (v *view) isStale(t, now time.Time) bool { return now.Sub(t) > v.interval*5/2 }

// endpoints returns all that a refresh asks.
func (v *view) endpoints() map[endpoint]bool {
	all := map[endpoint]bool{}
	for _, addr := range v.Members() {
		all[endpoint{addr, v.Mode == Sentinel}] = true
	}
	for _, n := range v.nodes {
		all[n.endpoint] = true
	}
	for addr := range v.Lagging() {
		all[endpoint{addr: addr}] = true
	}
	return all
}

// owner returns the index of key's primary.
func (v *view) owner(key string) (int, error) {
	switch i := v.Owner(key); {
	case i >= 0:
		return i, nil
	case len(v.Primaries) > 0:
		return 0, fmt.Errorf("%w: no node serves slot %d", ErrNoAnswer, Slot(key))
	}
	return 0, cmp.Or(v.err, ErrNoAnswer)
}

func (v *view) nodeOf(key string) *node {
	if i := v.Owner(key); i >= 0 {
		return v.nodes[i]
	}
	return nil
}

func (v *view) generationOf(key string) int {
	if i := v.Owner(key); i >= 0 {
		return v.Primaries[i].Generation
	}
	return 0
}

// primaryOf returns the primary at n, or nil.
func (v *view) primaryOf(n *node) *topology.Primary {
	if i := slices.Index(v.nodes, n); i >= 0 {
		return &v.Primaries[i]
	}
	return nil
}

// indexAt returns the index of the primary at addr, or -1.
func (v *view) indexAt(addr string) int {
	return slices.IndexFunc(v.nodes, func(n *node) bool { return n.addr == addr })
}

// anyPrimary reports whether test holds for a primary that has keys.
func (v *view) anyPrimary(test func(*topology.Primary, *node) bool) bool {
	for i, n := range v.nodes {
		if p := &v.Primaries[i]; v.Serves(p) && test(p, n) {
			return true
		}
	}
	return false
}

// pool returns the pool for a class of calls to the ith primary.
func (v *view) pool(i int, class Class) *pool {
	if class == Confirmed && v.Primaries[i].Confirm == 0 {
		class = Plain
	}
	return &v.nodes[i].pools[class]
}
