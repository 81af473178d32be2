package network

// Commands whose outcome the client cannot know.

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// eachWayToLoseAReply runs the test with a connection that breaks, and with one
// that falls silent.
func eachWayToLoseAReply(t *testing.T, test func(s *harness.Scene, lose proxy.Action)) {
	t.Parallel()
	t.Run("cut", func(t *testing.T) { test(harness.Pair(t, impatient), proxy.Cut) })
	t.Run("dark", func(t *testing.T) { test(harness.Pair(t, impatient), proxy.Blackhole) })
}

// unlockInDoubt unlocks h, whose reply is lost. A silent connection takes all of
// the one timeout that Unlock waits.
func unlockInDoubt(s *harness.Scene, h *lock.Held) {
	if err := h.Unlock(); err != nil {
		harness.WantErr(s, err, lock.ErrUnavailable)
	}
}

func TestLostReplyToAnAcquireIsStillASuccess(t *testing.T) {
	eachWayToLoseAReply(t, func(s *harness.Scene, lose proxy.Action) {
		m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
		for depth, op := range []string{acquire, count} {
			fault := s.A.Net.Once(proxy.ReplyTo(op), lose)
			s.WantCount(harness.Take(owner, s, m), depth+1)
			s.Await(fault)
		}
	})
}

func TestLostReplyToAFencedAcquireGivesTheNewestToken(t *testing.T) {
	eachWayToLoseAReply(t, func(s *harness.Scene, lose proxy.Action) {
		fault := s.A.Net.Once(proxy.ReplyTo(fenced), lose)
		h := s.A.Take(lock.Fenced())
		s.Await(fault)
		s.WantCount(h, 1)
		if stored, err := s.B.Mutex(name).Status(s.Context()); err != nil || stored.Token != harness.Token(s, h) {
			s.Errorf("the token is %d and the counter %d (%v)", harness.Token(s, h), stored.Token, err)
		}
	})
}

func TestLostReplyToAReleaseServesTheLocalWaiter(t *testing.T) {
	eachWayToLoseAReply(t, func(s *harness.Scene, lose proxy.Action) {
		h := s.A.Take()
		w := s.A.Queue(s.Context(), lock.Lease(25*time.Second)) // shorter, so it can neither inherit the lease nor replace it
		fault := s.A.Net.Once(proxy.ReplyTo(release), lose)
		unlockInDoubt(s, h)
		s.Await(fault)
		s.WantCount(w.Held(s), 1)
	})
}

func TestLostReplyToAnInnerUnlockCountsOnce(t *testing.T) {
	eachWayToLoseAReply(t, func(s *harness.Scene, lose proxy.Action) {
		m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		fault := s.A.Net.Once(proxy.ReplyTo(count), lose)
		unlockInDoubt(s, inner)
		s.Await(fault)
		s.WantCount(outer, 1)
		harness.WantBusy(s, s.B.Mutex(name))
	})
}

func TestFailedUnlockIsFinishedWhenRedisIsBack(t *testing.T) {
	t.Parallel()
	for by, finish := range map[string]func(*harness.Scene){
		"the background": func(s *harness.Scene) { harness.AwaitGone(s, s.Redis, name) },
		"Close":          func(s *harness.Scene) { s.Must(s.A.Close()) },
	} {
		t.Run("by "+by, func(t *testing.T) {
			s := harness.Pair(t, lock.Config{Retries: -1})
			h := s.A.Take(lock.Lease(time.Hour))
			s.A.Net.Refuse()
			harness.WantFailure(s, h.Unlock())
			s.A.Heal()
			finish(s)
			s.WantKeys()
		})
	}
}

// cancelAt starts an acquire, and cancels it once the rule has struck.
func cancelAt(s *harness.Scene, fault *proxy.Rule, opts ...lock.Option) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	w := harness.Wait(ctx, s.A.Mutex(name, opts...))
	s.Await(fault)
	cancel()
	harness.WantErr(s, w.Err(s), context.Canceled)
}

func TestAcquireCancelledInFlightIsUndone(t *testing.T) {
	// Lock would outlast the test's patience if it waited for the reply.
	s := harness.Pair(t, lock.Config{Timeout: time.Minute})
	renewals := s.A.Count(renew)
	atOnce := lock.Renewal(func(watchdog.Progress) (time.Duration, bool) { return 10 * time.Millisecond, false })
	fault := s.A.Net.Once(proxy.ReplyTo(acquire), proxy.Hold)
	cancelAt(s, fault, lock.Lease(time.Hour), lock.MinHold(time.Hour), atOnce)
	fault.Remove()

	harness.AwaitGone(s, s.Redis, name)
	if renewals.Fired() {
		s.Error("the cancelled lock was renewed")
	}
	s.WantCount(s.A.Take(), 1)
}

func TestLateUnlockSparesTheOwnersNextHold(t *testing.T) {
	s := harness.Pair(t, impatient)
	m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
	late := s.A.Net.Once(proxy.Request(release), proxy.Hold)
	harness.WantErr(s, harness.Take(owner, s, m).Unlock(), lock.ErrUnavailable)
	harness.AwaitGone(s, s.Redis, name) // by its second send
	next := harness.Take(owner, s, m)

	ran := s.A.Net.On(proxy.ReplyTo(release), proxy.Pass)
	late.Remove()
	s.Await(ran)
	s.WantCount(next, 1)
}
