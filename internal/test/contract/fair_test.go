package contract

import (
	"context"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func queueKey(s *harness.Scene) string     { return "redisson_lock_queue:{" + s.Key + "}" }
func deadlinesKey(s *harness.Scene) string { return "redisson_lock_timeout:{" + s.Key + "}" }

func queueOf(s *harness.Scene) []string { return s.Redis.Strings(s, "LRANGE", queueKey(s), "0", "-1") }

// enqueue starts a fair waiter and returns once it has its place.
func enqueue(s *harness.Scene, p *harness.Party, opts ...lock.Option) *harness.Waiter {
	s.Helper()
	before := len(queueOf(s))
	a := s.Start(fair(p, s.Key, opts...))
	redistest.Eventually(s, "the waiter to queue", func() bool { return len(queueOf(s)) > before })
	return a
}

// wantOrder lets the waiters through one by one. One that came early would hold
// up the one whose turn it is.
func wantOrder(s *harness.Scene, waiters ...*harness.Waiter) {
	s.Helper()
	for _, a := range waiters {
		s.Unlock(a.Held(s))
	}
}

func TestFairOrder(t *testing.T) {
	s := harness.Alone(t, 1)
	parties := []*harness.Party{s.Party(), s.Party(), s.Party()}
	m := fair(parties[0], s.Key)
	h := s.Take(m)
	var waiters []*harness.Waiter
	for _, i := range []int{1, 0, 0, 2, 1, 1, 0, 2} {
		waiters = append(waiters, enqueue(s, parties[i]))
	}
	harness.Equal(s, "the queue in Status", queueOf(s), s.Status(m).Queue)
	s.Unlock(h)
	wantOrder(s, waiters...)
	s.WantNothingLeft()
}

func TestFairOrderWhenLeasesLapse(t *testing.T) {
	s := harness.Alone(t, 1)
	h := s.Take(fair(s.Party(), s.Key))
	var waiters []*harness.Waiter
	for range 3 {
		waiters = append(waiters, enqueue(s, s.Party(), lock.FixedLease(lease/2)))
	}
	s.Unlock(h)
	for i, a := range waiters {
		a.Held(s)
		if i > 0 && a.GrantedAt(s).Before(waiters[i-1].GrantedAt(s)) {
			t.Errorf("waiter %d entered before waiter %d", i, i-1)
		}
	}
}

func TestFairNewcomerCannotJumpTheQueue(t *testing.T) {
	s := harness.Alone(t, 1)
	slow, m := s.Proxied(), fair(s.Party(), s.Key)
	h := s.Take(m)
	head := enqueue(s, slow)
	slow.Proxies[0].Blackhole()
	s.Unlock(h)
	harness.WantBusy(s, m)
	harness.Equal(s, "waiters after a refused TryLock", 1, len(queueOf(s)))
	slow.Heal()
	wantOrder(s, head)
	s.WantNothingLeft()
}

func TestFairWaitersGiveUp(t *testing.T) {
	s := harness.Alone(t, 1)
	h := s.Take(fair(s.Party(), s.Key))
	var waiters []*harness.Waiter
	for range 4 {
		waiters = append(waiters, enqueue(s, s.Party()))
	}
	ids := queueOf(s)
	waiters[2].Abandon(s)
	waiters[0].Abandon(s)
	redistest.Eventually(s, "the two to leave", func() bool { return len(queueOf(s)) <= 2 })
	harness.Equal(s, "the queue", []string{ids[1], ids[3]}, queueOf(s))
	s.Unlock(h)
	wantOrder(s, waiters[1], waiters[3])
	s.WantNothingLeft()
}

func TestFairWaiterLeavesWhenItsReplyIsLate(t *testing.T) {
	s := harness.Alone(t, 1)
	h, p := s.Take(fair(s.Party(), s.Key)), s.Proxied()
	late := p.Once(replyTo("acquire"), proxy.Hold)
	waiter := enqueue(s, p)
	s.Await(late)
	waiter.Abandon(s)
	p.Heal()
	s.Unlock(h)
	s.WantNothingLeft()
}

func TestFairDeadWaitersGoTogether(t *testing.T) {
	s := harness.Alone(t, 1)
	h, doomed := s.Take(fair(s.Party(), s.Key)), s.Proxied()
	for range 50 {
		enqueue(s, doomed)
	}
	doomed.Die()
	s.Unlock(h)
	s.Unlock(s.Start(fair(s.Party(), s.Key)).Held(s))
	s.WantNothingLeft()
}

func TestFairServesALongQueue(t *testing.T) {
	harness.Slow(t)
	s := harness.Servers(t, 1).Scene(t) // not parallel: it keeps the processor busy
	const contenders = 500
	parties := []*harness.Party{s.Party(), s.Party(), s.Party(), s.Party()}
	h := s.Take(fair(parties[0], s.Key))
	served := make(chan string, contenders)
	var workers sync.WaitGroup
	for i := range contenders {
		workers.Go(func() {
			h, err := fair(parties[i%len(parties)], s.Key).Lock(t.Context())
			if err == nil {
				served <- h.ID()
				err = h.Unlock()
			}
			if err != nil && context.Cause(t.Context()) == nil {
				t.Error(err)
			}
		})
	}
	t.Cleanup(workers.Wait)
	redistest.Eventually(s, "everyone to queue", func() bool { return len(queueOf(s)) == contenders })
	queue := queueOf(s)
	s.Unlock(h)
	for _, id := range queue {
		harness.Equal(s, "the next holder", id, redistest.Receive(s, "a turn", served))
	}
	workers.Wait()
	s.WantNothingLeft()
}
