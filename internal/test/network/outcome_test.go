package network

// Commands whose outcome the client cannot know.

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// eachWayToLoseAReply runs the test with a connection that breaks, and with one
// that falls silent.
func eachWayToLoseAReply(t *testing.T, test func(s *scene, lose proxy.Action)) {
	t.Parallel()
	t.Run("cut", func(t *testing.T) { test(newScene(t, impatient), proxy.Cut) })
	t.Run("dark", func(t *testing.T) { test(newScene(t, impatient), proxy.Blackhole) })
}

func TestLostReplyToAnAcquireIsStillASuccess(t *testing.T) {
	eachWayToLoseAReply(t, func(s *scene, lose proxy.Action) {
		m, owner := s.a.Mutex(name), lock.WithOwner(s.ctx)
		for depth, op := range []string{acquire, count} {
			fault := s.net.Once(proxy.ReplyTo(op), lose)
			s.wantCount(harness.Take(owner, s, m), depth+1)
			s.await(fault)
		}
	})
}

func TestLostReplyToAFencedAcquireGivesTheNewestToken(t *testing.T) {
	eachWayToLoseAReply(t, func(s *scene, lose proxy.Action) {
		fault := s.net.Once(proxy.ReplyTo(fenced), lose)
		h := s.take(s.a, lock.Fenced())
		s.await(fault)
		s.wantCount(h, 1)
		if stored, err := s.b.Mutex(name).Status(s.ctx); err != nil || stored.Token != harness.Token(s, h) {
			s.Errorf("the token is %d and the counter %d (%v)", harness.Token(s, h), stored.Token, err)
		}
	})
}

func TestLostReplyToAHandOverServesBothSides(t *testing.T) {
	eachWayToLoseAReply(t, func(s *scene, lose proxy.Action) {
		h := s.take(s.a)
		w := harness.Wait(s.ctx, s.a.Mutex(name))
		redistest.Eventually(s, "Lock to wait", func() bool { return s.a.Stats().Waiters == 1 })
		fault := s.net.Once(proxy.ReplyTo(release), lose)
		harness.Release(s, h)
		s.await(fault)
		s.wantCount(w.Held(s), 1)
	})
}

func TestLostReplyToAnInnerUnlockCountsOnce(t *testing.T) {
	eachWayToLoseAReply(t, func(s *scene, lose proxy.Action) {
		m, owner := s.a.Mutex(name), lock.WithOwner(s.ctx)
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		fault := s.net.Once(proxy.ReplyTo(count), lose)
		harness.Release(s, inner)
		s.await(fault)
		s.wantCount(outer, 1)
		harness.WantBusy(s, s.b.Mutex(name))
	})
}

func TestResentUnlockSucceedsAndSparesTheNextHolder(t *testing.T) {
	s := newScene(t, lock.Config{})
	h := s.take(s.a)
	fault := s.net.Once(proxy.ReplyTo(release), proxy.Hold)
	unlocked := make(chan error, 1)
	go func() { unlocked <- h.Unlock() }()
	s.await(fault)
	next := s.take(s.b)
	s.net.Cut()

	harness.WantErr(s, redistest.Receive(s, "Unlock to return", unlocked), nil)
	s.wantCount(next, 1)
}

func TestUnlockDuringAnOutageFailsAndStopsRenewing(t *testing.T) {
	s := newScene(t, lock.Config{Retries: -1})
	h := s.take(s.a, lock.Lease(lease))
	s.net.Refuse()
	harness.WantFailure(s, h.Unlock(), name)
	harness.WantErr(s, h.Err(), lock.ErrNotHeld)
	s.heal()
	s.net.On(proxy.Request(release), proxy.Cut) // only the lease can free it
	renewals := s.watch(renew)

	granted := harness.Wait(s.ctx, s.b.Mutex(name)).GrantedAt(s)
	harness.WantWithin(s, "the time from Expiry to the next hold", granted.Sub(h.Expiry()), -time.Millisecond, slack)
	if renewals.Fired() {
		s.Error("the lock was renewed after Unlock")
	}
}

