package deployment

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	// contestLease is short, yet outlasts a restart.
	contestLease = 3 * time.Second
	// failoverLease outlasts a failover too, and a cluster node's start.
	failoverLease = 5 * time.Second

	// hostName is the address in plainURL, for a Network to point.
	hostName = "redis.test:6379"
	plainURL = "redis://" + hostName
)

// onSentinelAndCluster runs a slow test on each, with these lines of configuration.
func onSentinelAndCluster(t *testing.T, test func(*testing.T, *harness.Splittable), lines ...string) {
	harness.Slow(t)
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *harness.Splittable{
		"sentinel": harness.SplitSentinel, "cluster": harness.SplitCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, lines...))
		})
	}
}

// replicatedPair starts a primary and a replica that nothing watches over.
func replicatedPair(t *testing.T) (primary, replica *redistest.Server) {
	t.Helper()
	primary, replica = redistest.Start(t, "repl-diskless-sync no"), redistest.Start(t, "repl-diskless-sync no")
	harness.Must(t, replica.Follow(primary))
	harness.AwaitReplica(t, primary, replica)
	return primary, replica
}

// Its replica then copies the empty data.
func TestPrimaryThatIsBackEmptyBeforeAFailoverAdmitsNoSecondHolder(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.NewContest(t, failoverLease, harness.Entries())
		c.Dial(d.URL)
		c.Begin()
		c.Strike(func() { harness.Must(t, d.Primary.Restart()) })
		c.Judge()
	}, "rdb-del-sync-files yes")
}

// From Redis 7, such a primary names its former self in master_replid2, just as
// a promoted replica does.
func TestPrimaryThatIsBackFromAnOlderSnapshotIsNotTakenForItsReplica(t *testing.T) {
	t.Parallel()
	primary, _ := replicatedPair(t)
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Dial(primary.URL())
	primary.Must(t, "SAVE")
	c.Begin()
	c.Strike(func() { harness.Must(t, primary.Restart()) })
	c.Judge()
}

// The first primary is never demoted, so nothing in its INFO shows a failover.
func TestFailoverBackToAFormerPrimaryAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d := harness.SplitSentinel(t)
	harness.Must(t, harness.Dial(t, d.URL).Close()) // it leaves a marker for that primary's first term
	d.Primary.Must(t, "ACL", "SETUSER", "default", "-slaveof", "-replicaof")
	d.Promote()
	c := harness.NewContest(t, failoverLease, harness.Entries())
	c.Dial(d.URL)
	c.Begin()
	c.Strike(func() {
		c.Rivals.Route(d.Addr(d.Primary)).Refuse() // or its "busy" would pass for the next one's
		d.Promote()
	})
	c.Judge()
}

func TestEvictionAdmitsNoSecondHolder(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.NewContest(t, contestLease, harness.Entries())
		c.Dial(d.URL)
		c.Begin()
		c.Strike(func() { d.Primary.Evict(t) })
		c.Judge()
	}, redistest.Evicting("volatile-lru")...)
}

// The old primary's writes count until the name moves, however old the promotion.
func TestNameThatMovesLongAfterThePromotionAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, successor := replicatedPair(t)
	network := harness.NewNetwork(t)
	network.Point(hostName, old.Addr)
	config := lock.Config{Dialer: network.Dial, Quarantine: 5 * time.Second}
	holder := harness.DialWith(t, config, "redis://"+hostName)

	successor.Must(t, "REPLICAOF", "NO", "ONE")
	harness.Must(t, redistest.Start(t, "repl-diskless-sync no").Follow(successor))
	h := harness.TakeEventually(t, holder.Mutex("a", lock.Lease(5*time.Second)))
	redistest.Eventually(t, "the promotion to be older than the quarantine", func() bool {
		return regexp.MustCompile(` age=([7-9]|\d\d)`).MatchString(successor.Must(t, "CLIENT", "LIST", "TYPE", "replica").Str)
	})

	network.Point(hostName, successor.Addr)
	wantNoSecondHolder(t, h, harness.DialWith(t, config, plainURL).Mutex("a", lock.Lease(5*time.Second)))
}

func wantNoSecondHolder(t *testing.T, h *lock.Held, rival *lock.Mutex) {
	t.Helper()
	if _, err := rival.TryLock(t.Context()); err == nil && h.Err() == nil {
		t.Error("two holders")
	}
}

