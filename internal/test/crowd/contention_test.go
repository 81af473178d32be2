package crowd

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	contenders    = 100
	grantsEach    = 3
	scriptsAGrant = 10
)

// contend has each caller take its lock a few times, and counts the grants.
func contend(t testing.TB, m func(i int) *lock.Mutex) (callers, *atomic.Int64) {
	var inside, grants atomic.Int64
	return startCallers(t, contenders, func(ctx context.Context, i int) (err error) {
		for n := 0; n < grantsEach && err == nil; n++ {
			err = m(i).Do(ctx, func(context.Context) error {
				defer inside.Add(-1)
				if grants.Add(1); inside.Add(1) > 1 {
					return errors.New("two holders at once")
				}
				runtime.Gosched()
				return nil
			})
		}
		return err
	}), &grants
}

// scriptsPerGrant waits for the crowd, or until it has used up all that it may.
func scriptsPerGrant(s *harness.Scene, before tally, crowd callers, grants *atomic.Int64) float64 {
	s.Helper()
	scripts := func() int { return tallyOf(s, s.Redis).since(before).scripts() }
	redistest.Eventually(s, "every caller to be served", func() bool {
		return crowd.finished() || scripts() > contenders*grantsEach*scriptsAGrant
	})
	return float64(scripts()) / float64(grants.Load())
}

// It counts the process's goroutines, so it runs alone.
func TestWaitersOnAQuorumTakeTurnsWhileAMemberIsAway(t *testing.T) {
	site := harness.Servers(t, 3)
	for name, fault := range map[string]func(*harness.Party){
		"healthy": func(*harness.Party) {},
		"dead":    func(p *harness.Party) { p.Proxies[2].Refuse() },
		"hung":    func(p *harness.Party) { p.Proxies[2].Blackhole() },
	} {
		t.Run(name, func(t *testing.T) {
			s := site.Scene(t)
			s.Key = name
			p := s.Proxied()
			// A new Quorum for each call, as each request of a service would make.
			quorum := func(int) *lock.Mutex {
				return lock.Quorum(p.Clients[0].Mutex(s.Key), p.Clients[1].Mutex(s.Key), p.Clients[2].Mutex(s.Key))
			}
			s.Unlock(s.Take(quorum(0)))
			s.WantNothingLeft()
			fault(p)

			before, idle := tallyOf(t, s.Redis), runtime.NumGoroutine()
			var most atomic.Int64
			crowd, grants := contend(t, func(i int) *lock.Mutex {
				most.Store(max(most.Load(), int64(runtime.NumGoroutine())))
				return quorum(i)
			})
			wantAtMost(t, "scripts a grant on one member", scriptsPerGrant(s, before, crowd, grants), scriptsAGrant)
			// The proxy has five for each connection that the clients add.
			wantAtMost(t, "goroutines beyond the callers", int(most.Load())-idle-contenders, 150)
			p.Heal()
		})
	}
}
