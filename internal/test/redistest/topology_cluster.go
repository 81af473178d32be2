package redistest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

const (
	shards = 3
	slots  = 16384
)

// ClusterConfig describes a cluster of three primaries.
type ClusterConfig struct {
	Replicas    int           // of each primary
	NodeTimeout time.Duration // of silence, before a node counts as dead; 2 s if zero
	Node        Config        // with TLS, the nodes speak it to each other too
}

// Cluster is three primaries and their replicas. Its methods pass over nodes
// that were killed, but hang on one that is paused.
type Cluster struct {
	Nodes Servers // the first three start as the primaries, in the order of their slots

	replicas int
	ids      map[*Server]string
}

// Shard is a primary and the replicas that the cluster lists for it.
type Shard struct {
	Primary  *Server
	Replicas Servers
}

// Start runs the cluster for the length of a test.
func (c ClusterConfig) Start(t T) *Cluster {
	t.Helper()
	Require(t)
	return forTest(t, c.Launch)
}

// Launch runs the cluster and waits until it serves, which Redis delays for two
// seconds. The caller must Close it.
func (c ClusterConfig) Launch() (*Cluster, error) {
	cluster := &Cluster{replicas: c.Replicas, ids: map[*Server]string{}}
	if err := cluster.launch(c); err != nil {
		cluster.Close()
		return nil, fmt.Errorf("starting a cluster: %w", err)
	}
	return cluster, nil
}

