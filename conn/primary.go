package conn

import (
	"cmp"
	"time"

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

// Confirmation says whether replicas confirm a primary's writes.
type Confirmation = topology.Confirmation

// The states of confirmation.
const (
	Required = topology.Required // by as many as [Primary.Replicas], which may be none
	Denied   = topology.Denied   // the server refused the last WAIT; known only after a write
	Off      = topology.Off      // by [Config.Replicas]
)

// Primary is a server that takes writes, and the guarantees that hold on it.
type Primary struct {
	Addr     string
	ID       string // the same by whatever address the server is reached
	Replicas int    // how many must confirm a write
	Evicts   bool   // it drops keys when its memory is full, or will not say
	Policy   string // by which it does so, if known

	Confirmation Confirmation
	Weak         bool // a replica that can be promoted need not confirm, so a failover brings a quarantine
	Counted      bool // it says how many replicas it has
	Identified   bool // it says who it is, so clients that are connected notice a restart
	Notices      bool // they can tell those that dial later, and need no identity to notice a restart
}

// Slot returns the slot that key has in a cluster.
func Slot(key string) int { return topology.Slot(key) }

// Mode returns the kind of the deployment.
func (c *Client) Mode() Mode { return c.view.Load().Mode }

// Primaries returns the primaries as last seen, by address.
func (c *Client) Primaries() (all []Primary) {
	v := c.view.Load()
	for i := range v.Primaries {
		if p := &v.Primaries[i]; v.Serves(p) || !p.Seen.IsZero() {
			all = append(all, v.describe(p))
		}
	}
	return all
}

// Owner returns the primary that has key. If that is unknown, it returns the
// URL's first address.
func (c *Client) Owner(key string) Primary {
	v := c.view.Load()
	if i := v.Owner(key); i >= 0 {
		return v.describe(&v.Primaries[i])
	}
	return Primary{Addr: c.target.Addrs[0], ID: c.target.Addrs[0]}
}

// Evicts is [Primary.Evicts] of key's owner, at less cost.
func (c *Client) Evicts(key string) bool {
	v := c.view.Load()
	i := v.Owner(key)
	return i >= 0 && v.Primaries[i].Server.Evicts
}

func (v *view) describe(p *topology.Primary) Primary {
	d := Primary{
		Addr: p.Addr, ID: cmp.Or(p.ID, p.Addr), Replicas: p.Confirm,
		Evicts: p.Server.Evicts, Policy: p.Server.Policy,
		Confirmation: p.Confirmation, Weak: p.Weak, Counted: p.Server.Counted, Identified: p.Identified(),
	}
	if d.Notices = p.TakesNotices() && !p.NoticesDenied && v.Quarantine > 0; d.Identified {
		d.ID = cmp.Or(p.Server.ID, p.Server.ReplID)
	}
	if p.Confirmation == Denied && v.Replicas == 0 {
		d.Replicas = 0
	}
	return d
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
