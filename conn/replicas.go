package conn

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/resp"
)

const (
	// giveUpAfter is for how long writes fail before they need fewer replicas.
	giveUpAfter = 5 * time.Second
	// tryMoreAfter is how often a write waits for a replica that it does not need.
	tryMoreAfter = 10 * time.Second
)

// replicaCount decides how many replicas must confirm a primary's writes. That lets
// holds survive a failover. Exclusion does not depend on it, unless TrustReplicas is set.
//
// The number falls once writes have failed for a while. It rises only when more
// replicas have confirmed one, so a slow replica cannot pause grants again and again.
type replicaCount struct {
	mu           sync.Mutex
	observed     bool
	live, needed int
	failingSince time.Time // zero while enough confirm
	triedMore    time.Time
}

// observe hears from a beat how many followers are live.
//
// A client starts by needing them all. After a failover, each must first confirm a
// write, since a demoted primary can take seconds to start: Redis 6.2 leaves it paused.
func (r *replicaCount) observe(live int, newTerm bool, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.live = live; {
	case !r.observed:
		r.observed, r.needed = true, live
	case newTerm:
		r.needed, r.failingSince, r.triedMore = 0, time.Time{}, time.Time{}
	}
	if live < r.needed {
		r.fallShortLocked(live, now)
	}
}

func (r *replicaCount) fallShortLocked(have int, now time.Time) {
	switch {
	case r.failingSince.IsZero():
		r.failingSince = now
	case now.Sub(r.failingSince) >= giveUpAfter:
		if r.needed, r.failingSince = have, (time.Time{}); have < r.live {
			r.triedMore = now
		}
	}
}

// required returns how many replicas must confirm a write.
func (r *replicaCount) required(c *Client) int {
	if c.config.Replicas != 0 {
		return max(0, c.config.Replicas)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.needed
}

// any reports whether writes may have to wait for a replica.
func (r *replicaCount) any() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.live+r.needed > 0
}

// waitsForReplicas reports whether a batch with a write may have to end with WAIT.
func (g *guard) waitsForReplicas() bool {
	fixed := g.client.config.Replicas
	return fixed > 0 || fixed == 0 && g.standing.Load().hasReplica
}

// wait is what a batch asks of the replicas.
type wait struct {
	replicas int // 0 if it has no WAIT
	// tests is set if the answer may change the count. From Redis 8, WAIT succeeds at
	// once after scripts that wrote nothing, so such a batch makes a write of its own.
	tests bool
}

// nextWait returns what the next batch is to ask.
func (r *replicaCount) nextWait(c *Client, s *standing, now time.Time) wait {
	if c.config.Replicas != 0 || !s.hasReplica {
		return wait{replicas: max(0, c.config.Replicas)}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live > r.needed && now.Sub(r.triedMore) >= tryMoreAfter {
		r.triedMore = now
		return wait{r.live, true}
	}
	return wait{r.needed, r.needed > 0 && !r.failingSince.IsZero()}
}

// appendWait adds a WAIT that gives up early, so that a slow replica is not taken
// for a dead primary.
func (c *Client) appendWait(b *batch) {
	if b.wait.tests {
		key := cmp.Or(b.view.markerKey(b.view.indexAt(b.primary.Addr)), MarkerKey)
		b.out = resp.AppendCommand(resp.AppendCommand(b.out, "HSET", key, "wait", ""), "HDEL", key, "wait")
	}
	limit := max(1, (min(c.config.Timeout, DefaultTimeout) / 6).Milliseconds())
	b.out = resp.AppendCommand(b.out, "WAIT", strconv.Itoa(b.wait.replicas), strconv.FormatInt(limit, 10))
}

// confirm returns nil if acks, the reply to w, is enough.
func (r *replicaCount) confirm(c *Client, w wait, acks resp.Value, now time.Time) error {
	fixed := c.config.Replicas > 0 // a count that the user asked for is never given up
	if err := acks.Err(); err != nil {
		if fixed || !isDenial(acks) {
			return err
		}
		c.warnOnce("WAIT is denied, so a failover can end holds", err)
		return nil
	}
	needed := w.replicas
	if !fixed {
		needed = r.record(w, int(acks.Int), now)
	}
	if int(acks.Int) < needed {
		return fmt.Errorf("%d of %d replicas answered in time", acks.Int, needed)
	}
	return nil
}

// record hears how many replicas confirmed a write, and returns how many it needed.
func (r *replicaCount) record(w wait, confirmed int, now time.Time) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case confirmed >= r.needed && w.tests:
		r.needed, r.failingSince = confirmed, time.Time{}
	case confirmed < min(w.replicas, r.needed):
		r.fallShortLocked(confirmed, now)
	}
	return min(w.replicas, r.needed)
}

// isDenial reports whether an error from WAIT says that it is not to be had here.
// A server that has just been demoted refuses it too, but that is a failure.
func isDenial(acks resp.Value) bool {
	return !Transient(acks.Err()) && proxyFailure(acks) == nil && !strings.Contains(acks.Str, "replica instances")
}
