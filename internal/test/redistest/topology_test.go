package redistest

import "testing"

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStalledReplicaLosesWritesWhenPromoted(t *testing.T) {
	t.Parallel()
	primary, replicas := Config{}.StartReplicated(t, 1)
	primary.Must(t, "SET", "before", "v")
	succeed(t, primary.AwaitReplicas(1))
	succeed(t, replicas[0].Stall())
	primary.Must(t, "SET", "after", "v")
	if primary.replicated(1) == nil {
		t.Error("a stalled replica confirmed a write")
	}
	replicas[0].Must(t, "REPLICAOF", "NO", "ONE")
	succeed(t, replicas[0].Unstall())
	if before, after := replicas[0].Exists(t, "before"), replicas[0].Exists(t, "after"); !before || after {
		t.Errorf("kept the write before the stall: %v; the one after: %v", before, after)
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := SentinelConfig{Node: Config{Password: "data"}, Sentinel: Config{Password: "watch"}}.Start(t)
	primary, err := s.Failover()
	succeed(t, err)
	if primary != s.Nodes[1] || !primary.IsPrimary() {
		t.Errorf("the primary is %s, want the replica %s", primary.Addr, s.Nodes[1].Addr)
	}
}

func TestClusterMovesASlotAndFailsOver(t *testing.T) {
	t.Parallel()
	c := ClusterConfig{Replicas: 1, Node: Config{Password: "data", TLS: NewCA(t)}}.Start(t)
	_, err := c.Do("k", "SET", "k", "v")
	succeed(t, err)
	move, err := c.BeginMove("k")
	succeed(t, err)
	succeed(t, move.Finish())
	succeed(t, c.Settle())

	shard, err := c.Shard("k")
	succeed(t, err)
	if shard.Primary != move.To {
		t.Fatalf("the key is on %s, want %s", shard.Primary.Addr, move.To.Addr)
	}
	succeed(t, c.Failover(shard.Replicas[0]))
	if got := shard.Replicas[0].Must(t, "GET", "k").Str; got != "v" {
		t.Errorf("the new primary has %q, want v", got)
	}
}
