package contract

import (
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A client whose clock is wrong can do no harm if it never tells the time.
func TestNoClientTimeIsSent(t *testing.T) {
	t.Parallel()
	check(t, harness.Servers(t, 3), []clause{{"kind", func(s *harness.Scene, k kind) {
		p := s.Proxied()
		var renewals []*proxy.Rule
		for _, link := range p.Proxies {
			renewals = append(renewals, link.On(proxy.Request(proxy.Word("renew")), proxy.Pass))
			link.On(proxy.Request(""), func(pk *proxy.Packet) {
				if number := timestampIn(string(pk.Data)); number != "" {
					s.Errorf("the client sent the time, %s, in %q", number, pk.Data)
				}
			})
		}
		m := k.own(p, s.Key, lock.Lease(lease), lock.MinHold(lease/10))
		first := s.Take(k.rival(s.Party(), s.Key))
		waiter := s.Wait(m)
		s.Unlock(first)
		h := waiter.Held(s)
		redistest.Eventually(s, "a renewal", func() bool { return slices.ContainsFunc(renewals, (*proxy.Rule).Fired) })
		s.Status(m)
		s.Unlock(h)
	}}})
}

var longNumber = regexp.MustCompile(`\b[0-9]{10,19}\b`)

// timestampIn finds a number within a day of now, in seconds or any finer unit.
func timestampIn(text string) string {
	for _, number := range longNumber.FindAllString(text, -1) {
		seconds, _ := strconv.ParseInt(number[:10], 10, 64) // ten digits always fit
		if time.Since(time.Unix(seconds, 0)).Abs() < 24*time.Hour {
			return number
		}
	}
	return ""
}

// Only miniredis has a clock that a test can set. It then stands still, which
// makes the deadlines exact.
func TestDeadlinesFollowTheServersClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		mini, now := redistest.StartMini(t), time.Now().Add(skew).Truncate(time.Second)
		mini.Redis.SetTime(now)
		after := func(d time.Duration) string { return strconv.FormatInt(now.Add(d).UnixMilli(), 10) }
		var site harness.Site
		site.Add(mini.Endpoint)

		site.Run(t, "permit "+skew.String(), func(s *harness.Scene) {
			h := s.Take(semaphore(s.Party(), s.Key))
			harness.Equal(s, "the permit", "1 "+after(30*time.Second), mini.Hash(s, s.Key)[h.ID()])
			harness.WantBusy(s, semaphore(s.Party(), s.Key))
			s.Unlock(h)
		})
		site.Run(t, "place "+skew.String(), func(s *harness.Scene) {
			h := s.Take(fair(s.Party(), s.Key))
			first, second := enqueue(s, s.Party()), enqueue(s, s.Party())
			for _, id := range queueOf(s) {
				harness.Equal(s, "the waiter's deadline", after(waiterTimeout), mini.Must(s, "ZSCORE", deadlinesKey(s), id).Str)
			}
			s.Unlock(h)
			wantOrder(s, first, second)
		})
	}
}
