package network

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestBadValuesAreRefusedBeforeAnythingIsSent(t *testing.T) {
	s := newScene(t, lock.Config{})
	sent := s.watch("EVAL")
	bad := []*lock.Mutex{
		s.a.Mutex(""),
		s.a.Mutex(strings.Repeat("n", 4097)),
		s.a.Mutex(name, lock.MinHold(-1)),
		s.a.Mutex(name, lock.MinHold(math.MaxInt64)),
	}
	for _, d := range []time.Duration{0, -1, 500 * time.Microsecond, math.MaxInt64} {
		bad = append(bad, s.a.Mutex(name, lock.Lease(d)), s.a.Mutex(name, lock.FixedLease(d)))
	}
	for _, m := range bad {
		_, lockErr := m.Lock(s.ctx)
		_, tryErr := m.TryLock(s.ctx)
		harness.WantFailure(s, lockErr)
		harness.WantFailure(s, tryErr)
	}
	if sent.Fired() {
		s.Error("a script was sent")
	}
}

func TestLongestLeaseAndWaitDoNotOverflow(t *testing.T) {
	s := newScene(t, lock.Config{})
	const year = 365 * 24 * time.Hour
	h := s.take(s.b, lock.FixedLease(year))
	harness.WantFailure(s, h.Extend(s.ctx, math.MaxInt64))
	harness.WantWithin(s, "the key's TTL", s.redis.TTL(s, name), year-slack, year)

	w := s.wait(s.a, lock.Lease(year), lock.MaxWait(math.MaxInt64))
	harness.Release(s, h)
	harness.WantHeldFor(s, 50*time.Millisecond, w.Held(s))
}

func TestOddNamesAreKeysExactly(t *testing.T) {
	s := newScene(t, lock.Config{})
	for _, name := range []string{
		"a\r\nFLUSHALL\r\n", "nul\x00byte", " spaced out ", "订单:四十二", "\xff\xfe", `"]] --'`,
		"*?[a]", "%s%d", "{tag}x", "a{b", "a}b", "mode", strings.Repeat("n", 4096),
	} {
		h := harness.Take(s.ctx, s, s.a.Mutex(name, lock.Fenced()))
		if s.redis.Hash(s, name)[h.ID()] != "1" || s.redis.TTL(s, name) <= 0 {
			s.Errorf("%q is not a key with a holder and a TTL", name)
		}
		harness.WantBusy(s, s.b.Mutex(name))

		w := harness.Wait(s.ctx, s.b.Mutex(name))
		harness.Release(s, h)
		harness.Release(s, w.Held(s))
		if s.redis.Exists(s, name) {
			s.Errorf("%q was left behind", name)
		}
	}
}
