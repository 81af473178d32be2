package deployment

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

// spread has a name for each primary of a new cluster, in their order.
var spread = []string{"b", "c", "a"}

func TestNamesWithBracesWorkOrAreRefusedCleanly(t *testing.T) {
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	a, b := harness.Dial(t, cluster.URL()), harness.Dial(t, cluster.URL())
	kinds := map[string]func(*lock.Client, string) *lock.Mutex{
		"mutex":     func(c *lock.Client, name string) *lock.Mutex { return c.Mutex(name) },
		"fenced":    func(c *lock.Client, name string) *lock.Mutex { return c.Mutex(name, lock.Fenced()) },
		"fair":      func(c *lock.Client, name string) *lock.Mutex { return c.Mutex(name, lock.Fair()) },
		"writer":    func(c *lock.Client, name string) *lock.Mutex { return c.RWMutex(name).Writer() },
		"semaphore": func(c *lock.Client, name string) *lock.Mutex { return c.Semaphore(name, 1) },
	}
	for _, name := range []string{"a", "{a}b", "a{b", "a}b", "{}a", "a{}{b}"} {
		for kind, open := range kinds {
			t.Run(kind+" "+name, func(t *testing.T) {
				primary := shardOf(t, cluster, name).Primary
				h, err := open(a, name).TryLock(t.Context())
				switch {
				case err == nil:
					harness.WantBusy(t, open(b, name))
					harness.Release(t, h)
				case name == "a" || name == "{a}b":
					t.Fatal(err)
				default: // Redisson's names for the other keys fall in other slots
					harness.WantFailure(t, err, name)
				}
				if primary.Exists(t, name) {
					t.Error("the key was left behind")
				}
			})
		}
	}
}

func TestLeasesSurviveAProxyThatHidesItsSlots(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	// A cluster of one, which the proxy passes off as a plain server.
	node := redistest.Start(t, "cluster-enabled yes")
	addSlots := []string{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		addSlots = append(addSlots, strconv.Itoa(slot))
	}
	node.Must(t, addSlots...)
	redistest.Eventually(t, "the node to serve", func() bool {
		return strings.Contains(node.Must(t, "CLUSTER", "INFO").Str, "cluster_state:ok")
	})
	p := proxy.Start(t, node.Addr)
	isReply := func(pk *proxy.Packet) bool { return pk.Reply }
	p.On(isReply, proxy.Rewrite("$7\r\ncluster\r\n", "$10\r\nstandalone\r\n"))
	p.On(isReply, proxy.Rewrite("_mode:cluster", "_gone:cluster"))
	p.On(isReply, proxy.Rewrite("cluster_enabled:1", "cluster_enabled:0"))
	p.On(proxy.Request("CLUSTER"), proxy.Rewrite("CLUSTER", "UNKNOWN"))
	refused := p.On(func(pk *proxy.Packet) bool { return strings.Contains(string(pk.Data), "-CROSSSLOT") }, proxy.Pass)

	c := harness.Dial(t, p.URL())
	var holds []*lock.Held
	for i := range 100 {
		holds = append(holds, harness.Take(t.Context(), t, c.Mutex(fmt.Sprint("name", i), lock.Lease(lease))))
	}
	harness.WantHeldFor(t, 3*lease, holds...)
	for _, h := range holds {
		harness.Release(t, h)
	}
	if !refused.Fired() {
		t.Error("no batch crossed slots, so nothing was tested")
	}
}

func TestMutexWorksThroughoutASlotMove(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	a, b := harness.Dial(t, cluster.URL()), harness.Dial(t, cluster.URL())
	h := harness.Take(t.Context(), t, a.Mutex("a", lock.Lease(lease)))
	staying := harness.Take(t.Context(), t, a.Mutex("{a}staying"))
	moving := harness.Take(t.Context(), t, a.Mutex("{a}moving"))
	waiter := harness.Wait(t.Context(), b.Mutex("a"))
	harness.AwaitWaiter(t, shardOf(t, cluster, "a").Primary.Endpoint, "a")

	move, err := cluster.BeginMove("a")
	harness.Must(t, err)
	harness.WantHeldFor(t, lease, h)
	harness.Must(t, move.Migrate("a", "{a}moving"))
	harness.WantHeldFor(t, lease, h, moving)
	harness.WantBusy(t, b.Mutex("{a}moving"))
	harness.Release(t, staying)
	harness.Release(t, moving)
	harness.Release(t, harness.Take(t.Context(), t, b.Mutex("{a}moving")))
	harness.Must(t, move.Finish())
	harness.WantHeldFor(t, lease, h)

	harness.AwaitWaiter(t, move.To.Endpoint, "a")
	harness.Release(t, h)
	wantOn(t, move.To, "a", waiter.Held(t))
}

