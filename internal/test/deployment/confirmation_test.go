package deployment

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// wantNoGrantFor tries for m throughout d.
func wantNoGrantFor(t *testing.T, d time.Duration, m *lock.Mutex) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if _, err := m.TryLock(ctx); err == nil {
			t.Fatal("the lock was granted")
		}
	}
}

// wantUnconfirmed fails unless a try for a free m fails for want of replicas.
func wantUnconfirmed(t *testing.T, m *lock.Mutex) {
	t.Helper()
	harness.WantErr(t, awaitAnswer(t, m, lock.ErrUnconfirmed), lock.ErrUnconfirmed)
}

// awaitAnswer tries for m until it is granted, or refused with this error.
func awaitAnswer(t *testing.T, m *lock.Mutex, refusal error) (err error) {
	t.Helper()
	redistest.Poll(redistest.Patience, func() bool {
		_, err = m.TryLock(t.Context())
		return err == nil || errors.Is(err, refusal)
	})
	return err
}

// attachFollower gives the primary a follower that no failover would choose.
func attachFollower(t *testing.T, primary *redistest.Server, lines ...string) {
	t.Helper()
	follower := redistest.Start(t, lines...)
	harness.Must(t, follower.Follow(primary))
	harness.Must(t, primary.AwaitReplicas(2))
}

// migrationTool is the configuration of a follower that, like such a tool,
// serves nothing at the port it announces.
func migrationTool(t *testing.T) string {
	closed := redistest.Start(t)
	closed.Kill()
	return "replica-announce-port " + strconv.Itoa(closed.Port)
}

func TestFollowerThatCannotBePromotedDoesNotConfirmForTheReplica(t *testing.T) {
	test := func(t *testing.T, d *harness.Splittable) {
		m := harness.DialWith(t, lock.Config{Retries: -1}, d.URL).Mutex("a")
		harness.Release(t, harness.TakeEventually(t, m))
		harness.Must(t, d.Replica.Stall())
		wantUnconfirmed(t, m)
		harness.Must(t, d.Replica.Unstall())
		harness.Release(t, harness.TakeEventually(t, m))
	}
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		attachFollower(t, d.Primary, migrationTool(t))
		test(t, d)
	})
	t.Run("unannounced", func(t *testing.T) {
		t.Parallel()
		d := harness.SplitSentinel(t)
		attachFollower(t, d.Primary, "replica-announced no", "replica-priority 0")
		test(t, d)
	})
}

// The follower attaches once the clients have dialled, and stays with the primary.
func TestFollowerDoesNotKeepADeposedPrimaryGoing(t *testing.T) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) {
		c := harness.NewContest(t, contestLease, harness.Entries())
		c.Dial(d.URL)
		attachFollower(t, d.Primary, migrationTool(t))
		c.Begin()
		depose(c, d)
		c.Judge()
		c.WantNoComeback(time.Second)
	})
}

// onEachDeployment runs a test with one replica behind the name "a".
func onEachDeployment(t *testing.T, test func(t *testing.T, url string, primary, replica *redistest.Server)) {
	onSentinelAndCluster(t, func(t *testing.T, d *harness.Splittable) { test(t, d.URL, d.Primary, d.Replica) })
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		primary, replica := replicatedPair(t)
		test(t, primary.URL(), primary, replica)
	})
}

func TestConfirmationResumesOnceWaitIsAllowedAgain(t *testing.T) {
	onEachDeployment(t, func(t *testing.T, url string, primary, replica *redistest.Server) {
		m := harness.DialWith(t, lock.Config{Retries: -1}, url).Mutex("a")
		primary.Must(t, "ACL", "SETUSER", "default", "-wait")
		harness.Release(t, harness.TakeEventually(t, m))
		if len(primary.Must(t, "ACL", "LOG").Elems) == 0 {
			t.Fatal("WAIT was not tried")
		}
		primary.Must(t, "ACL", "SETUSER", "default", "+wait")
		harness.Must(t, replica.Stall())
		redistest.Eventually(t, "a try to go unconfirmed", func() bool {
			h, err := m.TryLock(t.Context())
			if err == nil {
				harness.Release(t, h)
			}
			return errors.Is(err, lock.ErrUnconfirmed)
		})
	})
}

func TestNodeThatDeniesWaitDoesNotEndConfirmationOnTheOthers(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1}.Start(t)
	denying, err := cluster.Shard("a")
	harness.Must(t, err)
	other, err := cluster.Shard("b")
	harness.Must(t, err)
	c := harness.DialWith(t, lock.Config{Retries: -1}, cluster.URL())
	denying.Primary.Must(t, "ACL", "SETUSER", "default", "-wait")
	harness.Release(t, harness.TakeEventually(t, c.Mutex("a")))

	harness.Must(t, other.Replicas[0].Stall())
	wantUnconfirmed(t, c.Mutex("b"))
}

func TestLockWaitsThroughAFrozenReplica(t *testing.T) {
	onEachDeployment(t, func(t *testing.T, url string, _, replica *redistest.Server) {
		network := harness.NewNetwork(t)
		m := harness.DialWith(t, lock.Config{Retries: 1, Dialer: network.Dial}, url).Mutex("a")
		harness.Release(t, harness.TakeEventually(t, m))
		harness.Must(t, replica.Stall())

		before := network.Commands("WAIT")
		waiter := harness.Wait(t.Context(), m)
		redistest.Eventually(t, "Lock to outlast its retries", func() bool { return network.Commands("WAIT") > before+3 })
		harness.Must(t, replica.Unstall())
		harness.Release(t, waiter.Held(t))
	})
}
