package contract

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var handOffCalls = []clause{{"is handed off if it is a mutex", handsOff}}

func detach(s *harness.Scene, h *lock.Held) string {
	s.Helper()
	ticket, err := h.Detach(s.Context())
	s.Must(err)
	return ticket
}

func resume(s *harness.Scene, m *lock.Mutex, ticket string) *lock.Held {
	s.Helper()
	h, err := m.Resume(s.Context(), ticket)
	s.Must(err)
	return h
}

func wantBadTicket(s *harness.Scene, m *lock.Mutex, ticket string) {
	s.Helper()
	_, err := m.Resume(s.Context(), ticket)
	harness.WantErr(s, err, lock.ErrTicket)
	harness.WantFailure(s, err)
}

func handsOff(s *harness.Scene, k kind) {
	if k.label != "mutex" && k.label != "fair" {
		h := s.Take(k.own(s.Party(), s.Key))
		_, err := h.Detach(s.Context())
		harness.WantFailure(s, err, "only a mutex")
		s.Unlock(h)
		return
	}
	api := s.Party()
	h := s.Take(k.own(api, s.Key, lock.Fenced(), lock.Note("queued")))
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	ticket := detach(s, h)
	harness.WantErr(s, context.Cause(h.Context()), lock.ErrNotHeld)
	harness.WantErr(s, h.Unlock(), lock.ErrNotHeld)
	s.Must(inBackground(s, func() error { return api.Shutdown(s.Context()) })())
	harness.Equal(s, "losses", [4]uint64{}, api.Stats().Lost)
	wantNote(s, k.own(s.Party(), s.Key), "queued")

	next := resumeOnce(s, ticket, func() *lock.Mutex { return k.own(s.Party(), s.Key, lock.Fenced(), lock.Note("running")) })
	harness.Equal(s, "the token grew", true, harness.Token(s, next) > harness.Token(s, h))
	wantNote(s, k.own(s.Party(), s.Key), "running")
	s.Unlock(s.HandOver(next, waiter))
	wantBadTicket(s, k.own(s.Party(), s.Key), ticket)
	s.WantOnlyCountersLeft()
}

// resumeOnce has 32 callers in 4 clients use one ticket. Exactly one must succeed.
func resumeOnce(s *harness.Scene, ticket string, worker func() *lock.Mutex) *lock.Held {
	s.Helper()
	workers, winners := []*lock.Mutex{worker(), worker(), worker(), worker()}, make(chan *lock.Held, 32)
	harness.InParallel(s, cap(winners), func(i int) error {
		h, err := workers[i%len(workers)].Resume(s.Context(), ticket)
		if err == nil {
			winners <- h
		} else if errors.Is(err, lock.ErrTicket) {
			return nil
		}
		return err
	})
	harness.Equal(s, "callers that resumed", 1, len(winners))
	return <-winners
}

func TestATicketIsPlainTextWhateverTheName(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		for _, name := range []string{awkward, "{tag}x", "a}b", strings.Repeat("n", 4096)} {
			ticket := detach(s, s.Take(s.A.Mutex(name, lock.Note(awkward))))
			if !regexp.MustCompile(`^[a-z0-9-]{1,700}$`).MatchString(ticket) {
				s.Errorf("the ticket is %q", ticket)
			}
			h := resume(s, s.B.Mutex(name), " "+strings.ToUpper(ticket)+"\r\n") // as a file or a database may give it back
			harness.Equal(s, "the name", name, h.Name())
			s.Unlock(h)
		}
		redistest.Eventually(s, "every key to go", func() bool { return len(s.Redis.Keys(s)) == 0 })
	})
}

func TestAGarbledOrForeignTicketIsRefusedUnsent(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	ticket, foreign := detach(s, s.B.Take()), detach(s, s.Take(s.B.Mutex("other")))
	m, sent := s.A.Mutex(name), s.A.Count(name)
	bad := []string{awkward, foreign, ticket + "00", ticket + ticket}
	for i := range ticket {
		bad = append(bad, ticket[:i], ticket[:i]+string(ticket[i]^1)+ticket[i+1:])
	}
	for _, text := range bad {
		wantBadTicket(s, m, text)
	}
	harness.Equal(s, "failures counted", lock.Failures{Other: uint64(len(bad))}, s.A.Stats().Failed)
	for _, other := range []*lock.Mutex{writer(s.A, name), semaphore(s.A, name), lock.All(m, s.A.Mutex("y"))} {
		wantBadTicket(s, other, ticket)
	}
	wantBadTicket(s, s.ProxiedWith(lock.Config{Prefix: "p:"}).Mutex(name), ticket)
	harness.Equal(s, "requests", 0, sent.Hits())
	s.Unlock(resume(s, m, ticket))
}

func TestAnUnusedTicketRunsOut(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	h := s.A.Take(lock.Lease(lease), lock.Note("n"))
	waiter := s.A.Wait()
	detached := time.Now()
	ticket := detach(s, h)
	harness.WantWithin(s, "the wait", waiter.GrantedAt(s).Sub(detached), lease, lease+slack)
	wantBadTicket(s, s.B.Mutex(name), ticket)
	s.WantCount(waiter.Held(s), 1)
	s.Unlock(waiter.Held(s))
	wantBadTicket(s, s.B.Mutex(name), ticket)
	s.WantNothingLeft()
}

