package contract

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func (s *scene) queueKey() string     { return "redisson_lock_queue:{" + s.name + "}" }
func (s *scene) deadlinesKey() string { return "redisson_lock_timeout:{" + s.name + "}" }

func (s *scene) queue() []string { return s.redis().Strings(s, "LRANGE", s.queueKey(), "0", "-1") }

// enqueue starts a fair waiter and returns once it has its place.
func (s *scene) enqueue(p *party, opts ...lock.Option) attempt {
	s.Helper()
	before := len(s.queue())
	a := s.start(fair(p, s.name, opts...))
	redistest.Eventually(s, "the waiter to queue", func() bool { return len(s.queue()) > before })
	return a
}

// wantOrder lets the waiters through one by one. One that came early would hold
// up the one whose turn it is.
func (s *scene) wantOrder(waiters ...attempt) {
	s.Helper()
	for _, a := range waiters {
		s.unlock(a.Held(s))
	}
}

func TestFairOrder(t *testing.T) {
	s := alone(t, 1)
	parties := []*party{s.party(), s.party(), s.party()}
	m := fair(parties[0], s.name)
	h := s.take(m)
	var waiters []attempt
	for _, i := range []int{1, 0, 0, 2, 1, 1, 0, 2} {
		waiters = append(waiters, s.enqueue(parties[i]))
	}
	equal(s, "the queue in Status", s.queue(), s.status(m).Queue)
	s.unlock(h)
	s.wantOrder(waiters...)
	s.wantNothingLeft()
}

func TestFairOrderWhenLeasesLapse(t *testing.T) {
	s := alone(t, 1)
	h := s.take(fair(s.party(), s.name))
	var waiters []attempt
	for range 3 {
		waiters = append(waiters, s.enqueue(s.party(), lock.FixedLease(lease/2)))
	}
	s.unlock(h)
	for i, a := range waiters {
		a.Held(s)
		if i > 0 && a.GrantedAt(s).Before(waiters[i-1].GrantedAt(s)) {
			t.Errorf("waiter %d entered before waiter %d", i, i-1)
		}
	}
}

func TestFairNewcomerCannotJumpTheQueue(t *testing.T) {
	s := alone(t, 1)
	slow, m := s.proxied(), fair(s.party(), s.name)
	h := s.take(m)
	head := s.enqueue(slow)
	slow.proxies[0].Blackhole()
	s.unlock(h)
	harness.WantBusy(s, m)
	equal(s, "waiters after a refused TryLock", 1, len(s.queue()))
	slow.heal(s)
	s.wantOrder(head)
	s.wantNothingLeft()
}

func TestFairWaitersGiveUp(t *testing.T) {
	s := alone(t, 1)
	h := s.take(fair(s.party(), s.name))
	var waiters []attempt
	for range 4 {
		waiters = append(waiters, s.enqueue(s.party()))
	}
	ids := s.queue()
	waiters[2].abandon(s)
	waiters[0].abandon(s)
	redistest.Eventually(s, "the two to leave", func() bool { return len(s.queue()) <= 2 })
	equal(s, "the queue", []string{ids[1], ids[3]}, s.queue())
	s.unlock(h)
	s.wantOrder(waiters[1], waiters[3])
	s.wantNothingLeft()
}

func TestFairWaiterLeavesWhenItsReplyIsLate(t *testing.T) {
	s := alone(t, 1)
	h, p := s.take(fair(s.party(), s.name)), s.proxied()
	p.once(replyTo("acquire"), proxy.Hold)
	s.enqueue(p).abandon(s)
	p.heal(s)
	s.unlock(h)
	s.wantNothingLeft()
}

func TestFairDeadWaitersGoTogether(t *testing.T) {
	s := alone(t, 1)
	h, doomed := s.take(fair(s.party(), s.name)), s.proxied()
	for range 50 {
		s.enqueue(doomed)
	}
	doomed.die()
	died := time.Now()
	s.unlock(h)
	s.unlock(s.start(fair(s.party(), s.name)).Held(s))
	harness.WantWithin(s, "the newcomer's wait", time.Since(died), 0, waiterTimeout+slack)
	s.wantNothingLeft()
}

func TestFairQueueOfTheDeadExpires(t *testing.T) {
	skipIfShort(t)
	s := alone(t, 1)
	h, doomed := s.take(fair(s.party(), s.name)), s.proxied()
	s.enqueue(doomed)
	doomed.die()
	s.unlock(h)
	redistest.Eventually(s, "the queue to go with no one's help", func() bool { return len(s.keys()) == 0 })
}

func TestFairLiveWaitersKeepTheirPlaces(t *testing.T) {
	skipIfShort(t)
	s := alone(t, 1)
	h, p := s.take(fair(s.party(), s.name)), s.party()
	waiters := []attempt{s.enqueue(p), s.enqueue(s.party()), s.enqueue(p)}
	ids := s.queue()
	time.Sleep(waiterTimeout + time.Second)
	waiters = append(waiters, s.enqueue(s.party()))
	equal(s, "the first places", ids, s.queue()[:len(ids)])
	for _, id := range s.queue() {
		deadline := s.redis().Must(s, "ZSCORE", s.deadlinesKey(), id).Str
		harness.WantWithin(s, "time to a deadline", s.until(deadline), 0, waiterTimeout)
	}
	s.unlock(h)
	s.wantOrder(waiters...)
	s.wantNothingLeft()
}

func TestFairServesALongQueue(t *testing.T) {
	skipIfShort(t)
	s := servers(t, 1).scene(t) // not parallel: it keeps the processor busy
	const contenders = 500
	parties := []*party{s.party(), s.party(), s.party(), s.party()}
	h := s.take(fair(parties[0], s.name))
	served := make(chan string, contenders)
	var workers sync.WaitGroup
	for i := range contenders {
		workers.Go(func() {
			h, err := fair(parties[i%len(parties)], s.name).Lock(t.Context())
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
	redistest.Eventually(s, "everyone to queue", func() bool { return len(s.queue()) == contenders })
	queue := s.queue()
	s.unlock(h)
	for _, id := range queue {
		equal(s, "the next holder", id, redistest.Receive(s, "a turn", served))
	}
	workers.Wait()
	s.wantNothingLeft()
}
