package topology

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// lease is short, for tests that must see renewals. The rest use the default.
const lease = 1500 * time.Millisecond

func TestMain(m *testing.M) { harness.Main(m) }

// slow marks a test that -short leaves out.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow")
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// topology is one way to run Redis, with one replica behind the name "a".
type topology struct {
	url              string
	primary, replica *redistest.Server
}

// onEachTopology runs a test on a plain primary, under Sentinel and on a cluster.
func onEachTopology(t *testing.T, test func(*testing.T, topology)) {
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		primary, replicas := redistest.Config{}.StartReplicated(t, 1)
		test(t, topology{primary.URL(), primary, replicas[0]})
	})
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		s := redistest.SentinelConfig{}.Start(t)
		test(t, topology{s.URL(), s.Nodes[0], s.Nodes[1]})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		c := redistest.ClusterConfig{Replicas: 1}.Start(t)
		shard := shardOf(t, c, "a")
		test(t, topology{c.URL(), shard.Primary, shard.Replicas[0]})
	})
}

func shardOf(t *testing.T, c *redistest.Cluster, name string) redistest.Shard {
	t.Helper()
	shard, err := c.Shard(name)
	check(t, err)
	return shard
}

// routes holds a proxy for each server's address.
type routes map[string]*proxy.Proxy

func startRoutes(t *testing.T, servers ...*redistest.Server) routes {
	r := routes{}
	for _, s := range servers {
		r[s.Addr] = proxy.Start(t, s.Addr)
	}
	return r
}

// dial is a Dialer that goes through the proxies.
func (r routes) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p, ok := r[addr]
	if !ok {
		return nil, fmt.Errorf("no route to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, p.Addr())
}

// takeEventually locks a free m once its client has caught up with a fault.
func takeEventually(t *testing.T, m *lock.Mutex) (h *lock.Held) {
	t.Helper()
	var err error
	if !redistest.Poll(redistest.Patience, func() bool {
		h, err = m.TryLock(t.Context())
		return err == nil
	}) {
		t.Fatalf("TryLock keeps failing: %v", err)
	}
	return h
}

// wantOn fails unless the server has h as a holder of name.
func wantOn(t *testing.T, s *redistest.Server, name string, h *lock.Held) {
	t.Helper()
	if fields := s.Hash(t, name); fields[h.ID()] == "" {
		t.Errorf("%s has %v for %q, want the holder %s", s.Addr, fields, name, h.ID())
	}
}

// awaitRenewal waits until h is renewed by a request sent from now on.
func awaitRenewal(t *testing.T, h *lock.Held, lease time.Duration) {
	t.Helper()
	due := time.Now().Add(lease)
	if !redistest.Poll(lease, func() bool { return h.Err() != nil || h.Expiry().After(due) }) {
		t.Fatal("the hold was not renewed")
	}
	check(t, h.Err())
}
