package simulation

import (
	"slices"
	"time"
)

// Of the exceptions to exclusion that docs/guarantees.md lists, a seeded run can
// reach two. Every other overlap is a violation.
const (
	lateDNS   = "DNS was late while the old primary took writes"
	firstBoot = "a restart looked like a first boot, and no earlier client came in time"
)

// boot is a restart that left no sign of the server's past.
type boot struct {
	server *server
	at     time.Time
	paused time.Time // when a client first put it in quarantine; zero if none has
}

// bootedLocked is told that a server has restarted.
func (c *checker) bootedLocked(s *server) {
	hasFailedOver := c.group != nil && len(c.group.sentinels) > 0 &&
		!slices.ContainsFunc(c.group.sentinels, func(s *server) bool { return s.Watched.Epoch == 0 })
	if s.Watched == nil && !s.IsReplica() && s.LooksNew() && !hasFailedOver {
		c.boots = append(c.boots, &boot{server: s, at: time.Now()})
	}
}

// markedLocked is told that a server's marker has been written to. Clients also
// do that to test replicas, which changes nothing.
func (c *checker) markedLocked(s *server) {
	fields := s.Do("HMGET", marker, "state", "since")
	state, stamp := fields.At(0).Str, fields.At(0).Str+fields.At(1).Str
	if c.stamps[s] == stamp {
		return
	}
	c.stamps[s] = stamp
	c.counts["marker: "+state]++
	c.noteLocked(nil, "%s's marker is %q", s.name, state)
	for _, b := range c.boots {
		if b.server == s && b.at.Equal(s.restarted) && b.paused.IsZero() && state == "paused" {
			b.paused = time.Now()
		}
	}
}

// exceptionLocked returns the exception that lets two holds overlap, or "".
func (c *checker) exceptionLocked(a, b *claim) string {
	switch {
	case c.wasMisledLocked(a) || c.wasMisledLocked(b):
		return lateDNS
	case c.followsFirstBootLocked(a, b) || c.followsFirstBootLocked(b, a):
		return firstBoot
	}
	return ""
}

// wasMisledLocked reports whether h may rest on a permit that late DNS gave.
func (c *checker) wasMisledLocked(h *claim) bool {
	return time.Since(h.host.misled) < permitLife+c.plan.lease
}

// firstNewcomerLocked returns the earliest time at which a new client can have
// reached the server after its restart.
func (c *checker) firstNewcomerLocked(b *boot) time.Time {
	for _, dial := range c.dials {
		if dial.to.IsZero() || dial.to.After(b.at) {
			return slices.MaxFunc([]time.Time{b.at, dial.from}, time.Time.Compare)
		}
	}
	return time.Now()
}

// followsFirstBootLocked reports whether old comes from before a restart that
// next's host had no way to know of. That host must still have waited.
func (c *checker) followsFirstBootLocked(old, next *claim) bool {
	return slices.ContainsFunc(c.boots, func(b *boot) bool {
		waited := c.firstNewcomerLocked(b).Add(firstUseWait)
		nobodyCame := b.paused.IsZero() || b.paused.After(waited)
		return c.leasedSinceLocked(old).Before(b.at) && next.host.dialled.After(b.at) && !next.granted.Before(waited) && nobodyCame
	})
}
