package contract

import (
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestCallsSurviveASentinelFailover(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{DownAfter: redistest.Patience}.Start(t)
	s := sentinelSite(sentinel).Scene(t)
	// SENTINEL FAILOVER does not wait for the replica, so by default a quarantine follows.
	survivesFailover(s, lock.Config{TrustReplicas: true}, func() {
		// The old primary stays up and takes itself for one, so nothing closes.
		next, err := sentinel.Failover()
		s.Must(err)
		s.Primaries = []redistest.Endpoint{next.Endpoint}
	})
}

func TestCallsSurviveAClusterFailover(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: redistest.Patience}.Start(t)
	s := clusterSite(cluster).Scene(t)
	survivesFailover(s, lock.Config{}, func() {
		shard, err := cluster.Shard("{tag}")
		s.Must(err)
		s.Must(cluster.Failover(shard.Replicas[0]))
		s.Primaries = []redistest.Endpoint{shard.Replicas[0].Endpoint}
	})
}

// survivesFailover has each call half done when the primary changes.
func survivesFailover(s *harness.Scene, config lock.Config, failOver func()) {
	s.Key = "{tag}"
	a, b := s.PartyWith(config), s.PartyWith(config)
	named := func(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
		return p.Mutex(s.Key+name, append(opts, lock.Lease(time.Hour))...)
	}
	leader, slow := s.Take(named(a, "leader", lock.Note("old"))), s.Take(named(a, "revoked"))
	partitions := []*lock.Held{s.Take(named(a, "0")), s.Take(named(a, "1"))}
	queued := s.Take(named(a, "job", lock.Fenced(), lock.Note("queued")))
	ticket := detach(s, queued)

	follower := watch(s, named(b, "leader"))
	follower.await(heldWith("old"))
	spare := s.Wait(anyOf(s, b, mutex, 2))
	freed := inBackground(s, func() error { return named(b, "revoked").WaitFree(s.Context()) })
	revoked := inBackground(s, func() error { return revoke(s.Context(), named(b, "revoked")) })
	s.WantLost(slow)

	failOver()
	for _, p := range []*harness.Party{a, b} {
		redistest.Eventually(s, "the client to reach the new primary", func() bool {
			h, err := named(p, "probe").TryLock(s.Context())
			moved := slices.Contains(s.Keys(), s.Key+"probe")
			return err == nil && h.Unlock() == nil && moved && p.Ping(s.Context()) == nil
		})
	}

	wantNote(s, named(b, "leader"), "old")
	s.Unlock(leader)
	leader = s.Take(named(a, "leader", lock.Note("new")))
	follower.await(heldWith("new"))

	job := resumeOnce(s, ticket, func() *lock.Mutex { return named(b, "job", lock.Fenced()) })
	harness.Equal(s, "the token grew", true, harness.Token(s, job) > harness.Token(s, queued))

	harness.WantBusy(s, named(b, "revoked"))
	harness.WantErr(s, slow.Unlock(), lock.ErrRevoked)
	s.Must(revoked())
	s.Must(freed())

	s.Unlock(s.HandOver(partitions[0], spare), partitions[1], leader, job)
	s.WantOnlyCountersLeft()
}
