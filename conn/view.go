package conn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

// view is one snapshot of the deployment, with a node for each primary. It
// never changes, so a batch takes all that it knows from the same moment.
type view struct {
	*topology.View
	nodes     []*node       // in the order of Primaries
	guards    []*guard      // the same
	refreshed time.Time     // when the last finished refresh began
	err       error         // why there are no primaries yet
	replaced  chan struct{} // closed once there is a newer view
}

// apply takes a report into the view, and moves what depended on the old one.
func (c *Client) apply(report topology.Report) {
	old, v := c.publish(func(v *view) {
		old := *v
		v.View, v.nodes = topology.Next(v.View, report), nil
		for _, p := range v.Primaries {
			v.nodes = append(v.nodes, c.nodeLocked(endpoint{addr: p.Addr}))
		}
		if !v.RoutesLike(old.View) {
			v.guards = c.passGuards(&old, v)
		}
	})
	if v.Moves != old.Moves {
		c.config.Warn("the URL now leads to another deployment, which this client will use", errors.New("its own members no longer answer"))
	}
	if len(old.Primaries) > 0 && !v.RoutesLike(old.View) {
		c.config.Disrupted(func(key string) bool { return v.runIDOf(key) != old.runIDOf(key) || v.nodeOf(key) != old.nodeOf(key) })
		c.config.Changed("")
		if v.Mode != Single { // where the news may have come too late for a refresh's beats
			c.requestRefresh()
		}
	}
}

// passGuards returns a guard for each primary of v: that of the primary in old
// which it is or has replaced, or else a new one.
func (c *Client) passGuards(old, v *view) (guards []*guard) {
	for i := range v.Primaries {
		predecessor, donors := v.Lineage(old.View, i)
		g := c.newGuard()
		if predecessor >= 0 && slices.Contains(guards, old.guards[predecessor]) {
			donors = append(donors, predecessor) // its slots have gone to two primaries
		} else if predecessor >= 0 {
			g = old.guards[predecessor]
		}
		for _, donor := range donors {
			g.gainSlots(old.guards[donor])
		}
		guards = append(guards, g)
	}
	return guards
}

// publish makes a changed copy of the view the current one.
func (c *Client) publish(change func(*view)) (old, v *view) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old = c.view.Load()
	next := *old
	next.replaced = make(chan struct{})
	change(&next)
	c.view.Store(&next)
	close(old.replaced)
	if !next.RoutesLike(old.View) {
		c.resubscribeLocked(&next)
	}
	return old, &next
}

// period returns how often a client that is in use refreshes its view and its permits.
func (v *view) period() time.Duration {
	if v.Mode == Single && v.guards[0].standing.Load().permit.Lone {
		return lonePeriod
	}
	return refreshPeriod
}

// isStale reports whether v is too old to send calls by. While the client is in
// use it never is, unless a server is away.
func (v *view) isStale(now time.Time) bool { return now.Sub(v.refreshed) > lonePeriod*3/2 }

// endpoints returns all that the client needs a node for.
func (v *view) endpoints() map[endpoint]bool {
	all := map[endpoint]bool{}
	for _, addr := range v.Members() {
		all[endpoint{addr, v.Mode == Sentinel}] = true
	}
	for _, n := range v.nodes {
		all[n.endpoint] = true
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

func (v *view) guardOf(key string) *guard {
	if i := v.Owner(key); i >= 0 {
		return v.guards[i]
	}
	return nil
}

func (v *view) runIDOf(key string) string {
	if i := v.Owner(key); i >= 0 {
		return v.Primaries[i].RunID
	}
	return ""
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
func (v *view) anyPrimary(test func(*node, *standing) bool) bool {
	for i, n := range v.nodes {
		if v.Serves(&v.Primaries[i]) && test(n, v.guards[i].standing.Load()) {
			return true
		}
	}
	return false
}

// pool returns the pool for a class of calls to the ith primary.
func (v *view) pool(i int, class Class) *pool {
	if class == Confirmed && !v.guards[i].waitsForReplicas() {
		class = Plain
	}
	return &v.nodes[i].pools[class]
}
