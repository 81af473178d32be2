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
// election, and clients finding the new primary and counting its replicas.
const switchTime = 7 * time.Second

// checkFailover judges what a failover would do to locks. It is the one thing
// that doctor cannot try.
func (c *checkup) checkFailover() {
	p := c.primary()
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

// judgeConfirmation comes after the trials, whose grants the replicas confirmed
// if they had to and could.
func (c *checkup) judgeConfirmation(p conn.Primary) {
	loss := "so a failover can lose a lock, and only a client that sees it happen keeps a second holder out"
	if c.nodes.Mode() != conn.Single && p.Identified && p.Notices {
		loss = "so a failover can lose a lock, and a client that starts after it pauses grants only if an earlier one could reach that replica"
	}
	add := func(g grade, saw, fix string) { c.add(g, afterFailover, "replicas", saw, fix) }
	switch waitErr := c.refusals["WAIT"]; {
	case waitErr != nil && (p.Replicas > 0 || p.Weak):
		add(weakened, "none confirms, since WAIT is refused, "+loss, "allow WAIT, or use fencing tokens")
	case waitErr != nil:
		add(doubtful, "none is known, but WAIT is refused, so none would confirm", "allow WAIT, or use fencing tokens")
	case p.Weak:
		add(weakened, "one that can be promoted is away and does not confirm, "+loss, "repair that replica, or remove it from the deployment")
	case p.Replicas > 0:
		add(proven, fmt.Sprintf("%d, which confirmed the trial's grants and renewal", p.Replicas), "")
	case !p.Counted && c.nodes.Mode() == conn.Single:
		add(doubtful, "unknown: the server does not say, so none confirms", "allow INFO, or set Config.Replicas, or use fencing tokens")
	default:
		add(moot, "none", "")
	}
}

func (c *checkup) checkPlainURL(p conn.Primary) {
	if reply, _ := c.session.Do("PUBSUB", "NUMSUB", "__sentinel__:hello"); reply.At(1).Int > 0 {
		c.add(weakened, afterFailover, "sentinels", "they watch this server, but the URL does not name them; unless its address moves with a failover, clients can stay on the old primary",
			"use redis+sentinel://host1,host2,host3/name")
	}
	if p.Replicas == 0 && !p.Weak && p.Counted {
		c.add(moot, continuity, "failover", "none: there is one server", "")
		return
	}
	c.add(unjudged, continuity, "failover", fmt.Sprintf("its length is not known here; a hold may have only %v left when its primary dies", rounded(leastLeft(c.lease))),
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
	left := leastLeft(c.lease)
	saw := fmt.Sprintf("%s is %v, so one can take about %v; with a lease of %v, a hold may have only %v left", setting, timeout, needed, c.lease, rounded(left))
	if needed <= left {
		c.add(proven, continuity, "failover", strings.Replace(saw, "may have only", "has at least", 1), "")
		return
	}
	fix := fmt.Sprintf("use a lease of at least %v", (needed*30/17 + time.Second - 1).Truncate(time.Second))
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
	var total, quorum, unlisted, promotable int
	var downAfter time.Duration
	var primaries, listed []string
	for _, v := range views {
		total = max(total, count(v.primary, "num-other-sentinels")+1)
		quorum = max(quorum, count(v.primary, "quorum"))
		unlisted = max(unlisted, count(v.primary, "num-slaves")-len(v.replicas))
		downAfter = max(downAfter, millis(v.primary.Field("down-after-milliseconds")))
		primaries = appendNew(primaries, address(v.primary))
		for _, r := range v.replicas {
			listed = appendNew(listed, address(r))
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
		c.add(weakened, continuity, "sentinels", answered+", so none can be spared", "run at least three on separate hosts, with a majority as their quorum")
	default:
		c.add(proven, continuity, "sentinels", answered, "")
	}

	if hidden := unlisted - c.countUnpromotable(listed); hidden > 0 {
		c.add(weakened, afterFailover, "replicas", fmt.Sprintf("sentinels can promote %d that they do not list, so clients cannot tell when it falls behind", hidden),
			"where replica-announced is no, set replica-priority 0")
	} else if promotable == 0 {
		c.noSuccessor()
		return
	}
	c.judgeTimeout("down-after-milliseconds", downAfter)
}

// countUnpromotable counts the primary's followers that are not listed, and
// that say that they must not be promoted.
func (c *checkup) countUnpromotable(listed []string) (n int) {
	for i := 0; c.info["slave"+strconv.Itoa(i)] != ""; i++ {
		host, rest, _ := strings.Cut(strings.TrimPrefix(c.info["slave"+strconv.Itoa(i)], "ip="), ",port=")
		port, _, _ := strings.Cut(rest, ",")
		if addr := net.JoinHostPort(host, port); !slices.Contains(listed, addr) {
			s := c.nodes.Session(addr, false)
			if readInfo(s)["slave_priority"] == "0" {
				n++
			}
			s.Close()
		}
	}
	return n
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
