package harness

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Scene is one test on a site. Its steps fail the test if they go wrong.
type Scene struct {
	*testing.T
	Site
	Redis redistest.Endpoint // the first of Primaries
	Key   string             // the name of its lock
	A, B  *Party             // if its constructor says so
	Polls bool               // its waiters never subscribe
}

// Must fails the test if err is not nil.
func (s *Scene) Must(err error) {
	s.Helper()
	Must(s, err)
}

// Take locks m, which must be free, for a new owner.
func (s *Scene) Take(m *lock.Mutex) *lock.Held {
	s.Helper()
	return Take(s.Context(), s, m)
}

// Unlock unlocks the holds in turn. Each must still be held.
func (s *Scene) Unlock(holds ...*lock.Held) {
	s.Helper()
	for _, h := range holds {
		Release(s, h)
	}
}

// Status returns m's status.
func (s *Scene) Status(m *lock.Mutex) lock.Status {
	s.Helper()
	status, err := m.Status(s.Context())
	s.Must(err)
	return status
}

// Start calls m.Lock in the background.
func (s *Scene) Start(m *lock.Mutex) *Waiter { return Wait(s.Context(), m) }

// Wait starts the scene's only waiter, and returns once it has been refused and
// listens for a release.
func (s *Scene) Wait(m *lock.Mutex) *Waiter {
	s.Helper()
	w := s.Start(m)
	if s.Polls {
		time.Sleep(100 * time.Millisecond) // nothing shows that it has asked, and nothing depends on it
		return w
	}
	redistest.Eventually(s, "the waiter to subscribe", func() bool { return len(s.Channels()) > 0 })
	return w
}

// HandOver unlocks h and returns the waiter's hold, which must not be older.
func (s *Scene) HandOver(h *lock.Held, waiter *Waiter) *lock.Held {
	s.Helper()
	before := time.Now()
	s.Unlock(h)
	if waiter.GrantedAt(s).Before(before) {
		s.Fatal("the waiter entered before the holder left")
	}
	return waiter.Held(s)
}

// Await waits for a rule to strike, without which a test would prove nothing.
func (s *Scene) Await(rule *proxy.Rule) {
	s.Helper()
	redistest.Eventually(s, "the fault to strike", rule.Fired)
}

// Keys returns every key that has the scene's name in it.
func (s *Scene) Keys() []string { return s.list("KEYS") }

// Channels returns those of the scene's subscribed channels on which releases are
// announced.
func (s *Scene) Channels() []string {
	return slices.DeleteFunc(s.subscriptions(), func(channel string) bool { return strings.HasPrefix(channel, "holdfast_waiters:") })
}

// subscriptions returns every subscribed channel that has the scene's name in it.
func (s *Scene) subscriptions() []string {
	found := s.list("PUBSUB", "CHANNELS")
	for _, server := range s.Primaries {
		sharded, _ := server.Do("PUBSUB", "SHARDCHANNELS", "*"+s.Key+"*") // an error before Redis 7
		for _, channel := range sharded.Elems {
			found = append(found, channel.Str)
		}
	}
	return found
}

func (s *Scene) list(command ...string) (found []string) {
	for _, server := range s.Primaries {
		found = append(found, server.Strings(s, append(command, "*"+s.Key+"*")...)...)
	}
	slices.Sort(found)
	return found
}

// WantLost waits for h to be lost.
func (s *Scene) WantLost(h *lock.Held) {
	s.Helper()
	WantErr(s, AwaitEnd(s, h), lock.ErrLost)
	WantErr(s, h.Err(), lock.ErrLost)
}

// WantCount checks that h's owner is the mutex's only holder, n times over.
func (s *Scene) WantCount(h *lock.Held, n int) {
	s.Helper()
	Equal(s, "the lock's Hash", map[string]string{h.ID(): strconv.Itoa(n)}, s.Redis.Hash(s, s.Key))
}

// WantTTL checks that the key was given this lease a moment ago. It is for
// leases much longer than [Slack].
func (s *Scene) WantTTL(lease time.Duration) {
	s.Helper()
	WantWithin(s, "the key's TTL", s.Redis.TTL(s, s.Key), lease-2*Slack, lease)
}

// WantKeys checks everything that the first server stores, in sorted order.
func (s *Scene) WantKeys(keys ...string) {
	s.Helper()
	Equal(s, "keys", keys, slices.Sorted(slices.Values(s.Redis.Keys(s))))
}

// WantNothingLeft gives background releases time to land, but not so much that
// a dead waiter's traces would expire by themselves.
func (s *Scene) WantNothingLeft() {
	s.Helper()
	s.wantNoneLeft(s.Keys)
}

// WantOnlyCountersLeft is WantNothingLeft after fenced holds, whose counters are meant
// to stay. A quorum's slowest member may write its counter even after the Unlock.
func (s *Scene) WantOnlyCountersLeft() {
	s.Helper()
	s.wantNoneLeft(func() []string { return WithoutCounters(s.Keys()) })
}

// WithoutCounters removes the fencing counters from keys.
func WithoutCounters(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "redisson_lock_token:") })
}

func (s *Scene) wantNoneLeft(keys func() []string) {
	s.Helper()
	if !redistest.Poll(Slack, func() bool { return len(keys())+len(s.subscriptions()) == 0 }) {
		s.Fatalf("left behind: the keys %q and the channels %q", keys(), s.subscriptions())
	}
}
