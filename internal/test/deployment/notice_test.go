package deployment

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func trackedKeys(t *testing.T, s *redistest.Server) string {
	t.Helper()
	info, err := s.Info("stats")
	harness.Must(t, err)
	return info["tracking_total_keys"]
}

// wantPromptNotice waits until the hold of "a" is watched, removes its key and
// checks that the holder hears of it long before a renewal would tell. The
// simulation checks exactly how soon.
func wantPromptNotice(t *testing.T, s *redistest.Server, h *lock.Held, remove func()) {
	t.Helper()
	redistest.Eventually(t, "the key to be watched", func() bool { return trackedKeys(t, s) != "0" })
	remove()
	removed := time.Now()
	cause := harness.AwaitEnd(t, h)
	harness.WantWithin(t, "time to tell the holder", time.Since(removed), 0, harness.Slack)
	harness.WantErr(t, cause, lock.ErrLost, watchdog.Deleted)
	harness.WantErr(t, h.Unlock(), lock.ErrLost)
	if s.Exists(t, "a") {
		t.Error("the key was made again")
	}
}

func TestHolderIsToldPromptlyWhenItsKeyGoes(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*testing.T, *redistest.Server){
		"deleted": func(t *testing.T, s *redistest.Server) { s.Must(t, "DEL", "a") },
		"flushed": func(t *testing.T, s *redistest.Server) { s.Must(t, "FLUSHALL") },
		"evicted": func(t *testing.T, s *redistest.Server) {
			s.Must(t, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
			s.Must(t, "CONFIG", "SET", "maxmemory", "1")
			harness.AwaitGone(t, s.Endpoint, "a")
		},
		"force-unlocked": func(t *testing.T, s *redistest.Server) {
			_, err := harness.Dial(t, s.URL()).Mutex("a").ForceUnlock(t.Context())
			harness.Must(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := redistest.Start(t)
			h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a"))
			wantPromptNotice(t, s, h, func() { remove(t, s) })
		})
	}
}

func TestPromptNoticeSurvivesRenewalsAndReconnection(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a"))
	for _, disturb := range [][]string{
		{"PEXPIRE", "a", "30000"}, // as a renewal does; any write ends the tracking of a key
		{"CLIENT", "KILL", "TYPE", "pubsub"},
		{"CLIENT", "KILL", "TYPE", "normal"},
	} {
		redistest.Eventually(t, "the key to be watched", func() bool { return trackedKeys(t, s) != "0" })
		s.Must(t, disturb...)
		s.Must(t, "PEXPIRE", "a", "30000") // or the server goes on counting a key that nobody watches
	}
	wantPromptNotice(t, s, h, func() { s.Must(t, "DEL", "a") })
}

func TestPromptNoticeFollowsASentinelFailover(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.SentinelConfig{}.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a"))
	primary, err := s.Failover()
	harness.Must(t, err)
	wantPromptNotice(t, primary, h, func() { primary.Must(t, "DEL", "a") })
}

func TestPromptNoticeFollowsASlotMove(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, cluster.URL()).Mutex("a"))
	move, err := cluster.BeginMove("a")
	harness.Must(t, err)
	redistest.Eventually(t, "the key to be watched", func() bool { return trackedKeys(t, move.From) != "0" })
	harness.Must(t, move.Finish())
	wantPromptNotice(t, move.To, h, func() { move.To.Must(t, "DEL", "a") })
}

func TestWithoutTrackingTheNextRenewalTellsTheHolder(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "user default on nopass ~* &* +@all -client")
	h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a", lock.Lease(2*lease)))
	harness.AwaitRenewal(t, h, 2*lease)
	s.Must(t, "DEL", "a")

	// Had the lease run out instead, the cause would be another.
	harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost, watchdog.Deleted)
	if s.Exists(t, "a") {
		t.Error("the key was made again")
	}
}

func TestDialWarnsOnceOfAPolicyThatEvictsLocks(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for policy, want := range map[string]int{"noeviction": 0, "volatile-lru": 0, "allkeys-random": 1} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			node := redistest.Config{Lines: []string{"maxmemory 100mb", "maxmemory-policy " + policy}}
			var log harness.Log
			c := harness.DialWith(t, lock.Config{Logger: log.Logger()}, redistest.ClusterConfig{Node: node}.Start(t).URL())
			for _, name := range spread {
				harness.Release(t, harness.Take(t.Context(), t, c.Mutex(name)))
			}
			if got := log.Lines(policy); len(got) != want {
				t.Errorf("got warnings %q, want %d naming the policy", log.Lines(""), want)
			}
		})
	}
}
