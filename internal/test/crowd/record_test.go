package crowd

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const keptName = "{tag}kept"

// Records have no TTL, and nobody will ever lock a name in most of these slots. A crashed
// client's leases do not all end at once, and the last are too few for a sample to find.
func TestACrashedClientsRecordsArePurgedInEverySlot(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	var site harness.Site
	site.Add(redistest.Start(t, redistest.Evicting("volatile-lru")...).Endpoint)
	s := site.Scene(t)
	survivor := s.Party()
	oneEntryIsLeft := func() bool {
		time.Sleep(100 * time.Millisecond) // KEYS must leave Redis time for the purge
		records := s.Redis.Strings(t, "KEYS", "holdfast_leases:{*")
		return len(records) == 1 && len(s.Redis.Hash(t, records[0])) == 1
	}

	names := namesInEverySlot() // so that a purge finds some, wherever it begins
	for i := range 1000 {       // one record has many pages
		names = append(names, "{tag}"+strconv.Itoa(i))
	}
	abandon(t, s, names)
	time.Sleep(time.Second) // after which a client's next grant starts its first purge
	kept := s.Take(survivor.Mutex(keptName))
	redistest.Eventually(t, "only the live entry to stay", oneEntryIsLeft)

	abandon(t, s, []string{"late", "later", "last"})
	redistest.Eventually(t, "the next purge to find the last entries", func() bool {
		s.Unlock(survivor.Take())
		return oneEntryIsLeft()
	})
	s.Unlock(kept)
}

// namesInEverySlot returns one name for each cluster slot.
func namesInEverySlot() []string {
	const slots = 16384
	names := make([]string, slots)
	for i, missing := 0, slots; missing > 0; i++ {
		name := strconv.Itoa(i)
		if slot := conn.Slot(name); names[slot] == "" {
			names[slot] = name
			missing--
		}
	}
	return names
}

// abandon has a new client take the names and crash. Then it ends every lease but that of
// keptName, so that the outcome does not depend on how long the names took to lock.
func abandon(t *testing.T, s *harness.Scene, names []string) {
	t.Helper()
	crashed := s.Party()
	takeMany(t, len(names), func(i int) *lock.Mutex { return crashed.Mutex(names[i]) })
	s.Must(crashed.Close()) // which releases nothing
	_, err := s.Redis.Do("EVAL", `
		for _, record in ipairs(redis.call('KEYS', 'holdfast_leases:{*')) do
			for _, name in ipairs(redis.call('HKEYS', record)) do
				if name ~= ARGV[1] then
					redis.call('DEL', name)
					redis.call('HSET', record, name, '1 *')
				end
			end
		end`, "0", keptName)
	s.Must(err)
}