// A replica that is promoted before it has synced looks much like a primary that
// has restarted. But its predecessor lives on, so the holder needs a refresh to
// learn of it.
func TestReplicaThatIsPromotedStraightAfterARestartAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for name, test := range map[string]struct {
		snapshot string
		followed bool // which makes Redis forget its predecessor
	}{
		"empty":                   {snapshot: "ignored.rdb"},
		"from a snapshot":         {snapshot: "dump.rdb"},
		"and then gets a replica": {snapshot: "dump.rdb", followed: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, successor := replicatedPair(t)
			network := harness.NewNetwork(t)
			network.Point(hostName, old.Addr)
			config := lock.Config{Dialer: network.Dial}
			holder := harness.DialWith(t, config, plainURL)
			successor.Must(t, "CONFIG", "SET", "masterauth", "wrong") // so that it comes back without its link
			successor.Must(t, "CONFIG", "REWRITE")
			successor.Must(t, "SAVE")
			successor.Kill()
			harness.Must(t, os.Rename(filepath.Join(successor.Dir, "dump.rdb"), filepath.Join(successor.Dir, test.snapshot)))
			h := harness.TakeEventually(t, holder.Mutex("a"))

			harness.Must(t, successor.Restart())
			successor.Must(t, "REPLICAOF", "NO", "ONE")
			if test.followed {
				replica := redistest.Start(t)
				harness.Must(t, replica.Follow(successor))
				harness.AwaitReplica(t, successor, replica)
			}
			dials := network.Dials()
			redistest.Eventually(t, "the holder to have just refreshed", func() bool { return network.Dials() > dials })
			network.Point(hostName, successor.Addr)
			wantNoSecondHolder(t, h, harness.DialWith(t, config, plainURL).Mutex("a"))
		})
	}
}

// The holder finds its key on the new primary. The rival is still on the old one,
// which is vouched for, and where the key runs out.
func TestRenewalOnANewPrimaryDoesNotCountWhileTheOldOneMayGrant(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, successor := replicatedPair(t)
	dial := func() (*lock.Mutex, *harness.Network) {
		network := harness.NewNetwork(t)
		network.Point(hostName, old.Addr)
		weak := lock.Config{Dialer: network.Dial, Replicas: -1}
		return harness.DialWith(t, weak, plainURL).Mutex("a", lock.Lease(harness.Lease)), network
	}
	holder, holders := dial()
	h := harness.TakeEventually(t, holder)
	redistest.Eventually(t, "the replica to have the key", func() bool { return successor.Must(t, "EXISTS", "a").Int == 1 })
	rival, _ := dial()
	next := harness.Wait(t.Context(), rival)

	successor.Must(t, "REPLICAOF", "NO", "ONE")
	holders.Point(hostName, successor.Addr)
	holders.Reset()
	next.Held(t)
	if h.Err() == nil {
		t.Error("two holders")
	}
}

// The rival's request is made before it can know that the primary evicts.
func TestFirstAcquireOnAPrimaryThatWasAwayHeedsTheRecord(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		harness.Take(t.Context(), t, harness.Dial(t, d.URL).Mutex("a"))
		d.Primary.Evict(t)

		network := harness.NewNetwork(t)
		route := network.Route(d.Addr(d.Primary))
		route.Refuse()
		rival := harness.DialWith(t, lock.Config{Dialer: network.Dial}, d.URL)
		harness.Must(t, route.Heal())
		harness.WantBusy(t, rival.Mutex("a"))
	}, redistest.Evicting("volatile-lru")...)
}

// The promoted replica lacks the key, and does not know where it went.
func TestFailoverDuringAMoveOfTheSlotAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1}.Start(t)
	entry := harness.Entry{Pairing: harness.Pairings[0], Reach: harness.CutOff, Rival: harness.Trying}
	c := harness.NewContest(t, failoverLease, []harness.Entry{entry})
	c.Dial(cluster.URL())
	c.Begin()
	shard, err := cluster.Shard(entry.Name())
	harness.Must(t, err)
	move, err := cluster.BeginMove(entry.Name())
	harness.Must(t, err)
	twoRefreshesOn := c.Rivals.Commands("CLUSTER") + 2*2*len(cluster.Nodes) // each asks every node NODES and SLOTS
	redistest.Eventually(t, "the rival to see the move", func() bool { return c.Rivals.Commands("CLUSTER") >= twoRefreshesOn })
	c.Strike(func() {
		harness.Must(t, move.Migrate(entry.Name()))
		harness.Must(t, cluster.Failover(shard.Replicas[0]))
	})
	c.Judge()
}
