package conn

import (
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// askSentinel asks a sentinel for the primary and its replicas.
func (c *Client) askSentinel(n *node) report {
	// The primary is read before and after its replicas, since a failover in
	// between would give it another's.
	var replies [3]resp.Value
	for i, what := range []string{"MASTER", "REPLICAS", "MASTER"} {
		var err error
		if replies[i], err = n.command(c.ctx, "SENTINEL", what, c.target.Master); err != nil {
			return report{err: fmt.Errorf("sentinel %s: %w", n.addr, err)}
		}
	}
	before, replicas, after := replies[0], replies[1].Elems, replies[2]
	p := claim{
		addr:   net.JoinHostPort(after.Field("ip").Str, after.Field("port").Str),
		id:     after.Field("runid").Str,
		epoch:  number(after.Field("config-epoch").Str),
		listed: len(replicas),
	}
	up := map[string]bool{} // by run ID, since one server may be listed at two addresses
	for _, replica := range replicas {
		if replicaIsUp(replica) {
			up[replica.Field("runid").Str] = true
		}
	}
	p.replicas = len(up)
	flags := before.Field("flags").Str + "," + after.Field("flags").Str
	if flags != "master,master" || number(before.Field("config-epoch").Str) != p.epoch {
		// The primary is in doubt. A replica that it has lost may be about to
		// replace it, so all of them count.
		p.replicas = p.listed
	}
	if strings.Contains(flags, "failover_in_progress") {
		p.epoch = -1 // the leader shows the new epoch beside the old address
	}
	return report{claims: []claim{p}, weight: 1, electorate: len(c.target.Addrs)}
}

func replicaIsUp(replica resp.Value) bool {
	flags := replica.Field("flags").Str
	silence := time.Duration(number(replica.Field("last-ok-ping-reply").Str)) * time.Millisecond
	return replica.Field("master-link-status").Str == "ok" && !strings.Contains(flags, "s_down") &&
		!gone(silence, strings.Contains(flags, "disconnected"))
}

// gone reports whether a replica has been out of touch for too long to count.
func gone(silence time.Duration, cutOff bool) bool {
	return silence >= silenceLimit || cutOff && silence >= cutOffLimit
}
