package deployment

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// shortLease keeps each quarantine to a few seconds.
var shortLease = lock.Lease(time.Second)

// tryOnce tries for m, and unlocks it if it was granted.
func tryOnce(t *testing.T, m *lock.Mutex) error {
	h, err := m.TryLock(t.Context())
	if err == nil {
		_ = h.Unlock()
	}
	return err
}

// wantInTheEnd tries for m until the answer is want, which is nil for a grant.
// It waits for longer than a client goes without dialling its URL.
func wantInTheEnd(t *testing.T, m *lock.Mutex, want error) {
	t.Helper()
	var err error
	for began := time.Now(); time.Since(began) < 45*time.Second; time.Sleep(200 * time.Millisecond) {
		if err = tryOnce(t, m); errors.Is(err, want) {
			return
		}
	}
	t.Fatalf("after 45 s the answer is %v, want %v (nil is a grant)", err, want)
}

func TestClientGrantsAgainOnceItsGroupIsRebuiltAtTheSameAddresses(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.SentinelConfig{}.Start(t)
	m := harness.Dial(t, s.URL()).Mutex("a", shortLease)
	wantInTheEnd(t, m, nil)

	learnt := regexp.MustCompile(`(?m)^sentinel (myid|known-).*\n`)
	for _, server := range append(s.Sentinels.Except(), s.Nodes...) {
		server.Kill()
	}
	for _, node := range s.Nodes {
		harness.Must(t, node.Restart())
	}
	harness.Must(t, s.Nodes[1].Follow(s.Nodes[0]))
	for _, sentinel := range s.Sentinels {
		file := filepath.Join(sentinel.Dir, "redis.conf")
		config, err := os.ReadFile(file)
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(file, learnt.ReplaceAll(config, nil), 0o600))
		harness.Must(t, sentinel.Restart())
	}
	wantInTheEnd(t, harness.Dial(t, s.URL()).Mutex("b", shortLease), nil)
	wantInTheEnd(t, m, nil)
}

// loneCluster is one node with every slot, in a high epoch.
func loneCluster(t *testing.T) *redistest.Server {
	s := redistest.Start(t, "cluster-enabled yes", "cluster-announce-ip 127.0.0.1")
	addSlots := []string{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		addSlots = append(addSlots, strconv.Itoa(slot))
	}
	s.Must(t, "CLUSTER", "SET-CONFIG-EPOCH", "100")
	s.Must(t, addSlots...)
	redistest.Eventually(t, "the cluster serves", func() bool { return strings.Contains(s.Must(t, "CLUSTER", "INFO").Str, "cluster_state:ok") })
	return s
}

// These are the commands of redis-cli's del-node and add-node.
func TestReplicaThatMovesToAnotherClusterTakesNoClientAlong(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	own, other := redistest.ClusterConfig{Replicas: 1}.Start(t), loneCluster(t)
	m := harness.Dial(t, own.URL()).Mutex("a", shortLease)
	wantInTheEnd(t, m, nil)

	moved := shardOf(t, own, "b").Replicas[0]
	id := moved.Must(t, "CLUSTER", "MYID").Str
	for _, node := range own.Nodes.Except(moved) {
		node.Must(t, "CLUSTER", "FORGET", id)
	}
	moved.Must(t, "CLUSTER", "RESET", "SOFT")
	moved.Must(t, "CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(other.Port))
	for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(200 * time.Millisecond) {
		_ = tryOnce(t, m)
	}
	harness.TakeEventually(t, harness.Dial(t, own.URL()).Mutex("a"))
	wantInTheEnd(t, m, lock.ErrBusy)
}

// As with DNS, the address's return closes no connection.
func TestClientGrantsAgainAfterAYoungStrangerHadThePrimarysAddress(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s, network := redistest.SentinelConfig{}.Start(t), harness.NewNetwork(t)
	m, primary := harness.DialWith(t, lock.Config{Dialer: network.Dial}, s.URL()).Mutex("a", shortLease), s.Nodes[0].Addr
	wantInTheEnd(t, m, nil)

	network.Point(primary, redistest.Start(t).Addr)
	network.Route(primary).Cut()
	wantNoGrantFor(t, 2*time.Second, m)
	network.Point(primary)
	wantInTheEnd(t, m, nil)
}
