package harness

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// Splittable is a Sentinel group or a cluster whose servers can be split from
// each other while clients still reach them. Nothing fails over until Promote.
type Splittable struct {
	URL              string
	Primary, Replica *redistest.Server // at first, of the slot of "a"
	Voters           redistest.Servers // the sentinels, or the other primaries

	t       testing.TB
	servers redistest.Servers
	fronts  map[*redistest.Server]*proxy.Proxy // by which other servers reach each
	senders map[*redistest.Server]proxy.Match  // knows a connection that each has made
	cluster *redistest.Cluster                 // nil under Sentinel
	apart   redistest.Servers
}

func newSplittable(t testing.TB) *Splittable {
	return &Splittable{t: t, fronts: map[*redistest.Server]*proxy.Proxy{}, senders: map[*redistest.Server]proxy.Match{}}
}

// Addr returns the address at which the deployment tells clients to find a server.
func (d *Splittable) Addr(s *redistest.Server) string {
	if d.cluster != nil {
		return s.Addr
	}
	return d.fronts[s].Addr()
}

// Split parts the primary, and the voters given, from the other servers. It
// returns the addresses on each side, for [Network.Confine].
func (d *Splittable) Split(voters ...*redistest.Server) (minority, majority []string) {
	d.t.Helper()
	d.apart = append(redistest.Servers{d.Primary}, voters...)
	for _, to := range d.servers {
		for _, from := range d.servers {
			if slices.Contains(d.apart, from) != slices.Contains(d.apart, to) {
				d.fronts[to].On(d.senders[from], proxy.Cut)
			}
		}
		if slices.Contains(d.apart, to) {
			minority = append(minority, d.Addr(to))
		} else {
			majority = append(majority, d.Addr(to))
		}
	}
	d.dropReplica() // in a cluster, its link has no front
	return minority, majority
}

// StopReplication breaks the replica's link for good, and leaves it fit to be
// promoted. It waits until the voters can tell.
func (d *Splittable) StopReplication() {
	d.t.Helper()
	d.dropReplica()
	if d.cluster == nil {
		d.awaitLink("err")
	}
}

func (d *Splittable) dropReplica() {
	d.t.Helper()
	d.Replica.Must(d.t, "CONFIG", "SET", "masterauth", "wrong")
	d.Replica.Must(d.t, "CLIENT", "KILL", "TYPE", "master")
}

// Promote makes the replica the primary, and waits until the voters on its side
// say so. The two then swap their fields.
func (d *Splittable) Promote() {
	d.t.Helper()
	voters := d.Voters.Except(d.apart...)
	if d.cluster == nil {
		d.promoteBySentinel(voters)
	} else {
		d.promoteInCluster(voters)
	}
	d.Primary, d.Replica = d.Replica, d.Primary
}

// SplitSentinel starts a primary, a replica and three sentinels. The lines
// configure the first two.
func SplitSentinel(t testing.TB, lines ...string) *Splittable {
	t.Helper()
	d := newSplittable(t)
	node := func() *redistest.Server {
		front := proxy.Start(t, "")
		s := d.start(front, redistest.Config{Lines: append([]string{"repl-diskless-sync no", "replica-announce-port " + portOf(front.Addr())}, lines...)})
		d.senders[s] = sent(proxy.Word(portOf(front.Addr()))) // in REPLCONF listening-port
		return s
	}
	d.Primary, d.Replica = node(), node()
	primaryPort := portOf(d.Addr(d.Primary))
	d.Replica.Must(t, "REPLICAOF", "127.0.0.1", primaryPort)
	AwaitReplica(t, d.Primary, d.Replica)

	var addrs, greetings []string
	for range 3 {
		front := proxy.Start(t, "")
		s := d.start(front, redistest.Config{Sentinel: true, Lines: []string{
			"sentinel announce-port " + portOf(front.Addr()),
			// Three sentinels never make a quorum of four.
			fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 4", redistest.MasterName, primaryPort),
			fmt.Sprintf("sentinel down-after-milliseconds %s 5000", redistest.MasterName),
			fmt.Sprintf("sentinel failover-timeout %s 5000", redistest.MasterName),
		}})
		// Redis 6.2 lacks this, and takes ten seconds to notice a broken link.
		_, _ = s.Do("SENTINEL", "DEBUG", "INFO-PERIOD", "500", "TILT-TRIGGER", "60000")
		id := s.Must(t, "SENTINEL", "MYID").Str
		d.senders[s] = sent("sentinel-" + id[:8]) // in CLIENT SETNAME
		d.Voters, addrs = append(d.Voters, s), append(addrs, front.Addr())
		greetings = append(greetings, fmt.Sprintf("127.0.0.1,%s,%s,0,%s,127.0.0.1,%s,0", portOf(front.Addr()), id, redistest.MasterName, primaryPort))
	}
	for i, s := range d.Voters {
		for _, greeting := range slices.Delete(slices.Clone(greetings), i, i+1) { // it would count itself twice
			s.Must(t, "PUBLISH", "__sentinel__:hello", greeting)
		}
	}
	d.awaitLink("ok")
	d.URL = "redis+sentinel://" + strings.Join(addrs, ",") + "/" + redistest.MasterName
	return d
}

