package deployment

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// impatient spends less time than the default on replicas that will not answer.
var impatient = lock.Config{Timeout: time.Second, Retries: 1}

func startPair(t *testing.T) (primary, replica *redistest.Server) {
	primary, replicas := redistest.Config{}.StartReplicated(t, 1)
	return primary, replicas[0]
}

func TestGrantIsOnTheReplicaWhenLockReturns(t *testing.T) {
	t.Parallel()
	primary, replica := startPair(t)
	link := proxy.Start(t, primary.Addr)
	link.On(proxy.Any, proxy.Delay(50*time.Millisecond))
	replica.Must(t, "REPLICAOF", "127.0.0.1", strings.TrimPrefix(link.Addr(), "127.0.0.1:"))
	redistest.Eventually(t, "the replica to use the slow link", func() bool {
		info, err := replica.Info("replication")
		return err == nil && info["master_link_status"] == "up"
	})
	harness.Must(t, primary.AwaitReplicas(1))

	h := harness.Take(t.Context(), t, harness.Dial(t, primary.URL()).Mutex("a"))
	wantOn(t, replica, "a", h)
}

// wantUnconfirmedTries checks that tries for "a" fail, and that each is undone.
func wantUnconfirmedTries(t *testing.T, m *lock.Mutex, primary *redistest.Server) {
	t.Helper()
	for range 3 {
		_, err := m.TryLock(t.Context())
		harness.WantErr(t, err, lock.ErrUnconfirmed)
		harness.WantFailure(t, err)
		harness.AwaitGone(t, primary.Endpoint, "a") // in the background, but sooner than its lease
	}
}

func TestStalledReplicaMeansNoGrantAndNothingLeft(t *testing.T) {
	t.Parallel()
	onEachTopology(t, func(t *testing.T, top topology) {
		m := harness.DialWith(t, impatient, top.url).Mutex("a")
		harness.Must(t, top.replica.Stall())
		wantUnconfirmedTries(t, m, top.primary)

		harness.Must(t, top.replica.Unstall())
		harness.Must(t, top.primary.AwaitReplicas(1))
		if keys := top.replica.Keys(t); len(keys) > 0 {
			t.Errorf("the replica has %q", keys)
		}
		harness.Release(t, harness.Take(t.Context(), t, m))
	})
}

func TestStalledReplicaIsPromotedWithoutTheUnconfirmedTries(t *testing.T) {
	t.Parallel()
	s := redistest.SentinelConfig{}.Start(t)
	m := harness.DialWith(t, impatient, s.URL()).Mutex("a", lock.Lease(failoverLease))
	harness.Must(t, s.Nodes[1].Stall())
	wantUnconfirmedTries(t, m, s.Nodes[0])
	primary, err := s.Failover()
	harness.Must(t, err)
	// The old primary may grant until the client hears of the failover.
	s.Nodes[0].Kill()
	harness.Must(t, primary.Unstall())

	if keys := primary.Keys(t); len(keys) > 0 {
		t.Errorf("the new primary has %q", keys)
	}
	wantOn(t, primary, "a", harness.TakeEventually(t, m))
}

// WAIT on a new connection succeeds at once, unless that connection has written.
func TestResentAcquireIsNotMistakenForConfirmed(t *testing.T) {
	t.Parallel()
	primary, replica := startPair(t)
	p := proxy.Start(t, primary.Addr)
	m := harness.DialWith(t, impatient, p.URL()).Mutex("a")
	harness.Must(t, replica.Stall())
	lost := p.Once(proxy.ReplyTo(proxy.Word("acquire")), proxy.Cut)

	_, err := m.TryLock(t.Context())
	harness.WantErr(t, err, lock.ErrUnconfirmed)
	if !lost.Fired() {
		t.Error("no reply was lost")
	}
}

func TestUnconfirmedRenewalsEndTheHoldBeforeTheReplicaDropsIt(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	primary, replica := startPair(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, primary.URL()).Mutex("a", lock.Lease(3*lease)))
	harness.Must(t, replica.Stall())

	harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost, watchdog.Unreachable)
	if ttl := replica.TTL(t, "a"); ttl <= 0 {
		t.Errorf("the holder was told after the replica's copy expired (TTL %v)", ttl)
	}
}

func TestUnlockDoesNotQueueBehindAConfirmation(t *testing.T) {
	t.Parallel()
	primary, replica := startPair(t)
	c := harness.DialWith(t, lock.Config{Timeout: 10 * redistest.Patience}, primary.URL())
	h := harness.Take(t.Context(), t, c.Mutex("a"))
	harness.Must(t, replica.Stall())
	waiter := harness.Wait(t.Context(), c.Mutex("b"))
	blocked := func() bool {
		info, err := primary.Info("clients")
		return err == nil && info["blocked_clients"] == "1"
	}
	redistest.Eventually(t, "WAIT to block", blocked)

	harness.Release(t, h)
	if !blocked() {
		t.Error("Unlock outlasted the WAIT")
	}
	harness.Must(t, replica.Unstall())
	harness.Release(t, waiter.Held(t))
}

// It goes on answering sentinels and the cluster bus.
func TestReplicaThatCannotLogInLeavesTheCount(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	onEachTopology(t, func(t *testing.T, top topology) {
		wantLocksToOutlast(t, top, func() {
			top.replica.Must(t, "CONFIG", "SET", "masterauth", "wrong")
			top.primary.Must(t, "CLIENT", "KILL", "TYPE", "replica")
		})
	})
}

