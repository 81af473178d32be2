package deployment

import (
	"context"
	"errors"
	"net"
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
)

// longestPause keeps c busy across an event, and returns the longest time between
// two grants. It fails if they do not resume well before a quarantine would end.
func longestPause(t *testing.T, c *lock.Client, event func()) (longest time.Duration) {
	t.Helper()
	var grants atomic.Int64
	var busy sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer busy.Wait()
	defer stop()
	busy.Go(func() {
		for last := time.Now(); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if h, err := c.Mutex("{a}busy").Lock(ctx); err == nil {
				longest, last = max(longest, time.Since(last)), time.Now()
				grants.Add(1)
				_ = h.Unlock() // the next Lock waits for one that fails
			}
		}
	})
	awaitGrants := func() {
		enough := grants.Load() + 20
		redistest.Eventually(t, "grants", func() bool { return grants.Load() >= enough })
	}
	awaitGrants()
	event()
	awaitGrants()
	stop()
	busy.Wait()
	t.Logf("the longest pause was %v", longest.Round(time.Millisecond))
	return longest
}

// wantNoQuarantine checks that a hold outlives a handover, and that an old and a
// new client get locks afterwards.
func wantNoQuarantine(t *testing.T, config lock.Config, url string, handOver func()) {
	t.Helper()
	veteran := harness.DialWith(t, config, url)
	h := harness.TakeEventually(t, veteran.Mutex("a", survivor))
	longestPause(t, veteran, handOver)

	newcomer := harness.DialWith(t, config, url)
	awaitBusy(t, newcomer.Mutex("a"))
	harness.AwaitRenewal(t, h, survivorLease)
	harness.Release(t, h)
	harness.Release(t, harness.TakeEventually(t, newcomer.Mutex("a")))
}

func TestHandoverOnAPlainURLHasNoQuarantine(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"to the replica", "to a replica that has replaced it", "and back"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			old, successor := replicatedPair(t)
			network := harness.NewNetwork(t)
			network.Point(hostName, old.Addr)
			handOver := func(from, to *redistest.Server) {
				from.Must(t, "FAILOVER")
				redistest.Eventually(t, "the handover", to.IsPrimary)
				network.Point(hostName, to.Addr)
			}
			wantNoQuarantine(t, lock.Config{Dialer: network.Dial}, plainURL, func() {
				if way == "to a replica that has replaced it" {
					retired := successor
					successor = redistest.Start(t)
					harness.Must(t, successor.Follow(old))
					harness.Must(t, old.AwaitReplicas(2))
					retired.Kill()
				}
				if handOver(old, successor); way == "and back" {
					redistest.Eventually(t, "the pause to be lifted", func() bool {
						return successor.Hash(t, "holdfast_leases:term")["state"] == "lifted"
					})
					harness.Must(t, successor.AwaitReplicas(1))
					handOver(successor, old)
				}
			})
		})
	}
}

func TestClusterHandoverHasNoQuarantine(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for name, lines := range map[string][]string{
		"as usual":                nil,
		"at an announced address": {"bind 127.0.0.1 127.0.0.2", "cluster-announce-ip 127.0.0.2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if probe, err := net.Listen("tcp", "127.0.0.2:0"); err == nil {
				probe.Close()
			} else if lines != nil {
				t.Skip("needs a second loopback address")
			}
			cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: 10 * time.Second, Node: redistest.Config{Lines: lines}}.Start(t)
			shard := shardOf(t, cluster, "a")
			wantNoQuarantine(t, lock.Config{}, cluster.URL(), func() { harness.Must(t, cluster.Failover(shard.Replicas[0])) })
		})
	}
}

func TestTrustedReplicaHasNoQuarantine(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.DialWith(t, lock.Config{TrustReplicas: true}, d.URL)
		h := harness.TakeEventually(t, c.Mutex("a"))
		d.Primary.Kill()
		d.Promote()
		harness.Release(t, harness.TakeEventually(t, c.Mutex("{a}other")))
		awaitBusy(t, harness.Dial(t, d.URL+"?trust_replicas=true").Mutex("a"))
		harness.Must(t, h.Err())

		// It is that client's choice alone.
		_, err := harness.Dial(t, d.URL).Mutex("{a}other").TryLock(t.Context())
		if !errors.As(err, new(*lock.QuarantineError)) {
			t.Errorf("a client that trusts no replica got %v, want a quarantine", err)
		}
	})
}

// The hold has as little left as one with the default lease can have.
func TestHoldOutlivesACrashFailoverOfTenSeconds(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const lease = 19 * time.Second
	old, successor := replicatedPair(t)
	holder := dialVia(t, lock.Config{}, old.Addr, lease)
	h := harness.TakeEventually(t, holder.mutex)
	old.Kill()
	time.Sleep(10 * time.Second)
	successor.Must(t, "REPLICAOF", "NO", "ONE")
	holder.Point(hostName, successor.Addr)
	harness.AwaitRenewal(t, h, lease)
}

