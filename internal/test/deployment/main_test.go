package deployment

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const lease = harness.Lease

// Nearly all of these tests' time goes in waiting, so more than usual run at once.
func TestMain(m *testing.M) { harness.MainWith(m, 30) }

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
	harness.Must(t, err)
	return shard
}

// wantOn fails unless the server has h as a holder of name.
func wantOn(t *testing.T, s *redistest.Server, name string, h *lock.Held) {
	t.Helper()
	if fields := s.Hash(t, name); fields[h.ID()] == "" {
		t.Errorf("%s has %v for %q, want the holder %s", s.Addr, fields, name, h.ID())
	}
}
