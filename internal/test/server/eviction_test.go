package server

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func startCache(t *testing.T) *redistest.Server {
	return redistest.Start(t, redistest.Evicting("volatile-lru")...)
}

func TestEvictionAdmitsNoSecondHolderOfAnyKind(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	c := harness.NewContest(t, contestLease, harness.Entries(harness.Pairings...))
	c.Dial(s.URL())
	c.Begin()
	c.Strike(func() { s.Evict(t) })
	c.Judge()
}

func TestFillingCacheAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t, "maxmemory 8mb", "maxmemory-policy "+policy)
			entries := harness.Entries()
			c := harness.NewContest(t, contestLease, entries)
			c.Dial(s.URL())
			c.Begin()
			c.Strike(func() { fillUntilEvicted(t, s, entries[len(entries)-1].Name()) })
			c.Judge()
		})
	}
}

// fillUntilEvicted caches pages, which are read often, until key has made way.
func fillUntilEvicted(t *testing.T, s *redistest.Server, key string) {
	t.Helper()
	const cachePage = `redis.call('SETRANGE', KEYS[1], 2^20, 'x'); redis.call('EXPIRE', KEYS[1], 3600)
		for i = 1, 1000 do redis.call('TOUCH', KEYS[1]) end`
	for page := 0; s.Exists(t, key); page++ {
		if page == 2000 {
			t.Fatal("the lock was not evicted")
		}
		s.Must(t, "EVAL", cachePage, "1", fmt.Sprint("page:", page))
	}
}

// The first lease is long over, so only what renewals wrote protects the lock.
func TestEvictionOfARenewedLockAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	entries := slices.DeleteFunc(harness.Entries(harness.Pairings...), func(e harness.Entry) bool {
		return e.Reach != harness.CutOff || e.Rival != harness.Waiting
	})
	c := harness.NewContest(t, contestLease, entries)
	c.Dial(s.URL())
	c.Begin()
	time.Sleep(contestLease)
	c.Strike(func() { s.Evict(t) })
	c.Judge()
}

func TestEvictionOfAnExtendedLockAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s, network := startCache(t), harness.NewNetwork(t)
	holder, rival := harness.DialWith(t, lock.Config{Dialer: network.Dial}, s.URL()), harness.Dial(t, s.URL())
	h := harness.Take(t.Context(), t, holder.Mutex("a", lock.FixedLease(contestLease)))
	harness.Must(t, h.Extend(t.Context(), time.Hour))
	harness.WantHeldFor(t, contestLease, h)

	network.Confine()
	defer network.Reset()
	s.Evict(t)
	harness.WantBusy(t, rival.Mutex("a"))
}

// Readers that look dead are dropped, and the lock goes with the last.
func TestReaderWhoseKeyIsEvictedStillKeepsWritersOut(t *testing.T) {
	t.Parallel()
	for _, evicted := range []string{"timeout key", "hash"} {
		t.Run(evicted, func(t *testing.T) {
			t.Parallel()
			s, network := startCache(t), harness.NewNetwork(t)
			cutOff, other := harness.DialWith(t, lock.Config{Dialer: network.Dial}, s.URL()), harness.Dial(t, s.URL())
			h := harness.Take(t.Context(), t, cutOff.RWMutex("a").Reader())
			network.Confine()
			defer network.Reset()

			gone, spared := "{a}:"+h.ID()+":rwlock_timeout:1", "a"
			if evicted == "hash" {
				gone, spared = spared, gone
			}
			s.Must(t, "PERSIST", spared)
			s.Evict(t)
			s.Must(t, "PEXPIRE", spared, "30000")
			if s.Exists(t, gone) || !s.Exists(t, spared) {
				t.Fatalf("got keys %q, want %q and not %q", s.Strings(t, "KEYS", "*"), spared, gone)
			}

			for range 3 { // dead readers may be dropped in the background
				if passing, err := other.RWMutex("a").Reader().TryLock(t.Context()); err == nil {
					harness.Release(t, passing)
				}
				_, err := other.RWMutex("a", lock.MaxWait(300*time.Millisecond)).Writer().Lock(t.Context())
				harness.WantErr(t, err, lock.ErrBusy)
			}
			harness.Must(t, h.Err())
		})
	}
}

