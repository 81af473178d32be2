package deployment

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// In each of these tests, the rival has seen no reason to distrust the new primary.

// resolver is a client with DNS of its own for plainURL.
type resolver struct {
	*harness.Network
	mutex *lock.Mutex
}

func dialVia(t *testing.T, config lock.Config, server string, lease time.Duration) resolver {
	t.Helper()
	network := harness.NewNetwork(t)
	network.Point(hostName, server)
	config.Dialer = network.Dial
	c := harness.DialWith(t, config, plainURL)
	t.Cleanup(network.Reset) // so that closing it waits for nothing
	return resolver{network, c.Mutex("a", lock.Lease(lease))}
}

// wantPassesOn checks that the rival gets the lock, and only after h has ended.
func wantPassesOn(t *testing.T, h *lock.Held, rival *lock.Mutex) {
	t.Helper()
	var err error
	if !redistest.Poll(2*redistest.Patience, func() bool {
		_, err = rival.TryLock(t.Context())
		return err == nil
	}) {
		t.Fatalf("the lock did not pass on: %v", err)
	}
	if h.Err() == nil {
		t.Errorf("two holders, and the first has %v of its lease left", time.Until(h.Expiry()))
	}
}

// dropOut breaks a replica's link for good.
func dropOut(t *testing.T, replica *redistest.Server) {
	t.Helper()
	replica.Must(t, "CONFIG", "SET", "masterauth", "wrong")
	replica.Must(t, "CLIENT", "KILL", "TYPE", "master")
}

func TestLeaseLongerThanTheQuarantineAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s, config := redistest.Start(t), lock.Config{Quarantine: 2 * time.Second}
	holder, rival := dialVia(t, config, s.Addr, 80*time.Second), dialVia(t, config, s.Addr, 80*time.Second)
	h := harness.TakeEventually(t, holder.mutex)
	holder.Confine()
	harness.Must(t, s.Restart())
	wantPassesOn(t, h, rival.mutex)
}

func TestLateDNSWithTheOldPrimaryAliveAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const lease = 8 * time.Second
	old, successor := replicatedPair(t)
	holder, rival := dialVia(t, lock.Config{}, old.Addr, lease), dialVia(t, lock.Config{}, old.Addr, lease)

	successor.Must(t, "REPLICAOF", "NO", "ONE")
	rival.Point(hostName, successor.Addr)
	rival.Reset()
	h := harness.TakeEventually(t, holder.mutex)
	wantOn(t, old, "a", h)
	late := time.AfterFunc(time.Second, func() { holder.Point(hostName, successor.Addr) })
	defer late.Stop()
	wantPassesOn(t, h, rival.mutex)
}

// The other replica goes on confirming the holder's renewals.
func TestPromotionOfAReplicaThatTheHolderNeverSawAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, replicas := redistest.Config{}.StartReplicated(t, 2)
	dropOut(t, replicas[0])
	holder := dialVia(t, lock.Config{}, old.Addr, contestLease)
	h := harness.TakeEventually(t, holder.mutex)

	replicas[0].Must(t, "REPLICAOF", "NO", "ONE")
	holder.Point(hostName, replicas[0].Addr)
	holder.Confine(old.Addr)
	wantPassesOn(t, h, dialVia(t, lock.Config{}, replicas[0].Addr, contestLease).mutex)
}

func TestPromotionOfAReplicaThatOnlyTheHolderSawStallAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, successor := replicatedPair(t)
	holder := dialVia(t, lock.Config{}, old.Addr, failoverLease)
	dropOut(t, successor)
	h := harness.TakeEventually(t, holder.mutex)

	holder.Confine()
	old.Kill()
	successor.Must(t, "REPLICAOF", "NO", "ONE")
	wantPassesOn(t, h, dialVia(t, lock.Config{}, successor.Addr, failoverLease).mutex)
}

// without returns the address of a proxy to s that hides one field of INFO.
func without(t *testing.T, s *redistest.Server, field string) string {
	p := proxy.Start(t, s.Addr)
	p.On(proxy.ReplyTo("INFO"), proxy.Rewrite("\n"+field+":", "\n"+strings.ToUpper(field)+":"))
	return p.Addr()
}

