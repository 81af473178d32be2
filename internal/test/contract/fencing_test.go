package contract

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

const counter = "redisson_lock_token:{" + name + "}"

func TestTokensGrowWithEveryHold(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		var last int64
		check := func(token int64, ok bool) {
			s.Helper()
			stored, err := s.B.Mutex(name).Status(s.Context())
			if !ok || token <= last || err != nil || stored.Token != token {
				s.Fatalf("after %d came token %d (%v), with the counter at %d (%v)", last, token, ok, stored.Token, err)
			}
			last = token
		}
		for _, m := range []*lock.Mutex{
			s.A.Mutex(name, lock.Fenced()),
			s.B.Mutex(name, lock.Fenced(), lock.FixedLease(time.Minute)),
		} {
			tried := s.Take(m)
			check(tried.Token())
			w := s.Start(m)
			s.Unlock(tried)
			check(w.Held(s).Token())
			s.Unlock(w.Held(s))

			harness.WantErr(s, m.Do(s.Context(), func(ctx context.Context) error {
				check(lock.Token(ctx))
				return nil
			}), nil)
		}
		s.WantKeys(counter)
		if ttl := s.Redis.TTL(s, counter); ttl >= 0 {
			s.Errorf("the counter expires in %v", ttl)
		}
	})
}

func TestTokenIsTheLargerOfTheCounterAndTheClock(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		next := func() int64 {
			h := s.A.Take(lock.Fenced())
			defer s.Unlock(h)
			return harness.Token(s, h)
		}
		first := next()
		s.Redis.Must(s, "DEL", counter)
		if second := next(); second <= first {
			s.Errorf("without the counter, token %d came after %d", second, first)
		}

		ahead := time.Now().Add(time.Hour).UnixMicro()
		s.Redis.Must(s, "SET", counter, strconv.FormatInt(ahead, 10))
		if got := next(); got != ahead+1 {
			s.Errorf("got token %d from a counter at %d", got, ahead)
		}
	})
}

func TestPlainLockHasNoTokenButExcludesAFencedOne(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		harness.WantBusy(s, s.B.Mutex(name, lock.Fenced()))
		_, ofHold := h.Token()
		_, ofContext := lock.Token(h.Context())
		stored, err := s.A.Mutex(name).Status(s.Context())
		if ofHold || ofContext || stored.Token != 0 || err != nil {
			s.Errorf("tokens: hold %v, context %v, counter %d (%v)", ofHold, ofContext, stored.Token, err)
		}
		s.WantKeys(name)
	})
}
