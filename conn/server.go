package conn

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// detect finds out what kind of deployment the URL leads to.
func (c *Client) detect() (Mode, error) {
	if c.target.Master != "" {
		c.mixKeys.Store(true)
		return Sentinel, nil
	}
	hellos := make(chan resp.Value, len(c.target.Addrs))
	_, _, err := c.gather(c.target.Addrs, false, func(n *node) report {
		hello, err := n.command(c.ctx, "HELLO", "2")
		if Code(err) == "NOAUTH" {
			return report{err: fmt.Errorf("the server wants a password: %w", resp.Error("NOAUTH"))}
		}
		if err != nil && !denied(err) { // proxies may lack HELLO
			return report{err: err}
		}
		hellos <- hello
		return report{}
	})
	if err != nil {
		return "", err
	}
	switch mode := (<-hellos).Field("mode").Str; {
	case mode == "cluster":
		return Cluster, nil
	case mode == "sentinel":
		return "", errors.New("the server is a sentinel: write redis+sentinel://host/name")
	case len(c.target.Addrs) > 1:
		return "", errors.New("the URL has several hosts, but they are not a cluster")
	default:
		// A proxy that spreads keys may run a script on its first key's server.
		c.mixKeys.Store(mode == "standalone")
		return Single, nil
	}
}

// inspect tests the login to a primary, and warns if it can evict locks.
func (c *Client) inspect(n *node) error {
	info, err := n.command(c.ctx, "INFO", "memory")
	if Transient(err) && Code(err) != "" {
		return err
	}
	policy := infoField(info.Str, "maxmemory_policy")
	if policy != "" && policy != "noeviction" && infoField(info.Str, "maxmemory") != "0" {
		c.warnOnce("the server can evict locks when its memory is full; set maxmemory-policy to noeviction",
			errors.New("maxmemory-policy is "+policy))
	}
	return nil
}

// askServer asks a single server about itself.
func (c *Client) askServer(n *node) report {
	info, err := n.command(c.ctx, "INFO", "replication")
	if err != nil && !denied(err) {
		return report{err: err}
	}
	if Code(err) == "NOPERM" && c.config.Replicas == 0 {
		c.warnOnce("INFO is denied, so replicas cannot be counted; if there are any, set Config.Replicas", err)
	}
	online, _ := countReplicas(info.Str)
	return report{claims: []claim{{addr: n.addr, id: infoField(info.Str, "master_replid"), replicas: online}}}
}

// countReplicas reads lines like "slave0:ip=…,state=online,offset=…,lag=0". It
// returns how many replicas have the data, and how many of those are in touch.
func countReplicas(info string) (online, attached int) {
	for line := range strings.Lines(info) {
		_, progress, ok := strings.Cut(strings.TrimSpace(line), ",state=online,offset=")
		offset, lag, _ := strings.Cut(progress, ",lag=")
		lag, _, _ = strings.Cut(lag, ",")
		// One that is loading its copy is "online" too, but has confirmed nothing.
		if ok && (offset != "0" || infoField(info, "master_repl_offset") == "0") {
			if attached++; time.Duration(number(lag))*time.Second < silenceLimit {
				online++
			}
		}
	}
	return online, attached
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// number reads a decimal number from a server, and takes anything else for 0.
func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
