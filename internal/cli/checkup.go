package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// checkup is doctor's work on one primary.
type checkup struct {
	*doctorCommand
	addr     string
	session  *conn.Session
	name     string            // of a lock whose key is on this primary
	info     map[string]string // empty if INFO is refused
	rtt      time.Duration
	refusals map[string]error // by the command's name, such as "WAIT" or "CLIENT ID"
	findings []finding
}

func (c *checkup) run(ctx context.Context) {
	var ok bool
	if c.name, ok = c.nameOn(c.addr); !ok {
		c.add(moot, "", "server", c.addr+" has none of these locks' slots", "")
		return
	}
	c.session = c.nodes.Session(c.addr, false)
	defer c.session.Close()
	if err := c.checkServer(); err != nil {
		c.fail("server", err)
		return
	}
	c.checkRights()
	if !c.tryMutex(ctx) || !c.tryExpiry(ctx) {
		return
	}
	c.tryKinds(ctx)
	c.checkRestart(ctx)
	c.checkFailover()
}

func (c *checkup) add(g grade, promise guarantee, check, saw, fix string) {
	c.findings = append(c.findings, finding{g, promise, c.addr, check, saw, fix})
}

func (c *checkup) fail(check string, err error) {
	c.add(failed, exclusion, check, message(err), fixFor(err))
}

// primary returns what a client makes of this primary now.
func (c *checkup) primary() conn.Primary { return c.nodes.Owner(c.prefix + c.name) }

func (c *checkup) checkServer() error {
	// The median leaves out the dial. A refused PING has made the trip.
	trips := make([]time.Duration, 5)
	for i := range trips {
		start := time.Now()
		if _, err := c.session.Do("PING"); errors.Is(err, conn.ErrNoAnswer) {
			return err
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	c.rtt = trips[len(trips)/2]

	c.reconnect()
	product := "version unknown"
	for _, name := range []string{"Redis", "Valkey", "Kvrocks", "Dragonfly"} { // the others state a Redis version too
		if version := c.info[strings.ToLower(name)+"_version"]; version != "" {
			product = name + " " + version
		}
	}
	c.add(proven, "", "server", fmt.Sprintf("%s, %s, %s", c.addr, product, c.nodes.Mode()), "")

	if c.rtt > min(100*time.Millisecond, c.lease/20) {
		c.add(weakened, "", "round trip", rounded(c.rtt).String(), fmt.Sprintf("use a nearer server, or keep leases above %v", rounded(20*c.rtt)))
	} else {
		c.add(proven, "", "round trip", rounded(c.rtt).String(), "")
	}
	return nil
}

// reconnect gives the session a new connection, and reads c.info. As clients do,
// it passes over replicas behind the same address.
func (c *checkup) reconnect() {
	for range 12 {
		c.session.Close()
		if c.info = readInfo(c.session); c.info["role"] != "slave" {
			return
		}
	}
}

// readInfo returns the fields of INFO, which are none if it is refused.
func readInfo(s *conn.Session) map[string]string {
	info := map[string]string{}
	reply, err := s.Do("INFO")
	for line := range strings.Lines(reply.Str) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && err == nil {
			info[name] = value
		}
	}
	return info
}

// unguarded returns why a restart or failover would not bring a quarantine to every
// client, and the fix. Both are empty if it would.
func (c *checkup) unguarded() (why, fix string) {
	switch p := c.primary(); {
	case c.nodes.Quarantine() < 0:
		return "the quarantine is off, so it can free a lock early", "take quarantine=off out of the URL"
	case c.refusals["INFO"] != nil:
		return "INFO is refused, so it can go unnoticed and free a lock early", "allow INFO"
	case !p.Identified:
		return "INFO does not say which server this is, so it can go unnoticed and free a lock early", "connect to Redis or Valkey itself, or use fencing tokens"
	case !p.Marked || c.refusals[markerRefusal] != nil:
		return "a client that starts after it cannot be told of it, since the key " + conn.MarkerKey + " cannot be used", "allow TIME, and HGET, HGETALL and HSET on holdfast_leases:*"
	}
	return "", ""
}

// trusted returns for how long a holder goes on without hearing from Redis.
func (c *checkup) trusted() time.Duration {
	if limit := c.nodes.Quarantine(); limit > 0 {
		return min(c.lease, limit)
	}
	return c.lease
}

// checkRestart judges whether a restart would bring a quarantine.
func (c *checkup) checkRestart(ctx context.Context) {
	why, fix := c.unguarded()
	switch {
	case why != "":
		c.add(weakened, afterRestart, "restart", why, fix)
	case c.target.Strict:
		c.add(proven, afterRestart, "restart", fmt.Sprintf("grants pause for about %v after each start, even if no client sees it", c.trusted()), "")
	default:
		c.add(proven, afterRestart, "restart", fmt.Sprintf("clients notice it, tell those that start later, and pause grants for about %v", c.trusted()), "")
	}
	if quarantine := new(conn.QuarantineError); errors.As(c.nodes.Ping(ctx, c.lease), &quarantine) {
		c.add(caveat, afterRestart, "quarantine", quarantine.Error(), "")
	}

	switch aof := c.info["aof_enabled"]; {
	case aof == "1":
		c.add(proven, "", "persistence", "append-only file", "")
	case aof == "0" && c.target.Strict:
		c.add(caveat, "", "persistence", "no append-only file, so a restart ends every hold", "set appendonly yes and appendfsync always")
	case aof == "0":
		c.add(caveat, "", "persistence", "no append-only file, so a restart ends every hold; if no client sees it, a holder that is cut off can overlap the next",
			"set appendonly yes and appendfsync always, or add strict=true to the URL")
	}
}
