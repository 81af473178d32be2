package crowd

import (
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestAFullSemaphoreCostsTheSameAtAnySize(t *testing.T) {
	t.Parallel()
	const times = 40
	for name, step := range map[string]func(s *harness.Scene, m *lock.Mutex, h *lock.Held){
		"refusal": func(s *harness.Scene, m *lock.Mutex, _ *lock.Held) { harness.WantBusy(s, m) },
		"hand-over": func(s *harness.Scene, m *lock.Mutex, h *lock.Held) {
			s.HandOver(h, s.Wait(m))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.Alone(t, 1)
			cost := func(permits int) tally {
				// No renewal falls within so long a lease.
				holders, others := s.Party(), s.Party()
				m := holders.Semaphore(s.Key, permits, lock.Lease(time.Hour))
				holds := takeMany(t, permits, func(int) *lock.Mutex { return m })
				before := tallyOf(t, s.Redis)
				for i := range times {
					step(s, others.Semaphore(s.Key, permits, lock.Lease(time.Hour)), holds[i])
				}
				added := tallyOf(t, s.Redis).since(before)
				delete(added, "pubsub") // the test's own polls
				s.Must(errors.Join(holders.Close(), others.Close()))
				s.Redis.Must(t, "FLUSHALL")
				return added
			}
			small, large := cost(times), cost(50*times)
			wantAtMost(t, "commands, large to small", float64(large.total())/float64(small.total()), 3)
			// One command, but as slow as the Hash is large. A few are heartbeats, which read the marker.
			wantAtMost(t, "reads of the whole Hash", large["hgetall"]+large["hkeys"]+large["hvals"], times/2)
		})
	}
}