func (d *Splittable) start(front *proxy.Proxy, config redistest.Config) *redistest.Server {
	d.t.Helper()
	s := config.Start(d.t)
	front.Retarget(s.Addr)
	d.servers, d.fronts[s] = append(d.servers, s), front
	return s
}

// sent matches the connections on which text was sent.
func sent(text string) proxy.Match {
	return func(pk *proxy.Packet) bool { return proxy.Request(text)(pk) || pk.Conn.Sent(text) }
}

// awaitLink waits until every sentinel gives the replica's link this status.
func (d *Splittable) awaitLink(status string) {
	d.t.Helper()
	for _, s := range d.Voters {
		redistest.Eventually(d.t, "the sentinels to see the replica's link as "+status, func() bool {
			for _, r := range s.Must(d.t, "SENTINEL", "REPLICAS", redistest.MasterName).Elems {
				if r.Field("name").Str == d.Addr(d.Replica) && r.Field("flags").Str == "slave" {
					return r.Field("master-link-status").Str == status
				}
			}
			return false
		})
	}
}

func (d *Splittable) promoteBySentinel(voters redistest.Servers) {
	d.t.Helper()
	redistest.Eventually(d.t, "a sentinel to start a failover", func() bool {
		_, err := voters[0].Do("SENTINEL", "FAILOVER", redistest.MasterName)
		return err == nil
	})
	for _, s := range voters {
		redistest.Eventually(d.t, "the sentinels to name the new primary", func() bool {
			return s.Must(d.t, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", redistest.MasterName).At(1).Str == portOf(d.Addr(d.Replica))
		})
	}
}

// SplitCluster starts three primaries with a replica each, configured by the lines.
func SplitCluster(t testing.TB, lines ...string) *Splittable {
	t.Helper()
	d := newSplittable(t)
	d.cluster = redistest.ClusterConfig{Replicas: 1, Node: redistest.Config{Lines: lines}}.Start(t)
	shard, err := d.cluster.Shard("a")
	Must(t, err)
	d.URL, d.servers = d.cluster.URL(), d.cluster.Nodes
	d.Primary, d.Replica, d.Voters = shard.Primary, shard.Replicas[0], d.cluster.Primaries().Except(shard.Primary)

	for _, s := range d.servers {
		d.fronts[s] = proxy.Start(t, "127.0.0.1:"+strconv.Itoa(s.Port+10000))
		d.senders[s] = busSender(s.Must(t, "CLUSTER", "MYID").Str)
		s.Must(t, "CONFIG", "SET", "cluster-announce-bus-port", portOf(d.fronts[s].Addr()))
	}
	for _, s := range d.servers {
		redistest.Eventually(t, "the cluster's bus to go through the proxies", func() bool {
			table := s.Must(t, "CLUSTER", "NODES").Str
			return !strings.Contains(table, "disconnected") && !slices.ContainsFunc(d.servers.Except(s), func(peer *redistest.Server) bool {
				return !strings.Contains(table, peer.Addr+"@"+portOf(d.fronts[peer].Addr()))
			})
		})
	}
	Must(t, d.cluster.Settle()) // replicas reconnect to a primary whose ports change
	// A primary in a minority goes on taking writes for this long.
	for _, s := range d.servers {
		s.Must(t, "CONFIG", "SET", "cluster-node-timeout", strconv.FormatInt(time.Minute.Milliseconds(), 10))
	}
	return d
}

// busSender matches the messages of the cluster's bus that a node has sent.
func busSender(id string) proxy.Match {
	const senderOffset = 40
	return func(pk *proxy.Packet) bool {
		return len(pk.Data) > senderOffset && bytes.HasPrefix(pk.Data[senderOffset:], []byte(id))
	}
}

func (d *Splittable) promoteInCluster(voters redistest.Servers) {
	d.t.Helper()
	Must(d.t, d.cluster.Failover(d.Replica, "FORCE"))
	for _, s := range voters {
		redistest.Eventually(d.t, "the cluster to name the new primary", func() bool {
			_, err := s.Do("EXISTS", "a")
			return err != nil && strings.HasSuffix(err.Error(), d.Replica.Addr)
		})
	}
}

// AwaitReplica waits until a primary's only replica has confirmed a write. It
// needs neither WAIT nor INFO.
func AwaitReplica(t testing.TB, primary, replica *redistest.Server) {
	t.Helper()
	redistest.Eventually(t, "the replica to be in sync", func() bool {
		primary.Must(t, "SET", "{a}offset", "", "PX", "1")
		offset := primary.Must(t, "ROLE").At(2).At(0).At(2).Str
		return offset != "" && offset != "0" && replica.Must(t, "ROLE").At(3).Str == "connected"
	})
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // the harness made it
	return port
}
