package crowd

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/tap"
	"github.com/holdfast/holdfast/lock"
)

const (
	entrants   = 200
	roundTrips = 9
)

// distant returns a party whose round trips are long beside its own work, so
// that what it could send together does not trickle out between replies.
func distant(s *harness.Scene) (*harness.Party, *tap.Tap) {
	traffic := new(tap.Tap)
	p := s.ProxiedWith(lock.Config{Dialer: traffic.Dial, Timeout: redistest.Patience})
	p.Net.On(proxy.Request("EVAL"), proxy.Delay(20*time.Millisecond))
	return p, traffic
}

// enter starts callers that each take m and keep it.
func enter(t testing.TB, m *lock.Mutex) callers {
	return startCallers(t, entrants, func(ctx context.Context, _ int) error {
		_, err := m.Lock(ctx)
		return err
	})
}

func TestSharersOfAFreeLockEnterTogether(t *testing.T) {
	t.Parallel()
	for name, shared := range map[string]func(*lock.Client) *lock.Mutex{
		"readers": func(c *lock.Client) *lock.Mutex { return c.RWMutex(harness.Name).Reader() },
		"permits": func(c *lock.Client) *lock.Mutex { return c.Semaphore(harness.Name, entrants) },
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.Alone(t, 1)
			p, traffic := distant(s)
			m := shared(p.Client)
			s.Unlock(s.Take(m)) // the server now has the scripts

			before := traffic.Counts()
			gate := p.Net.On(proxy.Request("EVAL"), proxy.Hold)
			crowd := enter(t, m)
			awaitWaiters(t, p.Client, entrants)
			gate.Remove()
			crowd.wait()
			wantAtMost(t, "round trips", traffic.Counts().Since(before).RoundTrips, roundTrips)
			harness.Equal(t, "holders", entrants, len(s.Status(m).Holders))
		})
	}
}

func TestSharersThatEnterTogetherHaveATokenEach(t *testing.T) {
	s := harness.Alone(t, 1)
	p, _ := distant(s)
	m := p.RWMutex(s.Key, lock.Fenced()).Reader()
	tokens := map[int64]bool{}
	for _, h := range takeMany(t, entrants, func(int) *lock.Mutex { return m }) {
		tokens[harness.Token(t, h)] = true
	}
	harness.Equal(t, "distinct tokens", entrants, len(tokens))
}

func TestReadersBehindAWriterEnterTogether(t *testing.T) {
	s := harness.Alone(t, 1)
	p, traffic := distant(s)
	m := p.RWMutex(s.Key).Reader()
	write := s.Take(s.Party().RWMutex(s.Key).Writer())
	crowd := enter(t, m)
	awaitWaiters(t, p.Client, entrants)
	awaitSubscriber(s)

	before := traffic.Counts()
	s.Unlock(write)
	crowd.wait()
	wantAtMost(t, "round trips", traffic.Counts().Since(before).RoundTrips, roundTrips)
	harness.Equal(t, "holders", entrants, len(s.Status(m).Holders))
}

func TestAllTakesAndReleasesFreeMembersTogether(t *testing.T) {
	s := harness.Alone(t, 1)
	p, traffic := distant(s)
	s.Unlock(p.Take()) // the server now has the scripts
	var members []*lock.Mutex
	for i := range entrants {
		members = append(members, p.Mutex(s.Key+strconv.Itoa(i)))
	}

	before := traffic.Counts()
	h := s.Start(lock.All(members...)).Held(t)
	wantAtMost(t, "round trips to lock", traffic.Counts().Since(before).RoundTrips, roundTrips)
	harness.Equal(t, "keys", entrants, len(s.Keys()))

	before = traffic.Counts()
	s.Unlock(h)
	wantAtMost(t, "round trips to unlock", traffic.Counts().Since(before).RoundTrips, roundTrips)
	s.WantNothingLeft()
}
