package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/conn"
)

// A need is a group of commands, and what happens without them.
type need struct {
	without grade
	effect  string
	probes  []string
}

// A probe changes nothing: its key is absent, or it has an argument too many.
// The words in capitals after a command stand for the keys and the channel of
// the trial lock; see subjects.
var (
	needs = []need{
		{failed, "locks fail", []string{
			"EVAL return 1 KEY", "EVALSHA 0 1 KEY", "HDEL KEY f", "HEXISTS KEY f", "HSET KEY f v odd", "PEXPIRE KEY 1", "PTTL KEY",
		}},
		{weakened, "status, unlock, tokens, notes or other kinds of lock fail", []string{
			"TIME", "DEL KEY", "EXISTS KEY", "HGET KEY f", "HGETALL KEY", "HLEN KEY", "HSCAN KEY 0",
			"GET OURKEY", "GET HOLDKEY", "SET SIDEKEY v XX", "PERSIST SIDEKEY", "LINDEX SIDEKEY 0", "LPOP SIDEKEY",
			"LRANGE SIDEKEY 0 0", "LREM SIDEKEY 0 v", "ZADD SIDEKEY XX 0 v", "ZCOUNT SIDEKEY 0 0",
			"ZREM SIDEKEY v", "ZSCORE SIDEKEY v",
			"RPUSH SIDEKEY v", "INCR SIDEKEY", "PEXPIRE SIDEKEY 0", "DEL SIDEKEY", // written, then removed
		}},
		{weakened, "waiters are not served in order", []string{
			"ZRANGE OURKEY 0 0", "ZRANK OURKEY v", "ZCARD OURKEY", "ZREMRANGEBYRANK OURKEY 0 0", "HMGET OURKEY f", "HKEYS OURKEY",
			"HINCRBY OURKEY f 0", "DEL OURKEY", // written, then removed
			"PUBLISH TURNS 0", "SUBSCRIBE TURNS", "UNSUBSCRIBE TURNS",
		}},
		{caveat, "many locks at once are a little slower", []string{"COPY KEY KEY"}},
		{weakened, "holdfast list fails", []string{"SCAN 0 COUNT 1"}},
		{weakened, "a restart or a failover can free a lock early", []string{"INFO", "TIME", "HGET MARKER f", "HGETALL MARKER", "HSET MARKER f v odd"}},
		{weakened, "a failover can end holds", []string{"WAIT 1 1"}},
		{weakened, "a dead connection is noticed late", []string{"PING"}},
		{weakened, "a deleted lock is noticed only at its next renewal", []string{"CLIENT ID", "CLIENT TRACKING OFF", "SUBSCRIBE CHANGES", "UNSUBSCRIBE CHANGES"}},
		{weakened, "waiters poll", []string{"PUBLISH CHANNEL 0", "PUBSUB NUMSUB x", "SUBSCRIBE CHANNEL", "UNSUBSCRIBE CHANNEL"}},
	}
	clusterNeed  = need{weakened, "locks can fail during resharding", []string{"ASKING"}}
	evictionNeed = need{weakened, "an evicted lock is not guarded, or its record stays", []string{"HDEL RECORD holdfast-doctor", "HRANDFIELD RECORD 0"}}
)

// markerRefusal is the entry in refusals for any command on the key that clients
// share a quarantine by.
const markerRefusal = "MARKER"

// subject is a key or channel, and the ACL rule that gives all of its kind.
type subject struct{ name, rule string }

func (c *checkup) subjects() map[string]subject {
	key, prefix := c.prefix+c.name, cmp.Or(literal(c.prefix), "PREFIX")
	sideRule := "~*{" + strings.TrimPrefix(prefix, "{") + "*"
	if strings.Contains(prefix, "{") {
		sideRule = "~*" + prefix + "*"
	}
	tag := 1
	for conn.Slot(strconv.Itoa(tag)) != conn.Slot(key) {
		tag++
	}
	return map[string]subject{
		"KEY":     {key, "~" + prefix + "*"},
		"SIDEKEY": {"redisson_lock_token:" + tagged(key), sideRule},
		"OURKEY":  {"holdfast_sweep:" + tagged(key), sideRule},
		"HOLDKEY": {tagged(key) + ":holdfast_note", sideRule},
		"RECORD":  {recordKeys + strconv.Itoa(tag) + "}", "~holdfast_leases:*"},
		"MARKER":  {conn.MarkerKey + ":doctor:{" + strconv.Itoa(tag) + "}", "~holdfast_leases:*"},
		"CHANNEL": {"redisson_lock__channel:" + tagged(key), "&redisson_*"},
		"TURNS":   {"holdfast_waiters:" + tagged(key), "&holdfast_waiters:*"},
		"CHANGES": {"__redis__:invalidate", "&__redis__:invalidate"},
	}
}

