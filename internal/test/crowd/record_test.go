package crowd

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Records have no TTL, and nobody will ever lock a name in most of these slots.
func TestACrashedClientsRecordsArePurgedInEverySlot(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	const holds, crowded = 10_000, 1000
	var site harness.Site
	site.Add(redistest.Start(t, redistest.Evicting("volatile-lru")...).Endpoint)
	s := site.Scene(t)
	crashed, survivor := s.Party(), s.Party()
	takeMany(t, holds, func(i int) *lock.Mutex {
		name := strconv.Itoa(i)
		if i < crowded { // one record has many pages
			name = "{tag}" + name
		}
		return crashed.Mutex(name, lock.FixedLease(3*time.Second))
	})
	s.Must(crashed.Close()) // which releases nothing
	kept := s.Take(survivor.Mutex("{tag}kept"))

	var records []string
	redistest.Eventually(t, "the records to go", func() bool {
		s.Unlock(survivor.Take())
		time.Sleep(100 * time.Millisecond)
		records = s.Redis.Strings(t, "KEYS", "holdfast_leases:{*")
		return len(records) == 1
	})
	redistest.Eventually(t, "only the live entry to stay", func() bool { return len(s.Redis.Hash(t, records[0])) == 1 })
	s.Unlock(kept)
}