// A lease that passes between local waiters is checked and released wherever its
// key is by then.
func TestHandOversWithinAClientSurviveSlotMoves(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	m := harness.Dial(t, cluster.URL()).Mutex("a")
	var inside, turns atomic.Int64
	turn := func(context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			return errors.New("two holders")
		}
		time.Sleep(time.Millisecond)
		turns.Add(1)
		return nil
	}
	var contenders sync.WaitGroup
	defer contenders.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 4 {
		contenders.Go(func() {
			for ctx.Err() == nil {
				if err := m.Do(ctx, turn); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	awaitTurns := func() {
		enough := turns.Load() + 10
		redistest.Eventually(t, "more turns", func() bool { return turns.Load() >= enough })
	}

	for i := range 10 {
		move, err := cluster.BeginMove("a")
		harness.Must(t, err)
		awaitTurns()
		if i%2 == 0 {
			harness.Must(t, move.Migrate("a"))
			awaitTurns()
		}
		harness.Must(t, move.Finish())
		harness.Must(t, cluster.Settle())
		awaitTurns()
	}
}

// The lock and its counter are in one slot but on two nodes, where no script
// can have both.
func TestFencedLockWaitsForItsSlotToFinishMoving(t *testing.T) {
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, cluster.URL()).Mutex("a", lock.Fenced(), lock.Lease(lease)))
	waiter := harness.Wait(t.Context(), harness.Dial(t, cluster.URL()).Mutex("a", lock.Fenced()))
	harness.AwaitWaiter(t, shardOf(t, cluster, "a").Primary.Endpoint, "a")

	move, err := cluster.BeginMove("a")
	harness.Must(t, err)
	harness.Must(t, move.Migrate("a"))
	newcomer := harness.Wait(t.Context(), harness.Dial(t, cluster.URL()).Mutex("{a}new", lock.Fenced()))
	harness.WantHeldFor(t, lease, h)
	harness.Must(t, move.Finish())

	wantOn(t, move.To, "{a}new", newcomer.Held(t))
	wantHandover(t, move.To, h, waiter)
}

// failScripts has the server answer each script with an error. Other commands
// can share a packet with a script, and must still get their own replies.
func failScripts(text string) proxy.Action {
	return func(pk *proxy.Packet) {
		commands := resp.NewReader(bytes.NewReader(pk.Data))
		pk.Data = nil
		for command, err := commands.Read(); err == nil; command, err = commands.Read() {
			var args []string
			for _, arg := range command.Elems {
				args = append(args, arg.Str)
			}
			if args[0] == "EVALSHA" {
				args = []string{"EVAL", "return {err = ARGV[1]}", "0", text}
			}
			pk.Data = resp.AppendCommand(pk.Data, args...)
		}
	}
}

func TestEndlessRedirectsArePacedAndThenFail(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	network := harness.StartRoutes(t, cluster.Nodes...)
	c := harness.DialWith(t, lock.Config{Dialer: network.Dial}, cluster.URL())
	slot := cluster.Nodes[0].Must(t, "CLUSTER", "KEYSLOT", "a").Int
	var redirects []*proxy.Rule
	for i, node := range cluster.Nodes {
		next := cluster.Nodes[(i+1)%len(cluster.Nodes)]
		moved := failScripts(fmt.Sprintf("MOVED %d %s", slot, next.Addr))
		redirects = append(redirects, network[node.Addr].On(proxy.Request(proxy.Word("acquire")), moved))
	}

	start := time.Now()
	harness.WantFailure(t, harness.Wait(t.Context(), c.Mutex("a")).Err(t), "MOVED")
	harness.WantWithin(t, "time to fail", time.Since(start), 100*time.Millisecond, redistest.Patience)
	requests := 0
	for _, rule := range redirects {
		requests += rule.Hits()
	}
	if requests < 2 || requests > 40 {
		t.Errorf("sent %d requests, want a few", requests)
	}
}

func TestDarkNodeDelaysNoOtherNodesRenewals(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	network := harness.StartRoutes(t, cluster.Nodes...)
	c := harness.DialWith(t, lock.Config{Dialer: network.Dial}, cluster.URL())
	var holds []*lock.Held
	for i, name := range spread {
		holds = append(holds, harness.Take(t.Context(), t, c.Mutex(name, lock.Lease(lease))))
		wantOn(t, cluster.Nodes[i], name, holds[i])
	}

	network[cluster.Nodes[0].Addr].Blackhole() // the seed
	harness.WantHeldFor(t, 3*lease, holds[1:]...)
	harness.WantErr(t, holds[0].Err(), lock.ErrLost)
}

func TestHolderAndWaiterFollowAClusterFailover(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for name, failOver := range map[string]func(*testing.T, *redistest.Cluster, redistest.Shard){
		"planned": func(t *testing.T, c *redistest.Cluster, shard redistest.Shard) {
			harness.Must(t, c.Failover(shard.Replicas[0]))
		},
		"the primary dies": func(t *testing.T, _ *redistest.Cluster, shard redistest.Shard) {
			shard.Primary.Kill()
			redistest.Eventually(t, "an election", shard.Replicas[0].IsPrimary)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.ClusterConfig{Replicas: 1}.Start(t)
			shard := shardOf(t, cluster, "a")
			seed := shard.Primary.URL()
			m := harness.Dial(t, seed).Mutex("a", lock.Fenced(), survivor)
			h := harness.Take(t.Context(), t, m)
			waiter := harness.Wait(t.Context(), harness.Dial(t, seed).Mutex("a", lock.Fenced(), survivor))
			harness.AwaitWaiter(t, shard.Primary.Endpoint, "a")

			failOver(t, cluster, shard)
			// Unlock waits for one Timeout only. By then the holder must have found
			// the new primary, and that must not take slow peers for a cluster that is down.
			redistest.Eventually(t, "the cluster to serve the holder", func() bool {
				_, err := m.Status(t.Context())
				return err == nil
			})
			shard.Replicas[0].Must(t, "CONFIG", "SET", "cluster-node-timeout", "60000")
			wantHandover(t, shard.Replicas[0], h, waiter)
		})
	}
}

