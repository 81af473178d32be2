package cli

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
)

// switchTime allows for what follows once a primary counts as dead: the
// election, clients finding the new primary, and its pause of renewals.
const switchTime = 7 * time.Second

// checkFailover judges what a failover would do to locks. It is the one thing
// that doctor cannot try.
func (c *checkup) checkFailover() {
	p := c.primary()
	c.judgeQuarantine(p)
	c.judgeConfirmation(p)
	switch c.nodes.Mode() {
	case conn.Sentinel:
		c.checkSentinels()
	case conn.Cluster:
		c.checkCluster(p)
	default:
		c.checkPlainURL(p)
	}
}

// standsAlone reports whether the server is known to have nothing to fail over to.
func (c *checkup) standsAlone(p conn.Primary) bool {
	return c.nodes.Mode() == conn.Single && p.Replicas == 0 && c.info["connected_slaves"] == "0" && c.info["repl_backlog_active"] != "1"
}

// judgeQuarantine says whether a failover can give a lock a second holder.
func (c *checkup) judgeQuarantine(p conn.Primary) {
	add := func(g grade, saw, fix string) { c.add(g, afterFailover, "promotion", saw, fix) }
	pause := fmt.Sprintf("a new primary pauses grants for about %v, unless a client sees that nothing was lost", c.trusted())
	switch why, fix := c.unguarded(); {
	case c.standsAlone(p):
		add(moot, "none: there is one server", "")
	case why != "":
		add(weakened, why, fix)
	case c.target.TrustReplicas:
		add(weakened, "a promoted replica grants at once, though it may lack the last locks", "take trust_replicas out of the URL, or use fencing tokens")
	case c.nodes.Mode() == conn.Single:
		add(unjudged, pause+"; that is safe only if no client is still led to the old primary while that takes writes",
			"have a failover stop or demote the old primary before it moves the address, as managed services do")
	default:
		add(proven, pause, "")
	}
}

// judgeConfirmation says whether the next primary would have the holds' keys. It
// comes after the trials, whose grants the replicas confirmed if they had to and could.
func (c *checkup) judgeConfirmation(p conn.Primary) {
	add := func(g grade, saw, fix string) { c.add(g, continuity, "replicas", saw, fix) }
	switch followers, _ := strconv.Atoi(c.info["connected_slaves"]); {
	case c.info["connected_slaves"] == "":
		add(doubtful, "unknown: the server does not say, so none confirms", "allow INFO, or set Config.Replicas")
	case followers == 0:
		add(moot, "none", "")
	case c.refusals["WAIT"] != nil:
		add(weakened, "none confirms, since WAIT is refused, so a failover can end holds", "allow WAIT")
	case p.Replicas < followers:
		add(weakened, fmt.Sprintf("only %d of %d confirm in time, so a failover can end holds", p.Replicas, followers), "repair the replica that is behind; INFO replication shows it")
	default:
		add(proven, fmt.Sprintf("%d, which confirmed the trial's grants and renewal", p.Replicas), "")
	}
}

func (c *checkup) checkPlainURL(p conn.Primary) {
	if reply, _ := c.session.Do("PUBSUB", "NUMSUB", "__sentinel__:hello"); reply.At(1).Int > 0 {
		c.add(weakened, afterFailover, "sentinels", "they watch this server, but the URL does not name them; unless its address moves with a failover, clients can stay on the old primary",
			"use redis+sentinel://host1,host2,host3/name")
	}
	if c.standsAlone(p) {
		c.add(moot, continuity, "failover", "none: there is one server", "")
		return
	}
	c.add(unjudged, continuity, "failover", fmt.Sprintf("its length is not known here; a hold may have only %v left when its primary dies", rounded(leastLeft(c.trusted()))),
		"keep leases above three times your longest failover, with the time that DNS takes to follow")
}

func (c *checkup) checkCluster(p conn.Primary) {
	reply, _ := c.session.Do("CONFIG", "GET", "cluster-node-timeout")
	switch timeout := millis(reply.At(1)); {
	case p.Replicas == 0:
		c.noSuccessor()
	case timeout == 0:
		c.add(unjudged, continuity, "failover", "its length is not known, since CONFIG GET is refused", "keep leases above three times cluster-node-timeout")
	default:
		c.judgeTimeout("cluster-node-timeout", timeout)
	}
}

func (c *checkup) noSuccessor() {
	c.add(weakened, continuity, "failover", "no replica is ready to take over, so this primary's death ends every hold", "add or repair a replica that can be promoted")
}

