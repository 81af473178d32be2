package contract

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestListenersHearEachStepOfAHold(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		events := make(chan watchdog.Event, 100)
		listener := func(e watchdog.Event) { events <- e }
		c := harness.DialWith(s, lock.Config{Listeners: []watchdog.Listener{listener}}, s.Redis.URL())
		hear := func(kind watchdog.EventKind) watchdog.Event {
			s.Helper()
			e := redistest.Receive(s, "an event", events)
			for e.Kind == watchdog.Renewed && kind != watchdog.Renewed {
				e = redistest.Receive(s, "an event", events)
			}
			if e.Kind != kind || e.Name != name {
				s.Fatalf("heard %+v, want %v of %s", e, kind, name)
			}
			return e
		}

		h := s.Take(c.Mutex(name, lock.Lease(lease)))
		hear(watchdog.Acquired)
		hear(watchdog.Renewed)
		s.Unlock(h)
		hear(watchdog.Released)

		s.Take(c.Mutex(name, lock.Lease(lease)))
		hear(watchdog.Acquired)
		s.Redis.Must(s, "DEL", name)
		harness.WantErr(s, hear(watchdog.Lost).Err, watchdog.Deleted)
	})
}

func TestStatsCountHoldsWaitersAndLosses(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		type counts struct {
			Acquired, Released, Deleted, Timed uint64
			Active, Waiters                    int
		}
		want := func(want counts) {
			s.Helper()
			stats := s.A.Stats()
			got := counts{stats.Acquired, stats.Released, stats.Lost[watchdog.Deleted], stats.HoldTime.Count, 0, stats.Waiters}
			got.Active = stats.Leases[watchdog.Initial] + stats.Leases[watchdog.Running]
			if diff := cmp.Diff(want, got); diff != "" {
				s.Fatalf("stats (-want +got):\n%s", diff)
			}
		}
		want(counts{})

		first := s.A.Take()
		w := s.Start(s.A.Mutex(name, lock.Lease(lease)))
		redistest.Eventually(s, "Lock to wait", func() bool { return s.A.Stats().Waiters == 1 })
		want(counts{Acquired: 1, Active: 1, Waiters: 1})

		s.Unlock(first)
		second := w.Held(s)
		want(counts{Acquired: 2, Released: 1, Timed: 1, Active: 1})

		redistest.Eventually(s, "a timed renewal", func() bool { return s.A.Stats().RenewalTime.Count > 0 })
		s.Redis.Must(s, "DEL", name)
		harness.WantErr(s, harness.AwaitEnd(s, second), lock.ErrLost)
		want(counts{Acquired: 2, Released: 1, Deleted: 1, Timed: 2})
		if s.A.Stats().WaitTime.Sum <= 0 {
			s.Error("the wait was not timed")
		}
	})
}
