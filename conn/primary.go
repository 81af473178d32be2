package conn

import (
	"cmp"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
)

// Mode is the kind of a deployment.
type Mode = topology.Mode

// The modes. A lazy client's may be empty until its server has answered.
const (
	Single   = topology.Single
	Sentinel = topology.Sentinel
	Cluster  = topology.Cluster
)

// Primary is a server that takes writes, and the guarantees that hold on it.
type Primary struct {
	Addr     string
	ID       string // the same by whatever address the server is reached
	Replicas int    // how many must confirm a write
	Evicts   bool   // it drops keys when its memory is full, or will not say
	Policy   string // by which it does so, if known

	Identified bool // it says who it is, so clients that are connected notice a restart or failover
	Marked     bool // it can keep the key by which they tell those that dial later
}

// Slot returns the slot that key has in a cluster.
func Slot(key string) int { return topology.Slot(key) }

// Mode returns the kind of the deployment.
func (c *Client) Mode() Mode { return c.view.Load().Mode }

// Primaries returns the primaries as last seen, by address.
func (c *Client) Primaries() (all []Primary) {
	v := c.view.Load()
	for i := range v.Primaries {
		if p := &v.Primaries[i]; v.Serves(p) || !p.Dialled.IsZero() {
			all = append(all, c.describe(v, i))
		}
	}
	return all
}

// Owner returns the primary that has key. If that is unknown, it returns the
// URL's first address.
func (c *Client) Owner(key string) Primary {
	v := c.view.Load()
	if i := v.Owner(key); i >= 0 {
		return c.describe(v, i)
	}
	return Primary{Addr: c.target.Addrs[0], ID: c.target.Addrs[0], Evicts: true}
}

// Evicts is [Primary.Evicts] of key's owner, at less cost.
func (c *Client) Evicts(key string) bool {
	g := c.view.Load().guardOf(key)
	return g == nil || g.standing.Load().evicts
}

// KnownToEvict is like [Client.Evicts], but false until key's owner has been asked.
// It is for calls that otherwise set [Call.NoEviction], which makes a wrong guess safe.
func (c *Client) KnownToEvict(key string) bool {
	g := c.view.Load().guardOf(key)
	if g == nil {
		return false
	}
	s := g.standing.Load()
	return s.evicts && s.permit.State != term.None
}

func (c *Client) describe(v *view, i int) Primary {
	p, s := &v.Primaries[i], v.guards[i].standing.Load()
	return Primary{
		Addr: p.Addr, ID: cmp.Or(p.RunID, p.ID, p.Addr), Replicas: v.guards[i].replicas.required(c),
		Evicts: s.evicts, Policy: s.policy, Identified: p.RunID != "", Marked: s.hasMarker,
	}
}

// Unreachable returns for how long key's primary has not answered. It is 0 if
// it answered last time. The client keeps trying by itself.
func (c *Client) Unreachable(key string) time.Duration {
	if n := c.view.Load().nodeOf(key); n != nil {
		if since := n.silentSince.Load(); since != nil {
			return max(1, time.Since(*since))
		}
	}
	return 0
}