func (c *Cluster) launch(config ClusterConfig) error {
	node := config.Node.replicating().with(
		"cluster-enabled yes",
		"cluster-node-timeout "+millis(cmp.Or(config.NodeTimeout, 2*time.Second)),
		"cluster-replica-validity-factor 0",
		"cluster-allow-replica-migration no")
	if node.TLS != nil {
		node = node.with("tls-cluster yes", "tls-replication yes")
	}
	if err := c.Nodes.add(shards*(1+c.replicas), node); err != nil {
		return err
	}
	for i := range c.Nodes {
		if err := c.join(i); err != nil {
			return err
		}
	}
	for i, replica := range c.Nodes[shards:] {
		// The command is refused until the replica has met its primary.
		err := await(func() error {
			_, err := replica.Do("CLUSTER", "REPLICATE", c.ids[c.Nodes[i%shards]])
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.Settle()
}

// join gives node i its share of the slots and has it meet the nodes before it.
func (c *Cluster) join(i int) error {
	// Distinct epochs spare the nodes a round of resolving collisions.
	commands := [][]string{{"CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i + 1)}}
	if i < shards {
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / shards; slot < (i+1)*slots/shards; slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		commands = append(commands, add)
	}
	for _, peer := range c.Nodes[:i] {
		commands = append(commands, append([]string{"CLUSTER", "MEET"}, peer.peerAddr()...))
	}
	id, err := c.Nodes[i].Session(append(commands, []string{"CLUSTER", "MYID"})...)
	c.ids[c.Nodes[i]] = id.Str
	return err
}

// peerAddr returns the host and port by which other nodes know s.
func (s *Server) peerAddr() []string {
	host, port, _ := net.SplitHostPort(cmp.Or(s.TLSAddr, s.Addr)) // both are well formed
	return []string{host, port}
}

// URL returns a redis:// URL with the first node as the only seed.
func (c *Cluster) URL() string { return c.Nodes[0].URL() }

// Shard returns the nodes that serve a key.
func (c *Cluster) Shard(key string) (Shard, error) {
	slot, err := c.ask("CLUSTER", "KEYSLOT", key)
	if err != nil {
		return Shard{}, err
	}
	ranges, err := c.ask("CLUSTER", "SLOTS")
	if err != nil {
		return Shard{}, err
	}
	for _, r := range ranges.Elems {
		if r.At(0).Int <= slot.Int && slot.Int <= r.At(1).Int {
			return c.shardOf(r)
		}
	}
	return Shard{}, fmt.Errorf("no node serves slot %d", slot.Int)
}

// shardOf reads one range of CLUSTER SLOTS.
func (c *Cluster) shardOf(slotRange resp.Value) (Shard, error) {
	var nodes Servers
	for _, entry := range slotRange.Elems[2:] {
		node, err := c.Nodes.at(strconv.FormatInt(entry.At(1).Int, 10))
		if err != nil {
			return Shard{}, err
		}
		nodes = append(nodes, node)
	}
	return Shard{Primary: nodes[0], Replicas: nodes[1:]}, nil
}

// ask returns the reply of the first node that gives one.
func (c *Cluster) ask(args ...string) (reply resp.Value, err error) {
	for _, node := range c.Nodes {
		if reply, err = node.Do(args...); err == nil {
			break
		}
	}
	return reply, err
}

// Do sends a command to the primary that serves key.
func (c *Cluster) Do(key string, args ...string) (resp.Value, error) {
	shard, err := c.Shard(key)
	if err != nil {
		return resp.Value{}, err
	}
	return shard.Primary.Do(args...)
}

// Primaries returns the nodes that take themselves for primaries.
func (c *Cluster) Primaries() Servers {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(s *Server) bool { return !s.IsPrimary() })
}

// Failover runs CLUSTER FAILOVER on a replica, with FORCE or TAKEOVER if given,
// and waits until it is a primary.
func (c *Cluster) Failover(replica *Server, option ...string) error {
	return await(func() error {
		if replica.IsPrimary() {
			return nil
		}
		if _, err := replica.Do(append([]string{"CLUSTER", "FAILOVER"}, option...)...); err != nil {
			return err
		}
		// Redis gives up after five seconds, as when the voters have just voted.
		if !Poll(5*time.Second, replica.IsPrimary) {
			return fmt.Errorf("%s was not elected", replica.Addr)
		}
		return nil
	})
}

// Settle waits until every node serves and agrees on who has which slots, and
// every primary has all its replicas in sync.
func (c *Cluster) Settle() error {
	return await(func() error {
		var first string
		for _, node := range c.Nodes {
			layout, err := c.layout(node)
			if err != nil {
				return err
			}
			if first = cmp.Or(first, layout); layout != first {
				return fmt.Errorf("%s sees\n%sand the first node sees\n%s", node.Addr, layout, first)
			}
		}
		for _, primary := range c.Primaries() {
			if err := primary.replicated(c.replicas); err != nil {
				return err
			}
		}
		return nil
	})
}

// layout describes who has which slots in which epoch, and fails if the node sees a flaw.
func (c *Cluster) layout(node *Server) (string, error) {
	info, err := node.Do("CLUSTER", "INFO")
	if err != nil {
		return "", err
	}
	if !strings.Contains(info.Str, "cluster_state:ok") {
		return "", fmt.Errorf("%s says the cluster is down", node.Addr)
	}
	ranges, err := node.Do("CLUSTER", "SLOTS")
	if err != nil {
		return "", err
	}
	var lines []string
	for _, r := range ranges.Elems {
		shard, err := c.shardOf(r)
		if err != nil {
			return "", err
		}
		if len(shard.Replicas) != c.replicas {
			return "", fmt.Errorf("%s sees %d replicas of %s", node.Addr, len(shard.Replicas), shard.Primary.Addr)
		}
		lines = append(lines, fmt.Sprintf("%d-%d %s\n", r.At(0).Int, r.At(1).Int, shard.Primary.Addr))
	}
	slices.Sort(lines)
	// A node that is behind in this takes a slot under an old epoch, and loses it.
	_, epoch, _ := strings.Cut(info.Str, "cluster_current_epoch:")
	epoch, _, _ = strings.Cut(epoch, "\r")
	return strings.Join(lines, "") + "in epoch " + epoch + "\n", nil
}

// Close stops every node.
func (c *Cluster) Close() { c.Nodes.Close() }

// Move is a slot on its way from one primary to another.
type Move struct {
	From, To *Server

	cluster *Cluster
	slot    string
}

// BeginMove marks the slot of key as migrating to another primary. No key has
// moved yet.
func (c *Cluster) BeginMove(key string) (*Move, error) {
	shard, err := c.Shard(key)
	if err != nil {
		return nil, err
	}
	slot, err := shard.Primary.Do("CLUSTER", "KEYSLOT", key)
	if err != nil {
		return nil, err
	}
	m := &Move{From: shard.Primary, To: c.Primaries().Except(shard.Primary)[0], cluster: c, slot: strconv.FormatInt(slot.Int, 10)}
	if err := m.set(m.To, "IMPORTING", m.From); err != nil {
		return nil, err
	}
	return m, m.set(m.From, "MIGRATING", m.To)
}

func (m *Move) set(on *Server, state string, node *Server) error {
	_, err := on.Do("CLUSTER", "SETSLOT", m.slot, state, m.cluster.ids[node])
	return err
}

// Migrate moves these keys of the slot, and leaves the rest.
func (m *Move) Migrate(keys ...string) error {
	command := slices.Concat([]string{"MIGRATE"}, m.To.peerAddr(), []string{"", "0", millis(Patience)})
	if m.To.Password != "" {
		command = append(command, "AUTH", m.To.Password)
	}
	_, err := m.From.Do(slices.Concat(command, []string{"KEYS"}, keys)...)
	return err
}

// Finish moves the remaining keys and hands the slot over.
func (m *Move) Finish() error {
	for {
		left, err := m.From.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "100")
		if err != nil {
			return err
		}
		if len(left.Elems) == 0 {
			break
		}
		var keys []string
		for _, key := range left.Elems {
			keys = append(keys, key.Str)
		}
		if err := m.Migrate(keys...); err != nil {
			return err
		}
	}
	// The target goes first, or the two would redirect to each other.
	err := m.set(m.To, "NODE", m.To)
	for _, primary := range m.cluster.Primaries().Except(m.To) {
		err = errors.Join(err, m.set(primary, "NODE", m.To))
	}
	return err
}