// wantLocksToOutlast checks that grants resume after the replica is lost, and
// renewals too, before a default lease ends.
func wantLocksToOutlast(t *testing.T, top topology, loseReplica func()) {
	t.Helper()
	c := harness.Dial(t, top.url)
	h := harness.Take(t.Context(), t, c.Mutex("a"))
	loseReplica()
	harness.Release(t, harness.TakeEventually(t, c.Mutex("{a}other")))
	harness.AwaitRenewal(t, h, 30*time.Second)
}

// The primary calls a replica online as soon as it has sent it a snapshot.
func TestReplicaThatIsStillLoadingIsNotCounted(t *testing.T) {
	t.Parallel()
	primary, replica := redistest.Start(t, "repl-diskless-sync no"), redistest.Start(t, "key-load-delay 100000")
	primary.Must(t, "EVAL", "for i = 1, 1000 do redis.call('SET', i, '') end", "0") // 100 s to load
	harness.Must(t, replica.Follow(primary))
	redistest.Eventually(t, "the snapshot to be sent", func() bool {
		return strings.Contains(firstReplica(t, primary), "state=online,offset=0,")
	})
	primary.Must(t, "INCR", "writes")

	c := harness.DialWith(t, lock.Config{Retries: -1}, primary.URL())
	harness.Release(t, harness.Take(t.Context(), t, c.Mutex("a")))
}

// firstReplica returns what INFO says of a primary's first replica.
func firstReplica(t *testing.T, primary *redistest.Server) string {
	t.Helper()
	info, err := primary.Info("replication")
	harness.Must(t, err)
	return info["slave0"]
}

func TestNewReplicaJoinsTheCount(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	primary, replica := redistest.Start(t, "repl-diskless-sync no"), redistest.Start(t)
	p := proxy.Start(t, primary.Addr)
	m := harness.Dial(t, p.URL()).Mutex("a")
	confirmed := p.On(proxy.Request(proxy.Word("WAIT")), proxy.Pass)
	harness.Release(t, harness.Take(t.Context(), t, m))
	if confirmed.Fired() {
		t.Fatal("WAIT was sent to a primary with no replicas")
	}

	harness.Must(t, replica.Follow(primary))
	redistest.Eventually(t, "a confirmed grant", func() bool {
		harness.Release(t, harness.Take(t.Context(), t, m))
		return confirmed.Fired()
	})
}

func TestConfigOverridesTheCount(t *testing.T) {
	t.Parallel()
	primary, replicas := redistest.Config{}.StartReplicated(t, 2)
	try := func(count int) error {
		config := impatient
		config.Replicas = count
		h, err := harness.DialWith(t, config, primary.URL()).Mutex("a").TryLock(t.Context())
		if err == nil {
			harness.Release(t, h)
		}
		harness.AwaitGone(t, primary.Endpoint, "a")
		return err
	}
	harness.WantErr(t, try(3), lock.ErrUnconfirmed)

	harness.Must(t, replicas[0].Stall())
	harness.WantErr(t, try(0), lock.ErrUnconfirmed)
	harness.WantErr(t, try(1), nil)

	harness.Must(t, replicas[1].Stall())
	harness.WantErr(t, try(lock.NoReplicas), nil)
}

func TestLocksWorkWithOneWarningWhereWaitIsDenied(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"by an ACL":  "user default on nopass ~* &* +@all -wait",
		"as unknown": `rename-command WAIT ""`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica := redistest.Start(t, "repl-diskless-sync no", line), redistest.Start(t)
			harness.Must(t, replica.Follow(primary))
			redistest.Eventually(t, "the replica to confirm a write", func() bool {
				primary.Must(t, "INCR", "writes")
				state := firstReplica(t, primary)
				return strings.Contains(state, "state=online") && !strings.Contains(state, "offset=0,")
			})
			var log harness.Log
			c := harness.DialWith(t, lock.Config{Logger: log.Logger()}, primary.URL())

			h := harness.Take(t.Context(), t, c.Mutex("a", lock.Lease(lease)))
			harness.Release(t, harness.Take(t.Context(), t, c.Mutex("b")))
			harness.WantHeldFor(t, 2*lease, h)
			if warnings := log.Lines("WAIT"); len(warnings) != 1 {
				t.Errorf("got warnings %q, want one about WAIT", log.Lines(""))
			}

			// A count that was asked for is not given up.
			_, err := harness.DialWith(t, lock.Config{Replicas: 1, Retries: -1}, primary.URL()).Mutex("b").TryLock(t.Context())
			harness.WantErr(t, err, lock.ErrUnconfirmed)
		})
	}
}

// Managed services fail over by moving a DNS name, and leave old connections
// open on what is now a replica.
func TestHoldSurvivesAFailoverByDNS(t *testing.T) {
	t.Parallel()
	old, successor := startPair(t)
	dns := proxy.Start(t, old.Addr)
	h := harness.Take(t.Context(), t, harness.Dial(t, dns.URL()).Mutex("a", survivor))
	harness.AwaitRenewal(t, h, survivorLease) // so that renewals have a connection to the old primary

	successor.Must(t, "REPLICAOF", "NO", "ONE")
	harness.Must(t, old.Follow(successor))
	dns.Retarget(successor.Addr)
	harness.AwaitRenewal(t, h, survivorLease)
	harness.Release(t, h)
	if successor.Exists(t, "a") {
		t.Error("the unlock did not reach the new primary")
	}
}