// leastLeft is how long a hold lasts if its next renewal is the first to fail:
// that is due after a third of the lease, and the hold ends at 90%.
func leastLeft(lease time.Duration) time.Duration { return lease * 17 / 30 }

func (c *checkup) judgeTimeout(setting string, timeout time.Duration) {
	// A cluster can take half as long again to notice a node that hangs.
	needed := max(timeout+switchTime, timeout*3/2)
	left := leastLeft(c.trusted())
	saw := fmt.Sprintf("%s is %v, so one can take about %v; with a lease of %v, a hold may have only %v left", setting, timeout, needed, c.trusted(), rounded(left))
	if needed <= left {
		c.add(proven, continuity, "failover", strings.Replace(saw, "may have only", "has at least", 1), "")
		return
	}
	fix := fmt.Sprintf("use a lease of at least %v", (needed*30/17 + time.Second - 1).Truncate(time.Second))
	if c.trusted() < c.lease {
		fix += ", and a quarantine as long"
	}
	if most := min(left-switchTime, left*2/3).Truncate(time.Second); most > 0 {
		fix = fmt.Sprintf("set %s to %d or less, or %s", setting, most.Milliseconds(), fix)
	}
	c.add(weakened, continuity, "failover", saw, fix)
}

// sentinelView is what one sentinel says of the primary.
type sentinelView struct {
	primary  resp.Value
	replicas []resp.Value
}

// askSentinels asks those of the URL and those that they list. It returns the
// view of each that answered, once however many addresses lead to it.
func (c *checkup) askSentinels() (views []sentinelView) {
	addrs, seen := slices.Clone(c.target.Addrs), map[string]bool{}
	for i := 0; i < len(addrs) && i < 32; i++ {
		s := c.nodes.Session(addrs[i], true)
		if primary, err := s.Do("SENTINEL", "MASTER", c.target.Master); err != nil {
			c.add(caveat, continuity, "sentinels", addrs[i]+" cannot be asked: "+message(err), "repair it, or run SENTINEL RESET on the others")
		} else {
			replicas, _ := s.Do("SENTINEL", "REPLICAS", c.target.Master)
			peers, _ := s.Do("SENTINEL", "SENTINELS", c.target.Master)
			id, err := s.Do("SENTINEL", "MYID")
			if err != nil || !seen[id.Str] {
				seen[id.Str], views = true, append(views, sentinelView{primary, replicas.Elems})
			}
			for _, peer := range peers.Elems {
				addrs = appendNew(addrs, address(peer))
			}
		}
		s.Close()
	}
	return views
}

func (c *checkup) checkSentinels() {
	views := c.askSentinels()
	var total, quorum, promotable int
	var downAfter time.Duration
	var primaries []string
	for _, v := range views {
		total = max(total, count(v.primary, "num-other-sentinels")+1)
		quorum = max(quorum, count(v.primary, "quorum"))
		downAfter = max(downAfter, millis(v.primary.Field("down-after-milliseconds")))
		primaries = appendNew(primaries, address(v.primary))
		for _, r := range v.replicas {
			if r.Field("flags").Str == "slave" && count(r, "slave-priority") > 0 {
				promotable++
			}
		}
	}
	needed := max(quorum, total/2+1)
	switch answered := fmt.Sprintf("%d of %d answered, and a failover takes %d", len(views), total, needed); {
	case len(primaries) > 1:
		c.add(weakened, afterFailover, "sentinels", "they name different primaries: "+strings.Join(primaries, ", "),
			"wait for a failover to end; if there is none, one belongs to another group, so take it out of the URL")
	case len(views) < needed:
		c.add(weakened, continuity, "sentinels", answered, "repair the others, or let this host reach them")
	case total <= needed:
		c.add(weakened, continuity, "sentinels", answered+", so none can be spared; locks need a majority too", "run at least three on separate hosts, with a majority as their quorum")
	default:
		c.add(proven, continuity, "sentinels", answered, "")
	}

	if promotable == 0 {
		c.noSuccessor()
		return
	}
	c.judgeTimeout("down-after-milliseconds", downAfter)
}

func address(instance resp.Value) string {
	return net.JoinHostPort(instance.Field("ip").Str, instance.Field("port").Str)
}

// count and millis take what is not a number for 0.
func count(instance resp.Value, field string) int {
	n, _ := strconv.Atoi(instance.Field(field).Str)
	return n
}

func millis(v resp.Value) time.Duration {
	d, _ := time.ParseDuration(v.Str + "ms")
	return d
}
