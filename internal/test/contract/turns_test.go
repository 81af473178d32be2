package contract

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// queueUp has n new clients wait for own, and returns once each is in the wait list or in
// the fair queue.
func queueUp(ctx context.Context, s *harness.Scene, own maker, n int) (waiters []*harness.Waiter) {
	s.Helper()
	for range n {
		m := own(s.Party(), s.Key)
		queued := func() int {
			status := s.Status(m)
			return len(status.Waiters) + len(status.Queue)
		}
		before := queued()
		waiters = append(waiters, harness.Wait(ctx, m))
		redistest.Eventually(s, "a waiter to take its place", func() bool { return queued() > before })
	}
	return waiters
}

// A waiter that came out of turn would keep the lock, and the right one would never get it.
func servesInOrder(s *harness.Scene, k kind) {
	if k.set || k.label == "reader" {
		return // their members, and readers, have no order of their own
	}
	h := s.Take(k.own(s.Party(), s.Key))
	ctx, giveUp := context.WithCancel(s.Context())
	defer giveUp()
	quitter := queueUp(ctx, s, k.own, 1)[0]
	waiters := queueUp(s.Context(), s, k.own, 3)
	giveUp()
	harness.WantErr(s, quitter.Err(s), context.Canceled)
	for _, waiter := range waiters {
		h = s.HandOver(h, waiter)
	}
	s.Unlock(h)
	s.WantNothingLeft()
}

func TestWaitersAreServedWhereAnACLRefusesTheWaitList(t *testing.T) {
	t.Parallel()
	for label, rules := range map[string][]string{
		"its channel":  {"resetchannels", "&redisson_*", "&__redis__:invalidate"},
		"its keys":     {"resetkeys", "~app:*", "~holdfast_rwlock_*", "~{app:*", "~holdfast_leases:*"},
		"its commands": {"-zrange", "-zrank"},
		"PUBLISH":      {"-publish"},
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t, redistest.Evicting("volatile-lru")...)
			redis.Must(t, append([]string{"ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all"}, rules...)...)
			s := harness.Site{URLs: []string{"redis://app:pw@" + redis.Addr}, Primaries: []redistest.Endpoint{redis.Endpoint}}.Scene(t)
			for _, own := range []maker{mutex, writer, semaphore} {
				first, parties := s.Take(own(s.Party(), s.Key)), []*harness.Party{s.Party(), s.Party()}
				served := inBackground(s, func() error {
					harness.InParallel(s, len(parties), func(i int) error {
						return own(parties[i], s.Key).Do(s.Context(), func(context.Context) error {
							if len(redis.Strings(s, "KEYS", "holdfast_leases:{*")) == 0 {
								s.Error("the hold has no eviction record")
							}
							return nil
						})
					})
					return nil
				})
				redistest.Eventually(s, "a waiter to listen", func() bool { return len(s.Channels()) > 0 })
				if label != "PUBLISH" {
					redistest.Eventually(s, "a denial", func() bool { return len(redis.Must(s, "ACL", "LOG").Elems) > 0 })
				}
				s.Unlock(first)
				s.Must(served())
				redis.Must(s, "ACL", "LOG", "RESET")
			}
		})
	}
}

func TestWaitersKeepTheirOrderThroughAFailover(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: redistest.Patience}.Start(t)
	s := clusterSite(cluster).Scene(t)
	h := s.Take(mutex(s.Party(), s.Key))
	waiters := queueUp(s.Context(), s, mutex, 3)
	shard, err := cluster.Shard(s.Key)
	s.Must(err)
	s.Must(cluster.Failover(shard.Replicas[0]))
	s.Primaries = []redistest.Endpoint{shard.Replicas[0].Endpoint}

	// The list drops a client that is not subscribed, which then comes back to its place.
	m := mutex(s.Party(), s.Key)
	redistest.Eventually(s, "the waiters to reach the new primary", func() bool {
		return len(s.Primaries[0].Strings(s, "PUBSUB", "CHANNELS", "holdfast_waiters:*")) == 3 && len(s.Status(m).Waiters) == 3
	})
	for _, waiter := range waiters {
		h = s.HandOver(h, waiter)
	}
	s.Unlock(h)
}

func TestWaitersAreServedWhileTheirSlotMoves(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{NodeTimeout: redistest.Patience}.Start(t)
	s := clusterSite(cluster).Scene(t)
	h := s.Take(mutex(s.Party(), s.Key))
	waiter := queueUp(s.Context(), s, mutex, 1)[0]
	_, err := cluster.BeginMove(s.Key)
	s.Must(err)
	s.Unlock(s.HandOver(h, waiter)) // a script with the list's keys runs on neither node
}

func TestWaitersAreServedAfterAnEviction(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Evicting("volatile-lru")...)
	var site harness.Site
	site.Add(redis.Endpoint)
	s := site.Scene(t)
	h := s.Take(mutex(s.Party(), s.Key))
	waiters := queueUp(s.Context(), s, func(p *harness.Party, name string, _ ...lock.Option) *lock.Mutex {
		return p.Mutex(name, lock.FixedLease(harness.Lease))
	}, 3)
	redis.Evict(t)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	for _, waiter := range waiters { // each lets its lease run out, so any order will do
		waiter.Held(s)
	}
}
