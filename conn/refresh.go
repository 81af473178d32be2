package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

const (
	// refreshPeriod is how often a client that is in use refreshes its view. An
	// idle one does so after idlePeriods, and before its next call.
	refreshPeriod = time.Second
	idlePeriods   = 30
	// retryPause is the least time between refreshes. It must leave a witness of
	// a restart well within topology.WitnessWait.
	retryPause = 100 * time.Millisecond
	// stragglerWait is how long members have to answer once half of them have,
	// and answerWait how long they have in any case.
	stragglerWait = 100 * time.Millisecond
	answerWait    = time.Second
)

// keepRefreshing keeps the view current. It tells ready once calls can be sent,
// or why they cannot.
func (c *Client) keepRefreshing(ready chan<- error) {
	backoff := retryPause
	for {
		began := time.Now()
		err := c.refresh(began)
		v := c.view.Load()
		unsettled := v.anyPrimary(func(p *topology.Primary, n *node) bool {
			return p.Unsettled(time.Now()) && n.silentSince.Load() == nil
		})
		if ready != nil && (err != nil || !unsettled) {
			ready <- err
			ready = nil
		}

		failing := len(v.Primaries) == 0 || v.anyPrimary(func(_ *topology.Primary, n *node) bool { return n.silentSince.Load() != nil })
		period, next := v.interval, began
		switch {
		case unsettled, failing && c.config.InUse():
			backoff = retryPause
		case failing: // to one dial a second, whatever the number of members
			backoff = min(2*backoff, time.Duration(len(v.endpoints()))*refreshPeriod)
			next = began.Add(backoff)
		default:
			backoff, next = retryPause, began.Add(idlePeriods*period)
		}
		if !sleep(c.ctx, time.Until(began.Add(max(retryPause, period/10)))) || !c.awaitRefresh(began, next, period) {
			return
		}
	}
}

// awaitRefresh waits until next, a request, or a period that ends with the
// client in use. It reports false if the client is closed.
func (c *Client) awaitRefresh(last, next time.Time, period time.Duration) bool {
	for {
		last = last.Add(period)
		select {
		case <-c.refreshes:
			return true
		case <-c.ctx.Done():
			return false
		case <-time.After(min(time.Until(last), time.Until(next))):
			if !last.Before(next) || c.config.InUse() {
				return true
			}
		}
	}
}

// requestRefresh asks for a new view soon.
func (c *Client) requestRefresh() { signal(c.refreshes) }

// answer is the outcome of one node's probe.
type answer struct {
	node *node
	err  error
}

// refresh probes the members, and then those that they name. Each probe updates
// the view by itself, even if it comes too late for this refresh.
func (c *Client) refresh(began time.Time) error {
	first := len(c.view.Load().Primaries) == 0
	asked := map[*node]bool{}
	var answers []answer
	for nodes := c.unasked(asked); len(nodes) > 0; nodes = c.unasked(asked) {
		answers = c.probeAll(nodes, answers, first)
		c.apply(topology.Answered{})
	}
	err := c.explain(answers)
	c.publish(func(v *view) {
		v.refreshed = began
		if err != nil {
			v.err = err
		}
	})
	c.tidy()
	return err
}

// unasked returns the nodes that the view needs and that are not yet in asked.
func (c *Client) unasked(asked map[*node]bool) (nodes []*node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for e := range c.view.Load().endpoints() {
		if n := c.nodeLocked(e); !asked[n] {
			asked[n], nodes = true, append(nodes, n)
		}
	}
	return nodes
}

// probeAll probes nodes at once, and adds to answers those that come in time.
func (c *Client) probeAll(nodes []*node, answers []answer, first bool) []answer {
	arrivals := make(chan answer, len(nodes))
	var pending []*node
	for _, n := range nodes {
		// A dark node gets one probe a period, however often others are retried.
		now := time.Now()
		if last := n.probedAt.Load(); last == nil || now.Sub(*last) >= refreshPeriod || first {
			n.probedAt.Store(&now)
			pending = append(pending, n)
			c.goroutines.Go(func() {
				err := n.refresh()
				n.probedAt.CompareAndSwap(&now, nil)
				arrivals <- answer{n, err}
			})
		}
	}
	deadline := time.Now().Add(min(answerWait, c.config.Timeout/3))
	for len(pending) > 0 {
		v := c.view.Load()
		members, primaries := v.heard(answers)
		// A first refresh has no view to fall back on, so it has more patience.
		awaitsPrimary := first && slices.ContainsFunc(pending, func(n *node) bool { return v.primaryOf(n) != nil })
		if 2*members >= len(v.Members()) && !awaitsPrimary && time.Until(deadline) > stragglerWait {
			deadline = time.Now().Add(stragglerWait)
		}
		late := time.After(time.Until(deadline))
		if v.Undecided() || awaitsPrimary && primaries == 0 {
			late = nil
		}
		select {
		case a := <-arrivals:
			answers, pending = append(answers, a), slices.DeleteFunc(pending, func(n *node) bool { return n == a.node })
		case <-late:
			return answers
		}
	}
	return answers
}

// heard counts the members and the primaries that have answered.
func (v *view) heard(answers []answer) (members, primaries int) {
	addrs := v.Members()
	for _, a := range answers {
		if a.err == nil && slices.Contains(addrs, a.node.addr) {
			members++
		}
		if a.err == nil && v.primaryOf(a.node) != nil {
			primaries++
		}
	}
	return members, primaries
}

// refresh probes n. An idle connection serves, unless the view needs a new one.
func (n *node) refresh() (err error) {
	v := n.client.view.Load()
	var cn *connection
	if !v.NeedsDial(n.addr, time.Now()) {
		cn, err = n.probeIdle(n.pools[Plain].take())
	}
	dialled := cn == nil && !isTimeout(err)
	if dialled {
		cn, err = n.connect()
	}
	if p := v.Lagging()[n.addr]; err == nil && p != nil {
		if err = n.leaveNotices(cn, v.LagNotice(p, &cn.server, time.Now())); err != nil {
			cn.close()
		}
	}
	if err != nil {
		return n.failed(err)
	}
	n.answered()
	n.pools[Plain].offer(cn, dialled)
	return nil
}

// explain returns why answers give no usable view, or nil if they do. A primary
// that is merely away is no reason, as another may be about to replace it.
func (c *Client) explain(answers []answer) error {
	v := c.view.Load()
	var silence, refusal error
	for _, a := range answers {
		switch {
		case a.err == nil, errors.Is(a.err, errReplica):
		case len(v.Primaries) > 0 && v.primaryOf(a.node) == nil:
		case isRefusal(a.err):
			refusal = cmp.Or(refusal, a.err)
		default:
			silence = cmp.Or(silence, a.err)
		}
	}
	switch {
	case refusal != nil || len(v.Primaries) > 0:
		return refusal
	case silence != nil && v.Mode == Sentinel:
		return fmt.Errorf("no sentinel answers (%d tried): %w", len(answers), silence)
	}
	return cmp.Or(silence, context.Cause(c.ctx), ErrNoAnswer)
}

// tidy drops the nodes that the view no longer needs, and tests idle connections.
func (c *Client) tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.view.Load()
	needed := v.endpoints()
	for e, n := range c.nodes {
		if !needed[e] {
			n.retire()
			delete(c.nodes, e)
			continue
		}
		for i := range n.pools {
			n.pools[i].keepAlive(v.primaryOf(n) != nil)
		}
	}
}