func TestFailedUnlockIsFinishedWhenRedisIsBack(t *testing.T) {
	t.Parallel()
	for by, finish := range map[string]func(*scene){
		"the background": func(s *scene) { harness.AwaitGone(s, s.redis.Endpoint, name) },
		"Close":          func(s *scene) { harness.WantErr(s, s.a.Close(), nil) },
	} {
		t.Run("by "+by, func(t *testing.T) {
			s := newScene(t, lock.Config{Retries: -1})
			h := s.take(s.a, lock.Lease(time.Hour))
			s.net.Refuse()
			harness.WantFailure(s, h.Unlock())
			s.heal()
			finish(s)
			s.wantFree()
		})
	}
}

func TestCloseGivesUpOnAnUnreachableServer(t *testing.T) {
	s := newScene(t, lock.Config{Timeout: impatient.Timeout, Retries: -1})
	h := s.take(s.a, lock.Lease(time.Hour))
	s.net.Blackhole()
	harness.WantFailure(s, h.Unlock())

	start := time.Now()
	_ = s.a.Close()
	harness.WantWithin(s, "Close", time.Since(start), 0, impatient.Timeout+slack)
}

// cancelAt starts an acquire, and cancels it once the rule has struck.
func (s *scene) cancelAt(fault *proxy.Rule, opts ...lock.Option) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	w := harness.Wait(ctx, s.a.Mutex(name, opts...))
	s.await(fault)
	cancel()
	harness.WantErr(s, w.Err(s), context.Canceled)
}

func TestAcquireCancelledInFlightIsUndone(t *testing.T) {
	// Lock would outlast the test's patience if it waited for the reply.
	s := newScene(t, lock.Config{Timeout: time.Minute})
	renewals := s.watch(renew)
	atOnce := lock.Renewal(func(watchdog.Progress) (time.Duration, bool) { return 10 * time.Millisecond, false })
	fault := s.net.Once(proxy.ReplyTo(acquire), proxy.Hold)
	s.cancelAt(fault, lock.Lease(time.Hour), lock.MinHold(time.Hour), atOnce)
	fault.Remove()

	harness.AwaitGone(s, s.redis.Endpoint, name)
	if renewals.Fired() {
		s.Error("the cancelled lock was renewed")
	}
	s.wantCount(s.take(s.a), 1)
}

func TestAcquireThatArrivesAfterItsCleanUpRunsOut(t *testing.T) {
	s := newScene(t, impatient)
	renewals := s.watch(renew)
	cleanUp := s.net.On(proxy.ReplyTo(release), proxy.Pass)
	late := s.net.Once(proxy.Request(acquire), proxy.Hold)
	s.cancelAt(late, lock.Lease(2*lease))
	s.await(cleanUp)
	late.Remove()

	redistest.Eventually(s, "the late acquire", func() bool { return s.redis.Exists(s, name) })
	arrived := time.Now()
	harness.AwaitGone(s, s.redis.Endpoint, name)
	harness.WantWithin(s, "the orphan's life", time.Since(arrived), 0, 2*lease+slack)
	if renewals.Fired() {
		s.Error("the orphan was renewed")
	}
}

func TestLateUnlockSparesTheOwnersNextHold(t *testing.T) {
	s := newScene(t, impatient)
	m, owner := s.a.Mutex(name), lock.WithOwner(s.ctx)
	late := s.net.Once(proxy.Request(release), proxy.Hold)
	harness.Release(s, harness.Take(owner, s, m)) // by its second send
	next := harness.Take(owner, s, m)

	ran := s.net.On(proxy.ReplyTo(release), proxy.Pass)
	late.Remove()
	s.await(ran)
	s.wantCount(next, 1)
}
