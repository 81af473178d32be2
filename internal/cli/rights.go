package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/conn"
)

// A need is a group of commands, and what happens without them.
type need struct {
	without verdict
	effect  string
	probes  []string
}

// Redis checks the ACL before a command's values and before a cluster's
// redirect, so a probe can be a command that changes nothing: its key is
// absent, or a value is wrong on purpose. KEY and CHANNEL are the trial lock's,
// and SIDEKEY is named like the keys that some locks keep beside their own.
var (
	needs = []need{
		{failure, "locks fail", []string{
			"EVAL return 0", "EVALSHA 0 0", "HDEL KEY f", "HEXISTS KEY f", "HSET KEY f v odd", "PEXPIRE KEY 1", "PTTL KEY",
		}},
		{warning, "status, unlock, tokens or other kinds of lock fail", []string{
			"TIME", "DEL KEY", "EXISTS KEY", "HGET KEY f", "HGETALL KEY", "HLEN KEY",
			"GET SIDEKEY", "SET SIDEKEY v XX", "PERSIST SIDEKEY", "LINDEX SIDEKEY 0", "LPOP SIDEKEY",
			"LRANGE SIDEKEY 0 0", "LREM SIDEKEY 0 v", "ZADD SIDEKEY XX 0 v", "ZCOUNT SIDEKEY 0 0",
			"ZREM SIDEKEY v", "ZSCORE SIDEKEY v",
			"RPUSH SIDEKEY v", "INCR SIDEKEY", "PEXPIRE SIDEKEY 0", "DEL SIDEKEY", // written, then removed
		}},
		{warning, "holdfast list fails", []string{"SCAN 0 COUNT 1"}},
		{warning, "a failover can lose a lock", []string{"INFO replication", "WAIT 0 1"}},
		{warning, "a dead connection is noticed late", []string{"PING"}},
		{warning, "a deleted lock is noticed only at its next renewal", []string{
			"CLIENT ID", "CLIENT TRACKING maybe", "SUBSCRIBE __redis__:invalidate", "UNSUBSCRIBE __redis__:invalidate",
		}},
		{warning, "waiters poll", []string{"PUBLISH CHANNEL 0", "SUBSCRIBE CHANNEL", "UNSUBSCRIBE CHANNEL"}},
	}
	clusterNeeds = []need{
		{warning, "locks can fail during resharding or failover", []string{"CLUSTER NODES", "CLUSTER SLOTS", "ASKING"}},
	}
)

func (d *doctorCommand) checkRights(ctx context.Context, addr string) []finding {
	all := needs
	if d.nodes.Mode() == conn.Cluster {
		all = slices.Concat(clusterNeeds, needs)
	}
	var findings []finding
	for _, n := range all {
		var rules []string
		for _, probe := range n.probes {
			if rule := d.missingRule(ctx, addr, probe); rule != "" && !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
		if len(rules) > 0 {
			fix := fmt.Sprintf("ACL SETUSER %s %s", word(cmp.Or(d.user, "default")), strings.Join(rules, " "))
			findings = append(findings, finding{n.without, "rights", "some are missing, so " + n.effect, fix})
		}
	}
	if len(findings) == 0 {
		return []finding{{healthy, "rights", "none is missing", ""}}
	}
	return findings
}

// missingRule returns the ACL rule that would allow a probe, if it is refused.
func (d *doctorCommand) missingRule(ctx context.Context, addr, probe string) string {
	args := strings.Fields(probe)
	commandRule := "+" + strings.ToLower(args[0])
	var subjectRule string // for its key or channel
	if len(args) > 1 {
		prefix := cmp.Or(d.prefix, "PREFIX")
		switch {
		case args[1] == "KEY":
			args[1], subjectRule = d.name, "~"+prefix+"*"
		case args[1] == "SIDEKEY":
			args[1], subjectRule = d.related("redisson_lock_token"), "~*{"+strings.TrimPrefix(prefix, "{")+"*"
		case args[1] == "CHANNEL":
			args[1], subjectRule = d.channel(), "&redisson_*"
		case args[0] == "SUBSCRIBE":
			subjectRule = "&" + args[1]
		case args[0] == "CLIENT" || args[0] == "CLUSTER":
			commandRule += "|" + strings.ToLower(args[1])
		}
	}
	switch _, err := d.nodes.Command(ctx, addr, args...); {
	case conn.Code(err) != "NOPERM":
		return ""
	case strings.Contains(err.Error(), " to access "):
		return subjectRule
	}
	return commandRule
}