func TestEvictedPermitsStillCount(t *testing.T) {
	t.Parallel()
	s, network := startCache(t), harness.NewNetwork(t)
	cutOff, other := harness.DialWith(t, lock.Config{Dialer: network.Dial}, s.URL()), harness.Dial(t, s.URL())
	for range 2 {
		harness.Take(t.Context(), t, cutOff.Semaphore("a", 3))
	}
	network.Confine()
	defer network.Reset()
	s.Evict(t)

	if _, err := other.Semaphore("a", 3).TryLock(t.Context()); err != nil {
		harness.WantErr(t, err, lock.ErrBusy) // the third permit may go either way
	}
	harness.WantBusy(t, other.Semaphore("a", 3))
}

func TestHeldLockIsProtectedOnceThePolicyChanges(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, redistest.Evicting("noeviction")...)
	c := harness.NewContest(t, contestLease, []harness.Entry{{Pairing: harness.Pairings[0], Reach: harness.CutOff, Rival: harness.Trying}})
	c.Dial(s.URL())
	c.Begin()
	s.Must(t, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	redistest.Eventually(t, "a key that cannot be evicted", func() bool {
		return slices.ContainsFunc(s.Strings(t, "KEYS", "*"), func(key string) bool { return s.TTL(t, key) == -time.Millisecond })
	})
	// The rival heeds that key once it too has read the policy.
	asked := c.Rivals.Commands("INFO")
	redistest.Eventually(t, "the rival to ask again", func() bool { return c.Rivals.Commands("INFO") >= asked+2 })
	c.Strike(func() { s.Evict(t) })
	c.Judge()
}

// The rival makes its request by the policy that it knew, before the refresh that
// the request then waits for.
func TestIdleRivalHeedsAPolicyThatChangedMeanwhile(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, redistest.Evicting("noeviction")...)
	rival := harness.Dial(t, s.URL())
	time.Sleep(3 * time.Second) // until its view is too old to send by
	s.Must(t, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("x"))
	s.Evict(t)
	if s.Exists(t, "x") {
		t.Fatal("the key was not evicted")
	}
	harness.WantBusy(t, rival.Mutex("x"))
}

func TestLockIsProtectedWhereThePolicyCannotBeRead(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	s.Must(t, "ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", "-@dangerous")
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Dial("redis://app:secret@" + s.Addr)
	c.Begin()
	c.Strike(func() { s.Evict(t) })
	c.Judge()
}

func TestUnlockLeavesNothingInACache(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	c := harness.Dial(t, s.URL())
	for _, pairing := range harness.Pairings {
		harness.Release(t, harness.Take(t.Context(), t, pairing.Holder(c, pairing.Name)))
	}
	wantOnlyCounters(t, s, func() {})
}

// Its holder has stopped, so the lock need not wait for its lease to end.
func TestUnlockFreesAnEvictedLock(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	holder, rival := harness.Dial(t, s.URL()), harness.Dial(t, s.URL())
	for _, pairing := range harness.Pairings {
		h := harness.Take(t.Context(), t, pairing.Holder(holder, pairing.Name, lock.Lease(time.Hour)))
		s.Evict(t)
		waiter := harness.Wait(t.Context(), pairing.Rival(rival, pairing.Name))
		if err := h.Unlock(); err != nil {
			harness.WantErr(t, err, lock.ErrLost)
		}
		harness.Release(t, waiter.Held(t))
	}
}

func TestCrashedHoldersRecordsAreSweptThoughTheirNamesAreNeverUsedAgain(t *testing.T) {
	t.Parallel()
	s := startCache(t)
	crashed, survivor := harness.Dial(t, s.URL()), harness.Dial(t, s.URL())
	for _, pairing := range harness.Pairings {
		harness.Take(t.Context(), t, pairing.Holder(crashed, "{a}"+pairing.Name, lock.Lease(contestLease)))
	}
	harness.Must(t, crashed.Close()) // which releases nothing
	s.Evict(t)
	if len(leftOver(t, s)) == 0 {
		t.Fatal("the locks had no record")
	}
	wantOnlyCounters(t, s, func() { harness.Release(t, harness.Take(t.Context(), t, survivor.Mutex("{a}other"))) })
}

// wantOnlyCounters repeats work until the server has only fencing counters.
func wantOnlyCounters(t *testing.T, s *redistest.Server, work func()) {
	t.Helper()
	if !redistest.Poll(redistest.Patience, func() bool { work(); return len(leftOver(t, s)) == 0 }) {
		t.Errorf("the server still has %q", leftOver(t, s))
	}
}

func leftOver(t *testing.T, s *redistest.Server) []string {
	t.Helper()
	return harness.WithoutCounters(s.Strings(t, "KEYS", "*"))
}
