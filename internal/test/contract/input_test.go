package contract

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestBadValuesAreRefusedBeforeAnythingIsSent(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	sent := s.A.Count("EVAL")
	bad := []*lock.Mutex{
		s.A.Mutex(""),
		s.A.Mutex(strings.Repeat("n", 4097)),
		s.A.Mutex(name, lock.MinHold(-1)),
		s.A.Mutex(name, lock.MinHold(math.MaxInt64)),
	}
	for _, d := range []time.Duration{0, -1, 500 * time.Microsecond, math.MaxInt64} {
		bad = append(bad, s.A.Mutex(name, lock.Lease(d)), s.A.Mutex(name, lock.FixedLease(d)))
	}
	for _, m := range bad {
		_, lockErr := m.Lock(s.Context())
		_, tryErr := m.TryLock(s.Context())
		harness.WantFailure(s, lockErr)
		harness.WantFailure(s, tryErr)
	}
	if sent.Fired() {
		s.Error("a script was sent")
	}
}

func TestLongestLeaseAndWaitDoNotOverflow(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	const year = 365 * 24 * time.Hour
	h := s.B.Take(lock.FixedLease(year))
	harness.WantFailure(s, h.Extend(s.Context(), math.MaxInt64))
	harness.WantWithin(s, "the key's TTL", s.Redis.TTL(s, name), year-slack, year)

	w := s.A.Wait(lock.Lease(year), lock.MaxWait(math.MaxInt64))
	s.Unlock(h)
	harness.WantHeldFor(s, 50*time.Millisecond, w.Held(s))
}

func TestOddNamesAreKeysExactly(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	for _, name := range []string{
		"a\r\nFLUSHALL\r\n", "nul\x00byte", " spaced out ", "订单:四十二", "\xff\xfe", `"]] --'`,
		"*?[a]", "%s%d", "{tag}x", "a{b", "a}b", "mode", strings.Repeat("n", 4096),
	} {
		h := s.Take(s.A.Mutex(name, lock.Fenced()))
		if s.Redis.Hash(s, name)[h.ID()] != "1" || s.Redis.TTL(s, name) <= 0 {
			s.Errorf("%q is not a key with a holder and a TTL", name)
		}
		harness.WantBusy(s, s.B.Mutex(name))

		w := s.Start(s.B.Mutex(name))
		s.Unlock(h)
		s.Unlock(w.Held(s))
		if s.Redis.Exists(s, name) {
			s.Errorf("%q was left behind", name)
		}
	}
}