func TestLockWaitsOutAClusterThatIsDown(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, cluster.URL()).Mutex("a", lock.Fenced()))
	other := harness.Dial(t, cluster.URL())
	waiter := harness.Wait(t.Context(), other.Mutex("a", lock.Fenced()))
	primary := shardOf(t, cluster, "a").Primary
	harness.AwaitWaiter(t, primary.Endpoint, "a")

	cluster.Nodes[1].Kill()
	redistest.Eventually(t, "CLUSTERDOWN", func() bool {
		_, err := primary.Do("EXISTS", "a")
		return err != nil
	})
	_, err := other.Mutex("{a}other").TryLock(t.Context())
	harness.WantFailure(t, err, "CLUSTERDOWN")

	harness.Must(t, cluster.Nodes[1].Restart())
	harness.Must(t, cluster.Settle())
	wantHandover(t, primary, h, waiter)
}

func TestAnyLiveSeedLeadsToTheWholeCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1}.Start(t)
	dead := proxy.Start(t, cluster.Nodes[0].Addr)
	dead.Refuse()
	replica := cluster.Nodes[len(cluster.Nodes)-1]
	for _, url := range []string{
		"redis://" + dead.Addr() + "," + replica.Addr,
		"redis://" + dead.Addr() + "?addr=" + replica.Addr,
	} {
		c := harness.Dial(t, url)
		for i, name := range spread {
			h := harness.Take(t.Context(), t, c.Mutex(name))
			wantOn(t, cluster.Nodes[i], name, h)
			harness.Release(t, h)
		}
	}
}

// Nodes announce IP addresses, which the certificate does not have.
func TestClusterNodesAreVerifiedUnderTheSeedsName(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t, "localhost")
	node := redistest.Config{TLS: ca, Lines: []string{"tls-auth-clients yes"}}
	cluster := redistest.ClusterConfig{Node: node}.Start(t)
	config := lock.Config{TLS: &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{ca.Certificate}}}
	byAddress := "rediss://" + cluster.Nodes[0].TLSAddr

	c := harness.DialWith(t, config, strings.Replace(byAddress, "127.0.0.1", "localhost", 1))
	for i, name := range spread {
		wantOn(t, cluster.Nodes[i], name, harness.Take(t.Context(), t, c.Mutex(name)))
	}
	_, err := config.Dial(t.Context(), byAddress)
	harness.WantFailure(t, err, "certificate")
}
