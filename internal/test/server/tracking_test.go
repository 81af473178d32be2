package server

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Redis remembers a tracked read of an absent key until that key is written, which may be never.
func TestRedisIsLeftTrackingNoKey(t *testing.T) {
	t.Parallel()
	for label, use := range map[string]func(*harness.Scene, *lock.Mutex){
		"WaitFree": func(s *harness.Scene, m *lock.Mutex) { s.Must(m.WaitFree(s.Context())) },
		"Watch": func(s *harness.Scene, m *lock.Mutex) {
			for _, err := range m.Watch(s.Context()) {
				s.Must(err)
				break
			}
		},
		"Revoke": func(s *harness.Scene, m *lock.Mutex) {
			h := s.Take(m)
			context.AfterFunc(h.Context(), func() { _ = h.Unlock() })
			_, err := m.Revoke(s.Context())
			s.Must(err)
		},
		"a holder whose key is deleted": func(s *harness.Scene, m *lock.Mutex) {
			h := s.Take(m)
			awaitTracked(s, "to track the hold", func(keys string) bool { return keys != "0" })
			s.Redis.Must(s, append([]string{"DEL"}, s.Redis.Strings(s, "KEYS", "*"+m.Name()+"*")...)...)
			s.WantLost(h)
			_ = h.Unlock() // it is lost
		},
		"Close during a Watch": func(s *harness.Scene, m *lock.Mutex) {
			c := harness.Dial(s, s.Redis.URL())
			startTracking(s, c)
			for _, err := range c.Mutex(m.Name()).Watch(s.Context()) {
				s.Must(err)
				s.Must(c.Close())
				break
			}
		},
	} {
		for how, args := range map[string][]string{"plain": nil, "evicting": redistest.Evicting("volatile-lru")} {
			t.Run(label+"/"+how, func(t *testing.T) {
				t.Parallel()
				var site harness.Site
				site.Add(redistest.Start(t, args...).Endpoint)
				s := site.Scene(t)
				p := s.Party()
				startTracking(s, p.Client)
				short := lock.Lease(4 * time.Second) // a shared lock's checks are paced by its lease
				for i, m := range []*lock.Mutex{p.Mutex("a"), p.RWMutex("b", short).Reader(), p.Semaphore("c", 2, short)} {
					use(s, m)
					awaitTracked(s, fmt.Sprint("to forget lock ", i), func(keys string) bool { return keys == "0" })
				}
			})
		}
	}
}

// The waiter finds the key absent, and gives up before it has written it.
func TestRedisIsLeftTrackingNoKeyOfAWaiter(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	startTracking(s, s.A.Client)
	s.Redis.Must(s, "HSET", s.Key, javaHolder, "1")
	waiter := s.A.Wait()
	awaitTracked(s, "to track the key", func(keys string) bool { return keys != "0" })
	tries := s.A.Net.On(proxy.Request(proxy.Word("acquire")), proxy.Answer("-BUSY Redis is busy running a script\r\n"))
	s.Redis.Must(s, "DEL", s.Key)
	s.Await(tries)
	waiter.Abandon(s)
	awaitTracked(s, "to forget the key", func(keys string) bool { return keys == "0" })
}

// javaHolder is a field that makes a Hash a lock.
const javaHolder = "00000000-0000-0000-0000-000000000000:1"

func awaitTracked(s *harness.Scene, what string, want func(keys string) bool) {
	s.Helper()
	redistest.Eventually(s, "Redis "+what, func() bool {
		stats, err := s.Redis.Info("stats")
		return err == nil && want(stats["tracking_total_keys"])
	})
}

// startTracking returns once c's reads are tracked, which its first are not.
func startTracking(s *harness.Scene, c *lock.Client) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.Redis.Must(s, "HSET", "first", javaHolder, "1")
	watching := make(chan error, 1)
	go func() { watching <- c.Mutex("first").WaitFree(ctx) }()
	awaitTracked(s, "to track a key", func(keys string) bool { return keys != "0" })
	cancel()
	harness.WantErr(s, <-watching, context.Canceled)
	s.Redis.Must(s, "DEL", "first")
}