func TestAResumedHoldHasItsOwnTerms(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	ticket := detach(s, s.A.Take(lock.FixedLease(time.Hour)))
	s.WantTTL(time.Hour)
	p := s.Proxied()
	h := resume(s, p.Mutex(name, lock.Lease(lease), lock.Fair()), ticket)
	harness.AwaitRenewal(s, h, lease)
	s.Unlock(resume(s, s.B.Mutex(name), detach(s, h)))
	s.WantNothingLeft()
}

// A job may wait in a queue for an hour, and still pass on soon if its worker dies.
func TestAResumedHoldOutlivesItsWorkerByItsOwnLease(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	resume(s, s.A.Mutex(name, lock.Lease(time.Minute)), detach(s, s.B.Take(lock.Lease(time.Hour))))
	s.WantTTL(time.Minute)
}

func TestAnOwnerDetachesOnlyItsLastHold(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		m, owner := s.A.Mutex(name), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		_, err := outer.Detach(s.Context())
		harness.WantFailure(s, err, "more than once")
		s.Unlock(inner)
		ticket := detach(s, outer)
		_, err = m.TryLock(owner)
		harness.WantErr(s, err, lock.ErrBusy)

		h, err := m.Resume(owner, ticket)
		s.Must(err)
		again := harness.Take(owner, s, m)
		s.WantCount(h, 2)
		s.Unlock(again, h)
		s.WantNothingLeft()
	})
}

func TestDetachInsideAnyAndResumeByAny(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.Take(anyOf(s, s.A, mutex, 4))
		next := resume(s, anyOf(s, s.B, mutex, 4), detach(s, h))
		harness.Equal(s, "the member", h.Name(), next.Name())
		s.Unlock(next)
		s.WantNothingLeft()
	})
}

func TestOnlyALiveHoldIsDetached(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		_, err := new(lock.Held).Detach(s.Context())
		harness.WantFailure(s, err, "nil or zero")
		h := s.A.Take()
		s.Unlock(h)
		_, err = h.Detach(s.Context())
		harness.WantErr(s, err, lock.ErrNotHeld)

		h = s.A.Take(lock.Note("n"))
		s.Redis.Must(s, "DEL", name)
		ticket, err := h.Detach(s.Context())
		harness.WantErr(s, err, lock.ErrLost)
		harness.Equal(s, "the ticket", "", ticket)
		s.WantNothingLeft()
		s.Must(inBackground(s, func() error { return s.A.Shutdown(s.Context()) })())
	})
}

func TestARevokedTicketIsSpent(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	ticket, m := detach(s, s.A.Take()), s.B.Mutex(name)
	s.Must(inBackground(s, func() error { return revoke(s.Context(), m) })()) // nobody is at work, so it does not wait
	wantBadTicket(s, m, ticket)
	s.WantNothingLeft()
}

func TestHandOffSurvivesLostReplies(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	m := s.A.Mutex(name, lock.Fenced(), lock.Note("n"))
	h := s.Take(m)
	fault := s.A.Once(replyTo("detach"), proxy.Cut)
	ticket := detach(s, h)
	s.Await(fault)

	// A rival with the same ticket comes between the lost reply and the next try.
	fault = s.A.Once(replyTo("resume"), proxy.Hold)
	result := inBackground(s, func() (err error) {
		h, err = m.Resume(s.Context(), ticket)
		return err
	})
	s.Await(fault)
	wantBadTicket(s, s.B.Mutex(name), ticket)
	s.A.Net.Cut()
	s.Must(result())
	s.WantCount(h, 1)
	s.Unlock(h)
	s.WantOnlyCountersLeft()
}

func TestACancelledHandOffLeavesNothing(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	cancelDuring := func(s *harness.Scene, p *harness.Party, op string, call func(context.Context) error) {
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		fault := p.Once(replyTo(op), proxy.Hold)
		result := inBackground(s, func() error { return call(ctx) })
		s.Await(fault)
		cancel()
		harness.WantErr(s, result(), context.Canceled)
		p.Heal()
		s.WantNothingLeft()
	}
	site.Run(t, "Detach", func(s *harness.Scene) {
		p := s.Proxied()
		h := p.Take(lock.Note("n"))
		cancelDuring(s, p, "detach", func(ctx context.Context) error {
			_, err := h.Detach(ctx)
			return err
		})
	})
	site.Run(t, "Resume", func(s *harness.Scene) {
		p := s.Proxied()
		ticket := detach(s, p.Take())
		cancelDuring(s, p, "resume", func(ctx context.Context) error {
			_, err := p.Mutex(s.Key, lock.Note("n")).Resume(ctx, ticket)
			return err
		})
	})
}

func TestResumeWaitsForItsReplica(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	primary, replicas := redistest.Config{}.StartReplicated(t, 1)
	var site harness.Site
	site.Add(primary.Endpoint)
	s := site.Scene(t)
	p := s.ProxiedWith(lock.Config{Replicas: 1, Timeout: time.Second})
	ticket := detach(s, s.Party().Take())
	s.Must(replicas[0].Stall())
	tries := p.Net.On(replyTo("resume"), proxy.Pass)
	var h *lock.Held
	result := inBackground(s, func() (err error) {
		h, err = p.Mutex(name).Resume(s.Context(), ticket)
		return err
	})
	redistest.Eventually(s, "a try after an unconfirmed one", func() bool { return tries.Hits() > 1 })
	s.Must(replicas[0].Unstall())
	s.Must(result())
	harness.Equal(s, "the replica's Hash", map[string]string{h.ID(): "1"}, replicas[0].Hash(s, name))
}
