package deployment

import (
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// comeback is how long a deposed primary is given to grant again. By then its
// clients have stopped waiting for its replica.
const comeback = 2 * time.Second

// depose splits the holders, the primary and these voters from the rest, who
// promote the replica.
func depose(c *harness.Contest, d *harness.Splittable, voters ...*redistest.Server) {
	c.Strike(func() {
		minority, majority := d.Split(voters...)
		c.Holders.Confine(minority...)
		c.Rivals.Confine(majority...)
		d.Promote()
	})
}

func TestHoldersOnADeposedPrimaryWhoseReplicaHadStoppedAreTold(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.NewContest(t, contestLease, harness.Entries())
		c.Dial(d.URL)
		d.StopReplication()
		c.Begin()
		depose(c, d)
		c.Judge()
		c.WantNoComeback(time.Second)
	})
}

// No rival saw the old primary.
func TestNewcomerLearnsThatThePromotedReplicaHadStopped(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.NewContest(t, contestLease, newcomerAgainst(harness.Connected, harness.CutOff))
		c.Dial(d.URL)
		d.StopReplication()
		c.Begin()
		depose(c, d)
		c.Judge()
	})
}

// The replica keeps up until the split, and the holder renews for a while after it.
func TestNewcomerLearnsThatThePromotedReplicaDidNotConfirm(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		d.Primary.Must(t, "ACL", "SETUSER", "default", "-wait")
		c := harness.NewContest(t, contestLease, newcomerAgainst(harness.Connected))
		c.Dial(d.URL)
		c.Begin()
		depose(c, d)
		c.Judge()
	})
}

// newcomerAgainst returns entries in which no rival witnesses the fault.
func newcomerAgainst(reaches ...harness.Reach) []harness.Entry {
	return slices.DeleteFunc(harness.Entries(), func(e harness.Entry) bool {
		return e.Rival != harness.Late || !slices.Contains(reaches, e.Reach)
	})
}

func TestHoldersOnADeposedPrimaryThatDeniesWaitAreTold(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		d.Primary.Must(t, "ACL", "SETUSER", "default", "-wait")
		c := harness.NewContest(t, contestLease, harness.Entries())
		c.Dial(d.URL)
		c.Begin()
		depose(c, d)
		c.Judge()
		c.WantNoComeback(time.Second)
	})
}

func TestOneSentinelOfThreeIsNoQuorum(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for _, way := range []string{"by address", "by a name for all"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			d := harness.SplitSentinel(t)
			lone, others := d.Addr(d.Voters[0]), []string{d.Addr(d.Voters[1]), d.Addr(d.Voters[2])}
			c := harness.NewContest(t, contestLease, harness.Entries())
			host := lone
			if way == "by a name for all" {
				host = "sentinels.test:26379"
				c.Point(host, append(others, lone)...)
			}
			c.Rivals.Point(host, others...)
			c.Dial("redis+sentinel://" + host + "/" + redistest.MasterName)
			c.Begin()
			c.PointHolders(host, lone) // a balancer drops what it cannot reach
			depose(c, d, d.Voters[0])
			c.Judge()
			c.WantNoComeback(comeback)
		})
	}
}

func TestClusterNodeKnownByNameAndAddressVotesOnce(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d := harness.SplitCluster(t)
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.PointHolders(hostName, d.Primary.Addr)
	c.Rivals.Point(hostName, d.Voters[0].Addr)
	c.Dial(plainURL)
	c.Begin()
	depose(c, d)
	c.Judge()
	c.WantNoComeback(comeback)
}

// The old primary stays up with the holders' connections, and has no replicas.
func TestHoldersDoNotStayOnAPrimaryWhoseNameHasMoved(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for name, prepare := range map[string]func(c *harness.Contest, old *redistest.Server){
		"successor in reach":     func(*harness.Contest, *redistest.Server) {},
		"successor out of reach": func(c *harness.Contest, old *redistest.Server) { c.Holders.Confine(old.Addr) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, successor := replicatedPair(t)
			c := harness.NewContest(t, contestLease, harness.Entries())
			c.Point(hostName, old.Addr)
			c.Dial(plainURL)
			c.Begin()
			prepare(c, old)
			c.Strike(func() { moveName(t, c, old, successor) })
			c.Judge()
			c.WantNoComeback(comeback)
		})
	}
}

func TestNameThatMovesToAReplicaThatHadStoppedAdmitsNoSecondHolder(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, successor := replicatedPair(t)
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Point(hostName, old.Addr)
	c.Dial(plainURL)
	successor.Must(t, "CONFIG", "SET", "masterauth", "wrong")
	successor.Must(t, "CLIENT", "KILL", "TYPE", "master")
	c.Begin()
	c.Strike(func() { moveName(t, c, old, successor) })
	c.Judge()
	c.WantNoComeback(time.Second)
}

// moveName fails over as a managed service does. Only the rivals reconnect.
func moveName(t *testing.T, c *harness.Contest, old, successor *redistest.Server) {
	t.Helper()
	successor.Must(t, "REPLICAOF", "NO", "ONE")
	c.Point(hostName, successor.Addr)
	c.Rivals.Route(old.Addr).Refuse()
}

func TestIdleClientGrantsNothingOnAPrimaryWhoseNameHasMoved(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	old, successor := replicatedPair(t)
	network := harness.NewNetwork(t)
	network.Point(hostName, old.Addr)
	idle := harness.DialWith(t, lock.Config{Dialer: network.Dial}, plainURL).Mutex("a", lock.Lease(harness.Lease))
	harness.Release(t, harness.Take(t.Context(), t, idle))
	harness.Must(t, old.AwaitReplicas(1))

	successor.Must(t, "REPLICAOF", "NO", "ONE")
	network.Point(hostName, successor.Addr)
	harness.TakeEventually(t, harness.Dial(t, successor.URL()).Mutex("a", lock.Lease(contestLease))) // 6 s later
	awaitBusy(t, idle)
}
