package monitor

import (
	"cmp"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/track"
)

const (
	// maxTracked bounds the held keys that Redis tracks for one client, since a tracked
	// hold costs about twice as much to renew. Other holds learn of a deleted key at
	// their next renewal.
	maxTracked = 4096
	// maxSharers bounds the tracked holds of one key, since each change checks them all.
	maxSharers = 64

	// After checkBurst checks in quick succession, those of a lease come checkGap apart.
	// A shared key changes with every holder's renewal, so its gap is longer.
	checkBurst     = 8
	checkGap       = 50 * time.Millisecond
	sharedCheckGap = 2 * time.Second

	// How soon to check again after an outage, and at most after tracking was refused.
	afterOutage  = time.Second
	afterRefusal = 10 * time.Second
)

// checks tells a holder at once that its key was deleted or its hold revoked. Each check
// also asks Redis to report the key's next change, which leads to the next check.
type checks struct {
	tracker track.Tracker
	leases  map[*lease.Lease]*checker // only the observer's goroutine uses it
}

// checker checks one lease.
type checker struct {
	lease *lease.Lease
	terms *lease.Terms

	mu      sync.Mutex
	pacedTo time.Time // when the checks so far would end, were they evenly spaced
}

func (cs *checks) due(l *lease.Lease, terms *lease.Terms) {
	c := cs.leases[l]
	if c == nil {
		if keys, sharers := cs.tracker.Count(terms.Key); keys >= maxTracked || sharers >= maxSharers {
			return
		}
		if cs.leases == nil {
			cs.leases = map[*lease.Lease]*checker{}
		}
		c = &checker{lease: l, terms: terms}
		cs.leases[l] = c
		cs.tracker.Add(terms.Key, c)
	}
	// The probe goes first, so that any change after the check is reported.
	cs.tracker.ProbeField(terms.Key, l.Field(), func(probe *conn.Call) {
		tracking, probeErr := probe.Tracking && probe.Err == nil, probe.Err
		// A reader also has a TTL of its own to look after, and a weight has more fields.
		isOneField := terms.Kind.Trust == 0 && terms.Weight <= 1
		if probeErr == nil && probe.Reply.Int == 1 && isOneField {
			c.checked(tracking, nil)
			return
		}
		l.Check(func(err error) { c.checked(tracking, cmp.Or(probeErr, err)) })
	})
}

func (cs *checks) forget(l *lease.Lease) {
	if c := cs.leases[l]; c != nil {
		delete(cs.leases, l)
		cs.tracker.Remove(c.terms.Key, c)
	}
}

func (c *checker) checked(tracking bool, err error) {
	if conn.Transient(err) {
		c.lease.Remind(afterOutage)
	} else if !tracking { // a refusal may not last
		c.lease.Remind(min(c.terms.Length/3, afterRefusal))
	}
}

// KeyChanged implements track.Observer.
func (c *checker) KeyChanged() {
	gap := checkGap
	if c.terms.Kind.Shared {
		gap = min(c.terms.Length/16, sharedCheckGap)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.pacedTo.Before(now) {
		c.pacedTo = now
	}
	if c.lease.Remind(max(0, c.pacedTo.Sub(now)-(checkBurst-1)*gap)) {
		c.pacedTo = c.pacedTo.Add(gap)
	}
}
