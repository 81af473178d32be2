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

// checkRestart judges whether a restart would bring a quarantine. That takes a
// server that tells one start from the next, and a place to leave word of it.
func (c *checkup) checkRestart(ctx context.Context) {
	const persist = "set appendonly yes and appendfsync always"
	add := func(g grade, saw, fix string) { c.add(g, afterRestart, "restart", saw, fix) }
	switch noticeErr := c.tryNotice(); {
	case c.refusals["INFO"] != nil:
		add(weakened, "INFO is refused, so a restart can go unnoticed and free a lock early", "allow INFO")
	case !c.primary().Identified:
		add(weakened, "INFO shows no lasting identity, so a restart can go unnoticed and free a lock early", "connect to Redis or Valkey itself, or use fencing tokens")
	case noticeErr != nil:
		add(weakened, "a client that starts after a restart cannot be told of it: "+message(noticeErr), "allow SCRIPT LOAD and SCRIPT EXISTS")
	case c.lease > conn.DefaultQuarantine:
		add(caveat, fmt.Sprintf("clients notice it, but by default pause grants for at most %v, which is less than the lease", conn.DefaultQuarantine),
			fmt.Sprintf("in a Go program, set Config.Quarantine to %v", c.lease))
	default:
		add(proven, "clients notice it, tell those that start later, and pause grants for a lease", "")
	}
	if quarantine := new(conn.QuarantineError); errors.As(c.nodes.Ping(ctx, c.lease), &quarantine) {
		c.add(caveat, afterRestart, "quarantine", quarantine.Error(), "")
	}

	switch c.info["aof_enabled"] {
	case "1":
		c.add(proven, afterRestart, "persistence", "append-only file", "")
	case "0":
		c.add(caveat, afterRestart, "persistence", "no append-only file, so a restart ends every hold; if no client sees it, a holder that is cut off can overlap the next", persist)
	}
}

// tryNotice leaves a notice in the script cache as clients do, and has another
// connection look for it.
func (c *checkup) tryNotice() error {
	sha, err := c.session.Do("SCRIPT", "LOAD", "return 0 -- holdfast: doctor")
	if err != nil {
		return err
	}
	c.reconnect()
	found, err := c.session.Do("SCRIPT", "EXISTS", sha.Str)
	if err == nil && found.At(0).Int != 1 {
		return errors.New("a script that one connection loaded is unknown to the next")
	}
	return err
}
