package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
)

const (
	// refreshPeriod is how often a client that is in use refreshes its view and beats,
	// and lonePeriod is the same on a lone server. An idle client does so after
	// idlePeriod, and before its next call. Slower beats would miss handovers.
	refreshPeriod = 2 * time.Second
	lonePeriod    = 5 * time.Second
	idlePeriod    = 30 * time.Second
	// retryPause is the least time between refreshes. It must let a client that sees
	// a restart beat twice within the wait of a first use.
	retryPause = 100 * time.Millisecond
	// retryPeriod is how often something that keeps failing is tried.
	retryPeriod = time.Second
	// stragglerWait is how long members have to answer once a majority has,
	// and answerWait how long they have in any case.
	stragglerWait = 100 * time.Millisecond
	answerWait    = time.Second
)

// keepRefreshing keeps the view and the permits current. It tells ready once calls
// can be sent, or why they cannot.
func (c *Client) keepRefreshing(ready chan<- error) {
	backoff := retryPause
	for {
		began := time.Now()
		err := c.refresh(began)
		v := c.view.Load()
		if ready != nil && (err != nil || !v.anyPrimary(c.isWatched)) {
			ready <- err
			ready = nil
		}

		silent := len(v.Primaries) == 0 || v.anyPrimary(func(n *node, _ *standing) bool { return n.silentSince.Load() != nil })
		next := began
		switch {
		case silent && c.config.InUse():
			backoff = retryPause
		case silent, v.anyPrimary(func(_ *node, s *standing) bool { return s.err != nil }) && c.config.InUse():
			// It slows to one dial a second, whatever the number of members.
			backoff = min(2*backoff, time.Duration(len(v.endpoints()))*retryPeriod)
			next = began.Add(backoff)
		default:
			backoff, next = retryPause, began.Add(idlePeriod)
		}
		if !sleep(c.ctx, time.Until(began.Add(retryPause))) || !c.awaitRefresh(began, next, v.period()) {
			return
		}
	}
}

// isWatched reports whether a young server has yet to be watched for long enough
// to grant the usual lease.
func (c *Client) isWatched(_ *node, s *standing) bool {
	return s.err == nil && s.permit.State == term.Watched && !c.rules.Allows(s.permit, usualLease)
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

// refresh probes the members, and then those that they name, and beats on each
// primary. Each probe and beat takes effect even if it ends too late for this refresh.
func (c *Client) refresh(began time.Time) error {
	first := len(c.view.Load().Primaries) == 0
	asked := map[*node]bool{}
	var answers []answer
	for nodes := c.unasked(asked); len(nodes) > 0; nodes = c.unasked(asked) {
		answers = append(answers, c.probeAll(nodes, began, first)...)
		c.apply(topology.Answered{})
	}
	err := c.explain(append(answers, c.beatAll(began, first)...))
	c.publish(func(v *view) {
		v.refreshed = began
		if err != nil {
			v.err = err
		}
	})
	c.tidy()
	return err
}

// unasked returns the members that are not yet in asked. A plain URL has none,
// once it is known to be one.
func (c *Client) unasked(asked map[*node]bool) (nodes []*node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.view.Load()
	for _, addr := range v.Members() {
		if n := c.nodeLocked(endpoint{addr, v.Mode == Sentinel}); !asked[n] && v.Mode != Single {
			asked[n], nodes = true, append(nodes, n)
		}
	}
	return nodes
}

// probeAll probes members at once, and returns the answers that come in time.
func (c *Client) probeAll(nodes []*node, began time.Time, first bool) (answers []answer) {
	arrivals := make(chan answer, len(nodes))
	pending := 0
	for _, n := range nodes {
		// A dark node gets one probe a second, however often others are retried.
		now := time.Now()
		if last := n.probedAt.Load(); last == nil || now.Sub(*last) >= retryPeriod || first {
			n.probedAt.Store(&now)
			pending++
			c.goroutines.Go(func() {
				err := n.refresh()
				n.probedAt.CompareAndSwap(&now, nil)
				arrivals <- answer{n, err}
			})
		}
	}
	deadline := time.Now().Add(min(answerWait, c.config.Timeout/3))
	for ; pending > 0; pending-- {
		v := c.view.Load()
		if v.HeardMajority(began) && time.Until(deadline) > stragglerWait {
			deadline = time.Now().Add(stragglerWait)
		}
		late := time.After(time.Until(deadline))
		if v.Undecided() {
			late = nil
		}
		select {
		case a := <-arrivals:
			answers = append(answers, a)
		case <-late:
			return answers
		}
	}
	return answers
}

// beatAll starts a beat on each primary that has none under way, and returns the
// outcomes that come in time. A first refresh waits for one at least.
func (c *Client) beatAll(began time.Time, first bool) (answers []answer) {
	v := c.view.Load()
	arrivals := make(chan answer, len(v.nodes))
	pending := 0
	for i, n := range v.nodes {
		if g := v.guards[i]; !g.beating.Swap(true) {
			// A primary that is away must not hold up the next beats of the others.
			awaited := first || len(v.nodes) == 1 || n.silentSince.Load() == nil
			if awaited {
				pending++
			}
			c.goroutines.Go(func() {
				err := g.beat(n, began)
				if g.beating.Store(false); awaited {
					arrivals <- answer{n, err}
				}
			})
		}
	}
	late := time.After(min(answerWait, c.config.Timeout/3))
	for ; pending > 0; pending-- {
		if first && len(answers) == 0 {
			answers = append(answers, <-arrivals)
			continue
		}
		select {
		case a := <-arrivals:
			answers = append(answers, a)
		case <-late:
			return answers
		}
	}
	return answers
}

// refresh probes a member. An idle connection serves, unless too few members answer:
// one name in the URL may stand for several, and each dial may reach another.
func (n *node) refresh() (err error) {
	v := n.client.view.Load()
	mustBeNew := slices.Contains(v.Seeds, n.addr) && len(v.Primaries) > 0 && !v.HeardMajority(v.refreshed)
	var cn *connection
	if !mustBeNew {
		cn = n.pools[Plain].take()
	}
	if cn != nil {
		if err = n.probe(cn); err != nil {
			cn.close()
			n.broke(cn)
			cn = nil
		}
	}
	if cn == nil && !isTimeout(err) {
		cn, err = n.dial()
	}
	if err != nil {
		return n.failed(err)
	}
	n.answered()
	n.pools[Plain].offer(cn, mustBeNew)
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
