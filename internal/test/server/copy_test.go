package server

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// takeTogether takes so many mutexes at once that their requests share runs of the script.
// It checks that each is stored as if it had been taken alone, and then unlocks it.
func takeTogether(t *testing.T, redis *redistest.Server, c *lock.Client, options ...lock.Option) {
	t.Helper()
	const names = 300
	holds := make([]*lock.Held, names)
	harness.InParallel(t, names, func(i int) (err error) {
		holds[i], err = c.Mutex(strconv.Itoa(i), options...).TryLock(t.Context())
		return err
	})
	for i := 0; i < names; i += 17 {
		h := holds[i]
		harness.Equal(t, "the fields", map[string]string{h.ID(): "1"}, redis.Hash(t, h.Name()))
		harness.WantWithin(t, "the TTL", redis.TTL(t, h.Name()), 15*time.Second, 30*time.Second)
	}
	harness.InParallel(t, names, func(i int) error {
		harness.WantBusy(t, c.Mutex(strconv.Itoa(i)))
		return nil
	})
	harness.InParallel(t, names, func(i int) error { return holds[i].Unlock() })
}

func TestMutexesThatAreTakenTogetherAreCopies(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		redis := redistest.Start(t, "maxmemory 100mb", "maxmemory-policy "+policy)
		c := harness.Dial(t, redis.URL())
		takeTogether(t, redis, c)
		harness.Equal(t, "the keys left", 0, redis.Must(t, "DBSIZE").Int)
		takeTogether(t, redis, c, lock.Fenced(), lock.Note("why"))
		stats, err := redis.Info("commandstats")
		if harness.Must(t, err); stats["cmdstat_copy"] == "" {
			t.Errorf("nothing was copied under %s", policy)
		}
	}
}

func TestClientStopsCopyingOnceThatIsRefused(t *testing.T) {
	t.Parallel()
	redis, url := startWithUser(t, "~* &* +@all -copy")
	c := harness.Dial(t, url)
	takeTogether(t, redis, c)
	harness.Equal(t, "the command that was denied", "copy", redis.Must(t, "ACL", "LOG").At(0).Field("object").Str)
	redis.Must(t, "ACL", "LOG", "RESET")
	takeTogether(t, redis, c)
	harness.Equal(t, "later denials", 0, len(redis.Must(t, "ACL", "LOG").Elems))
}