// tagged returns key as it stands in the names of its other keys and channels.
func tagged(key string) string {
	if strings.Contains(key, "{") {
		return key
	}
	return "{" + key + "}"
}

// checkRights sends every command that a client needs, and fills c.refusals.
func (c *checkup) checkRights() {
	all := slices.Clone(needs)
	if c.nodes.Mode() == conn.Cluster {
		all = append(all, clusterNeed)
	}
	if c.primary().Evicts || len(c.info) == 0 {
		all = append(all, evictionNeed)
	}
	c.refusals = map[string]error{}
	subjects, before := c.subjects(), len(c.findings)
	for _, n := range all {
		var rules, absent []string
		for _, probe := range n.probes {
			command, about, err := c.probe(probe, subjects)
			switch {
			case err == nil:
				continue
			case conn.Code(err) != "NOPERM":
				absent = appendNew(absent, command)
			case strings.Contains(err.Error(), " to access "):
				rules = appendNew(rules, word(about.rule))
			default:
				rules = appendNew(rules, "+"+strings.ToLower(strings.ReplaceAll(command, " ", "|")))
			}
			if c.refusals[command] = err; strings.Contains(probe, markerRefusal) {
				c.refusals[markerRefusal] = err
			}
		}
		if rules != nil {
			c.add(n.without, "", "rights", "some are missing, so "+n.effect,
				fmt.Sprintf("ACL SETUSER %s %s", word(cmp.Or(c.user, "default")), strings.Join(rules, " ")))
		}
		if absent != nil {
			c.add(n.without, "", "rights", fmt.Sprintf("the server lacks %s, so %s", strings.Join(absent, ", "), n.effect),
				"undo rename-command, or use a server or proxy that has them")
		}
	}
	if len(c.findings) == before {
		c.add(proven, "", "rights", "none is missing", "")
	}
}

// probe returns an error if the command is refused, for whatever reason.
func (c *checkup) probe(probe string, subjects map[string]subject) (command string, about subject, _ error) {
	args := strings.Fields(probe)
	if command = args[0]; command == "CLIENT" || command == "PUBSUB" {
		command += " " + args[1]
	}
	about = subjects["KEY"]
	for i, arg := range args {
		if s, ok := subjects[arg]; ok {
			args[i], about = s.name, s
		}
	}
	err := c.refusal(args...)
	if command == "UNSUBSCRIBE" {
		c.reconnect() // in case it is still subscribed
	}
	// Only scripts send these, so a proxy need not know them.
	if scripted := []string{"TIME", "PUBLISH", "PUBSUB NUMSUB", "HRANDFIELD"}; slices.Contains(scripted, command) && conn.Code(err) != "NOPERM" && err != nil {
		err = c.refusal(append([]string{"EVAL", "return redis.call(unpack(ARGV))", "1", about.name}, args...)...)
	}
	return command, about, err
}

// refusal runs a command, and drops the errors that show that it is there.
func (c *checkup) refusal(args ...string) error {
	_, err := c.session.Do(args...)
	switch code := conn.Code(err); {
	case errors.Is(err, conn.ErrNoAnswer): // twemproxy hangs up on what it does not know
		return err
	case err == nil, conn.Transient(err), code == "NOSCRIPT", code == "WRONGTYPE", code == "OOM", strings.Contains(err.Error(), "wrong number"), strings.Contains(err.Error(), "are the same"):
		return nil
	}
	return err
}

func appendNew(list []string, s string) []string {
	if slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}