func TestGrantsResumeWithoutAReplicaThatFails(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server, *proxy.Proxy){
		"dead":          func(replica *redistest.Server, _ *proxy.Proxy) { replica.Kill() },
		"silent":        func(_ *redistest.Server, link *proxy.Proxy) { link.Blackhole() },
		"700 ms behind": func(_ *redistest.Server, link *proxy.Proxy) { link.On(proxy.Any, proxy.Delay(350*time.Millisecond)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica := redistest.Start(t, "repl-diskless-sync no"), redistest.Start(t)
			link := proxy.Start(t, primary.Addr)
			replica.Must(t, "REPLICAOF", "127.0.0.1", strings.TrimPrefix(link.Addr(), "127.0.0.1:"))
			harness.AwaitReplica(t, primary, replica)
			primary.Must(t, "HSET", "taken", "another holder", "1")
			c := harness.Dial(t, primary.URL())
			h := harness.TakeEventually(t, c.Mutex("a", survivor))
			// From Redis 8, WAIT always succeeds after a try that is refused.
			ctx, stop := context.WithCancel(t.Context())
			var refused sync.WaitGroup
			defer refused.Wait()
			defer stop()
			refused.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
					_, _ = c.Mutex("taken").TryLock(ctx)
				}
			})
			if pause := longestPause(t, c, func() { fail(replica, link) }); pause < 4*time.Second {
				t.Errorf("the replica was given up after %v", pause)
			}
			harness.AwaitRenewal(t, h, survivorLease)
		})
	}
}

// A shard that has failed over pauses whenever it finds itself without a marker.
func TestReshardingSeldomMovesAMarker(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: 10 * time.Second}.Start(t)
	c, target := harness.Dial(t, cluster.URL()), cluster.Nodes[0]
	for i, moved := 0, 0; moved < 5; i++ {
		name := "name" + strconv.Itoa(i)
		if shardOf(t, cluster, name).Primary == target {
			continue
		}
		move, err := cluster.BeginMove(name)
		harness.Must(t, err)
		harness.Must(t, move.Finish())
		harness.Release(t, harness.TakeEventually(t, c.Mutex(name)))
		harness.Must(t, harness.Dial(t, cluster.URL()).Close())
		moved++
	}
	harness.Equal(t, "markers", 1, len(target.Strings(t, "KEYS", "holdfast_leases:term*")))
}

func TestSlotsFromAPausedPrimaryBringItsQuarantine(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{NodeTimeout: 10 * time.Second}.Start(t)
	c := harness.Dial(t, cluster.URL())
	inQuarantine := func(c *lock.Client) bool {
		_, err := c.Mutex("a").TryLock(t.Context())
		if err == nil {
			t.Fatal("the lock was granted")
		}
		return errors.As(err, new(*lock.QuarantineError))
	}
	source := shardOf(t, cluster, "a").Primary
	harness.Must(t, source.Restart())
	redistest.Eventually(t, "a quarantine", func() bool { return inQuarantine(c) })

	move, err := cluster.BeginMove("a")
	harness.Must(t, err)
	harness.Must(t, move.Finish())
	redistest.Eventually(t, "the new owner to be paused", func() bool {
		return inQuarantine(c) && len(move.To.Strings(t, "KEYS", "holdfast_leases:term*")) > 0
	})
	newcomer := harness.Dial(t, cluster.URL())
	redistest.Eventually(t, "a newcomer to keep the quarantine", func() bool { return inQuarantine(newcomer) })
}

// Its replica's confirmations show that nobody has been promoted.
func TestBusyClientGoesOnWithoutTheSentinelsOnlyWhileItsReplicaConfirms(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.SentinelConfig{}.Start(t)
	c := harness.Dial(t, s.URL())
	longestPause(t, c, func() {
		for _, sentinel := range s.Sentinels {
			sentinel.Kill()
		}
		time.Sleep(4 * time.Second) // longer than their last word lasts
	})
	s.Nodes[1].Kill()
	wantNoGrantFor(t, 7*time.Second, c.Mutex("a")) // longer than a replica is waited for
}

// counted is a connection that adds up what it reads.
type counted struct {
	net.Conn
	bytes *atomic.Int64
}

func (c counted) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.bytes.Add(int64(n))
	return n, err
}

func TestIdleHolderOnALoneServerPullsLittle(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const cycle = 20 * time.Second // of everything that an idle holder does
	var bytes atomic.Int64
	s := redistest.Start(t)
	c := harness.DialWith(t, lock.Config{Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		return counted{socket, &bytes}, err
	}}, s.URL())
	h := harness.Take(t.Context(), t, c.Mutex("a"))
	time.Sleep(time.Second)
	began, before := time.Now(), bytes.Load()
	harness.WantHeldFor(t, cycle, h)
	daily := float64(bytes.Load()-before) / 1e6 * 24 / time.Since(began).Hours()
	if t.Logf("%.0f MB a day", daily); daily > 60 {
		t.Error("want at most 60")
	}
}
