package conn

import (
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
	live, needed int
	failingSince time.Time // zero while enough confirm
	triedMore    time.Time
}

// observe hears from a beat how many followers are live.
func (r *replicaCount) observe(live int, newTerm bool, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live = live; newTerm {
		r.needed, r.failingSince, r.triedMore = live, time.Time{}, time.Time{}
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

// toAsk returns how many replicas a batch is to wait for.
func (r *replicaCount) toAsk(c *Client, s *standing, now time.Time) int {
	if c.config.Replicas != 0 || !s.hasReplica {
		return max(0, c.config.Replicas)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live > r.needed && now.Sub(r.triedMore) >= tryMoreAfter {
		r.triedMore = now
		return r.live
	}
	return r.needed
}

// appendWait adds a WAIT that gives up early, so that a slow replica is not taken
// for a dead primary.
func (c *Client) appendWait(out []byte, replicas int) []byte {
	limit := max(1, (min(c.config.Timeout, DefaultTimeout) / 6).Milliseconds())
	return resp.AppendCommand(out, "WAIT", strconv.Itoa(replicas), strconv.FormatInt(limit, 10))
}

// confirm returns nil if acks, the reply to a WAIT for that many, is enough.
func (r *replicaCount) confirm(c *Client, asked int, acks resp.Value, now time.Time) error {
	fixed := c.config.Replicas > 0 // a count that the user asked for is never given up
	if err := acks.Err(); err != nil {
		if fixed || !isDenial(acks) {
			return err
		}
		c.warnOnce("WAIT is denied, so a failover can end holds", err)
		return nil
	}
	needed := asked
	if !fixed {
		needed = r.record(asked, int(acks.Int), now)
	}
	if int(acks.Int) < needed {
		return fmt.Errorf("%d of %d replicas answered in time", acks.Int, needed)
	}
	return nil
}

// record hears how many replicas confirmed a write, and returns how many it needed.
func (r *replicaCount) record(asked, confirmed int, now time.Time) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case confirmed >= r.needed:
		r.needed, r.failingSince = confirmed, time.Time{}
	case confirmed < asked:
		r.fallShortLocked(confirmed, now)
	}
	return min(asked, r.needed)
}

// isDenial reports whether an error from WAIT says that it is not to be had here.
// A server that has just been demoted refuses it too, but that is a failure.
func isDenial(acks resp.Value) bool {
	return !Transient(acks.Err()) && proxyFailure(acks) == nil && !strings.Contains(acks.Str, "replica instances")
}