// As on ElastiCache Serverless.
func TestEvictionByAnUnstatedPolicyAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, redistest.Evicting("volatile-lru")...)
	addr := without(t, s, "maxmemory_policy")
	holder, rival := dialVia(t, lock.Config{}, addr, contestLease), dialVia(t, lock.Config{}, addr, contestLease)
	h := harness.TakeEventually(t, holder.mutex)
	holder.Confine()
	s.Evict(t)
	wantPassesOn(t, h, rival.mutex)
}

// As on Dragonfly.
func TestRestartOfAServerWithNoRunIDAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	addr := without(t, s, "run_id")
	holder, rival := dialVia(t, lock.Config{}, addr, contestLease), dialVia(t, lock.Config{}, addr, contestLease)
	h := harness.TakeEventually(t, holder.mutex)
	holder.Confine()
	harness.Must(t, s.Restart())
	wantPassesOn(t, h, rival.mutex)
}

func TestSlotThatMovesToAShardWithAStalledReplicaAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const lease = 10 * time.Second
	cluster, network := redistest.ClusterConfig{Replicas: 1, NodeTimeout: 10 * time.Second}.Start(t), harness.NewNetwork(t)
	from, to := shardOf(t, cluster, "a"), shardOf(t, cluster, "b")
	holder := harness.DialWith(t, lock.Config{Dialer: network.Dial}, cluster.URL())
	t.Cleanup(network.Reset)
	h := harness.TakeEventually(t, holder.Mutex("a", lock.Lease(lease)))
	network.Confine()

	harness.Must(t, to.Replicas[0].Stall())
	moveAtOnce(t, cluster, from.Primary, to)
	harness.Must(t, cluster.Failover(to.Replicas[0], "FORCE"))
	harness.Must(t, to.Replicas[0].Unstall())
	wantPassesOn(t, h, harness.Dial(t, cluster.URL()).Mutex("a", lock.Lease(lease)))
}

// moveAtOnce moves the slot of "a" in one step, or where the server cannot, in the
// old way but quickly. It waits until the new shard's replica knows.
func moveAtOnce(t *testing.T, cluster *redistest.Cluster, from *redistest.Server, to redistest.Shard) {
	t.Helper()
	slot := strconv.FormatInt(from.Must(t, "CLUSTER", "KEYSLOT", "a").Int, 10)
	_, redis := to.Primary.Do("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
	_, valkey := from.Do("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", to.Primary.Must(t, "CLUSTER", "MYID").Str)
	if redis != nil && valkey != nil {
		move, err := cluster.BeginMove("a")
		harness.Must(t, err)
		harness.Must(t, move.Finish())
	}
	_, port, _ := net.SplitHostPort(to.Primary.Addr)
	redistest.Eventually(t, "the slot to move", func() bool {
		_, err := to.Replicas[0].Do("EXISTS", "a")
		return err != nil && strings.HasSuffix(err.Error(), ":"+port)
	})
}

// The holder's key runs out on the old primary, since it renews on the new one.
// Only then does the rival's request, sent before the failover, arrive there.
func TestAcquireThatRunsLongAfterAFailoverAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const lease = 12 * time.Second
	old, successor := replicatedPair(t)
	config := lock.Config{Replicas: lock.NoReplicas, Timeout: redistest.Patience, Retries: -1}
	holder, rival := dialVia(t, config, old.Addr, lease), dialVia(t, config, old.Addr, lease)
	h := harness.TakeEventually(t, holder.mutex)
	runsOut := time.Now().Add(lease)
	time.Sleep(lease / 4) // nearly until the first renewal

	delayed := rival.Route(old.Addr).Once(proxy.Request(proxy.Word("acquire")), proxy.Delay(time.Until(runsOut)+200*time.Millisecond))
	outcome := make(chan error, 1)
	go func() {
		_, err := rival.mutex.TryLock(t.Context())
		outcome <- err
	}()
	redistest.Eventually(t, "the rival to ask", delayed.Fired)
	successor.Must(t, "REPLICAOF", "NO", "ONE")
	rival.Point(hostName, successor.Addr)
	holder.Point(hostName, successor.Addr)
	holder.Reset()

	if redistest.Receive(t, "the rival's answer", outcome) == nil {
		t.Error("two holders")
	}
	harness.Must(t, h.Err())
}
