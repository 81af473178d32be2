package deployment

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// awaitBusy tries for a held m until it is told busy, and must never be granted it.
func awaitBusy(t *testing.T, m *lock.Mutex) {
	t.Helper()
	harness.WantErr(t, awaitAnswer(t, m, lock.ErrBusy), lock.ErrBusy)
}

// wantStrangerIgnored gives a voter's address to a stranger, whose primary is
// other. The holders in reach must keep their locks, and nobody may lock there.
func wantStrangerIgnored(t *testing.T, url, voter string, stranger, other *redistest.Server) {
	t.Helper()
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Dial(url)
	c.Begin()
	c.Strike(func() {
		c.Point(voter, stranger.Addr)
		c.Holders.Route(voter).Cut()
		c.Rivals.Route(voter).Cut()
	})
	if kept := c.Judge(); kept != 3 {
		t.Errorf("%d holders kept their locks, want the 3 that are connected", kept)
	}
	if c.Holders.Route(stranger.Addr).Accepted()+c.Rivals.Route(stranger.Addr).Accepted() == 0 {
		t.Error("nobody reached the stranger")
	}
	wantNoLockEver(t, other)
}

func wantNoLockEver(t *testing.T, s *redistest.Server) {
	t.Helper()
	stats, err := s.Info("commandstats")
	harness.Must(t, err)
	if writes := stats["cmdstat_hset"]; writes != "" {
		t.Errorf("locks were taken on the stranger: %s", writes)
	}
}

// strangeSentinel has another primary under the same name, in a higher epoch.
func strangeSentinel(t *testing.T, primary *redistest.Server) *redistest.Server {
	return redistest.Config{Sentinel: true, Lines: []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", redistest.MasterName, primary.Port),
		fmt.Sprintf("sentinel config-epoch %s 100", redistest.MasterName),
		"sentinel current-epoch 100",
	}}.Start(t)
}

func TestSentinelOfAnotherGroupDoesNotOutvoteTheKnownOnes(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d, other := harness.SplitSentinel(t), redistest.Start(t)
	wantStrangerIgnored(t, d.URL, d.Addr(d.Voters[0]), strangeSentinel(t, other), other)
}

// The client reaches one address alone for a while, and that is the stranger's now.
func TestClientThatReachesOnlyAStrangerLocksNothingThere(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d, other, network := harness.SplitSentinel(t), redistest.Start(t), harness.NewNetwork(t)
	harness.Take(t.Context(), t, harness.Dial(t, d.URL).Mutex("a"))
	m := harness.DialWith(t, lock.Config{Dialer: network.Dial, Quarantine: -1}, d.URL).Mutex("a")
	awaitBusy(t, m)

	stranger := strangeSentinel(t, other)
	network.Point(d.Addr(d.Voters[0]), stranger.Addr)
	network.Route(d.Addr(d.Voters[0])).Cut()
	members := append(redistest.Servers{d.Primary}, d.Voters[1:]...)
	for _, s := range members {
		network.Route(d.Addr(s)).Refuse()
	}
	wantNoGrantFor(t, 5*time.Second, m)
	if network.Route(stranger.Addr).Accepted() == 0 {
		t.Error("nobody reached the stranger")
	}
	for _, s := range members {
		harness.Must(t, network.Route(d.Addr(s)).Heal())
	}
	awaitBusy(t, m)
	wantNoLockEver(t, other)
}

// The stranger answers at once, and the others only just within the timeout.
func TestNewcomerIsNotWonOverByAQuickStranger(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d, other, network := harness.SplitSentinel(t), redistest.Start(t), harness.NewNetwork(t)
	harness.Take(t.Context(), t, harness.Dial(t, d.URL).Mutex("a"))
	network.Point(d.Addr(d.Voters[0]), strangeSentinel(t, other).Addr)
	for _, s := range d.Voters[1:] {
		network.Route(d.Addr(s)).Once(proxy.Any, proxy.Delay(2*time.Second))
	}
	awaitBusy(t, harness.DialWith(t, lock.Config{Dialer: network.Dial}, d.URL).Mutex("a"))
}

func TestNodeOfAnotherClusterDoesNotOutvoteTheKnownOnes(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	stranger, cluster := loneCluster(t), redistest.ClusterConfig{}.Start(t)
	// A newcomer whose only seed is the stranger could not know better.
	url := fmt.Sprintf("redis://%s,%s,%s", cluster.Nodes[0].Addr, cluster.Nodes[1].Addr, cluster.Nodes[2].Addr)
	wantStrangerIgnored(t, url, cluster.Nodes[0].Addr, stranger, stranger)
}

// The deployment still names the real primary, which the holder still reaches.
func TestStrangerAtThePrimarysAddressGrantsNothing(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		stranger, network, primary := redistest.Start(t), harness.NewNetwork(t), d.Addr(d.Primary)
		h := harness.Take(t.Context(), t, harness.Dial(t, d.URL).Mutex("a"))
		// With no quarantine to wait for, only the server's identity is in the way.
		m := harness.DialWith(t, lock.Config{Dialer: network.Dial, Quarantine: -1}, d.URL).Mutex("a")
		awaitBusy(t, m)

		network.Point(primary, stranger.Addr)
		network.Route(primary).Cut()
		wantNoGrantFor(t, 3*time.Second, m)
		if network.Route(stranger.Addr).Accepted() == 0 {
			t.Error("nobody reached the stranger")
		}
		wantNoLockEver(t, stranger)

		network.Point(primary)
		network.Reset()
		awaitBusy(t, m)
		harness.Release(t, h)
	})
}

func TestAddressThatAlsoLeadsToTheReplicaStillConfirmsEveryGrant(t *testing.T) {
	t.Parallel()
	primary, replica := replicatedPair(t)
	network := harness.NewNetwork(t)
	unconfirmed := network.Route(primary.Addr).On(func(pk *proxy.Packet) bool {
		return proxy.Request(proxy.Word("acquire"))(pk) && !proxy.Request(proxy.Word("WAIT"))(pk)
	}, proxy.Pass)
	// Each client starts at another point of the rotation. A replica is no
	// restart, so none of them waits for a quarantine.
	for i, rotation := range [][]string{
		{primary.Addr, replica.Addr},
		{replica.Addr, primary.Addr},
		{replica.Addr, replica.Addr, primary.Addr},
		{primary.Addr, primary.Addr, replica.Addr},
	} {
		network.Point(hostName, rotation...)
		c := harness.DialWith(t, lock.Config{Dialer: network.Dial}, plainURL)
		for j := range 3 {
			name := fmt.Sprint(i, j)
			if h := harness.TakeEventually(t, c.Mutex(name)); replica.Hash(t, name)[h.ID()] == "" {
				t.Errorf("the replica lacks %q", name)
			}
			network.Reset()
			time.Sleep(100 * time.Millisecond) // for the client to count replicas again
		}
		harness.Must(t, c.Close())
	}
	if unconfirmed.Fired() {
		t.Errorf("%d acquires had no WAIT", unconfirmed.Hits())
	}
}
