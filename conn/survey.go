package conn

import (
	"cmp"
	"slices"
	"time"
)

// A replica stops counting once it has been cut off, or merely silent, for so
// long. A failover cuts connections too, but more briefly.
const (
	cutOffLimit  = 2 * time.Second
	silenceLimit = 10 * time.Second
)

// claim is what one voter says of one primary.
type claim struct {
	addr, id string
	epoch    int64    // of two claims, the higher is the newer
	slots    [][2]int // in a cluster: first and last, for each range
	replicas int      // those that can confirm a write
	listed   int      // those that the voter knows of, dead or alive
}

// report is one voter's answer. A voter is a sentinel, a node of a cluster, or
// a single server.
type report struct {
	claims     []claim
	peers      []string // voters that the URL may not name
	weight     int      // 1 if the voter has a say in failovers
	electorate int      // how many have a say
	addr       string   // the voter's
	detached   int      // its own replicas that are alive, but not replicating
	err        error
}

// follow keeps the view current. It sends the first survey's outcome to first.
func (c *Client) follow(first chan<- error) {
	for {
		err := c.survey()
		v := c.view.Load()
		if len(v.primaries) == 0 {
			c.view.Store(&view{err: err})
		}
		if first != nil {
			first <- err
			first = nil
		}
		// In a large cluster, each node is asked less often.
		period := max(time.Second, time.Duration(len(v.voters))*time.Second/6)
		pause := period / 10
		if v.mode == Single {
			period = 5 * time.Second
		}
		if !sleep(c.ctx, pause) {
			return
		}
		select {
		case <-c.refresh:
		case <-time.After(period - pause):
		case <-c.ctx.Done():
			return
		}
	}
}

// resurvey asks for a new view soon.
func (c *Client) resurvey() { signal(c.refresh) }

// survey asks the voters, and installs the view that their answers give.
func (c *Client) survey() (err error) {
	old := c.view.Load()
	mode, voters := old.mode, old.voters
	if old.mode == "" {
		voters = c.target.Addrs
		if mode, err = c.detect(); err != nil {
			return err
		}
	}
	v, err := c.poll(mode, voters, old)
	if err == nil && old.mode == "" && mode == Cluster {
		v, err = c.poll(mode, v.voters, old) // the seeds alone are no quorum
	}
	if err != nil {
		return err
	}
	if c.install(old, v); old.mode != "" {
		return nil
	}
	return c.inspect(v.primaries[0].node)
}

func (c *Client) poll(mode Mode, voters []string, old *view) (*view, error) {
	ask := map[Mode]func(*node) report{Single: c.askServer, Sentinel: c.askSentinel, Cluster: c.askCluster}[mode]
	reports, quorum, err := c.gather(voters, mode == Sentinel, ask)
	if err != nil {
		return nil, err
	}
	v := &view{mode: mode, voters: slices.Clone(c.target.Addrs)}
	var claims []claim
	for _, r := range reports {
		claims = append(claims, r.claims...)
		v.voters = append(v.voters, r.peers...)
	}
	slices.Sort(v.voters)
	v.voters = slices.Compact(v.voters)
	for i := range claims {
		if !quorum && old.primaryAt(claims[i].addr) == nil {
			claims[i].replicas = claims[i].listed
		}
		for _, r := range reports {
			if r.addr == claims[i].addr {
				claims[i].replicas = max(0, claims[i].replicas-r.detached)
			}
		}
	}
	if !quorum {
		// These voters may be on the losing side of a split, and the replica
		// that they miss may be the next primary. What was known still counts.
		for _, p := range old.primaries {
			claims = append(claims, p.claim)
		}
	}
	c.elect(v, claims)
	return v, nil
}

// gather asks all voters at once. It waits for a quorum, then briefly for the
// rest. Half is a quorum, since the other half can elect nobody.
func (c *Client) gather(voters []string, sentinels bool, ask func(*node) report) (reports []report, quorum bool, err error) {
	answers := make(chan report, len(voters))
	for _, addr := range voters {
		n := c.node(addr, sentinels)
		c.spawn("topology", func() {
			r := ask(n)
			r.addr = addr
			answers <- r
		})
	}
	var enough <-chan time.Time
	weight := 0
	for range voters {
		select {
		case <-enough:
			return reports, quorum, nil
		case r := <-answers:
			if r.err != nil {
				if err == nil || Code(r.err) != "" { // a refusal says more than a silence
					err = r.err
				}
				continue
			}
			reports = append(reports, r)
			if weight += r.weight; !quorum && 2*weight >= r.electorate {
				quorum, enough = true, time.After(100*time.Millisecond)
			} else if enough == nil {
				enough = time.After(c.config.Timeout / 3)
			}
		}
	}
	if len(reports) == 0 {
		return nil, false, err
	}
	return reports, quorum, nil
}

// elect fills v from claims: the newest claim to a key wins, and a primary has
// the most replicas that any voter gives it.
func (c *Client) elect(v *view, claims []claim) {
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.epoch, a.epoch) })
	if v.mode == Cluster {
		v.slots = make([]*primary, slotCount)
	}
	for _, claim := range claims {
		p := v.primaryAt(claim.addr)
		if p == nil {
			if v.mode != Cluster && len(v.primaries) > 0 {
				continue
			}
			p = &primary{claim: claim, node: c.node(claim.addr, false)}
			v.primaries = append(v.primaries, p)
		}
		p.replicas = max(p.replicas, claim.replicas)
		for _, r := range claim.slots {
			for slot := r[0]; slot <= r[1]; slot++ {
				v.slots[slot] = cmp.Or(v.slots[slot], p)
			}
		}
	}
}

// install makes v the view, and moves what depends on the old one.
func (c *Client) install(old, v *view) {
	c.view.Store(v)
	c.mu.Lock()
	moved := !v.routesLike(old)
	if moved {
		for channel, t := range c.topics {
			t.moveLocked(channel, v.nodeOf(channel))
		}
	}
	for addr, n := range c.nodes {
		if v.primaryAt(addr) == nil && !slices.Contains(v.voters, addr) {
			n.retire()
			delete(c.nodes, addr)
		}
		for i := range n.pools {
			n.pools[i].keepAlive()
		}
	}
	c.mu.Unlock()
	if moved {
		c.config.Disrupted(func(key string) bool { return v.nodeOf(key) != old.nodeOf(key) })
		c.config.Changed("")
	}
}
