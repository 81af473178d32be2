package lock_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// documentedACL returns the rules that docs/access.md gives, by block.
func documentedACL(t *testing.T) (blocks [][]string) {
	t.Helper()
	doc, err := os.ReadFile("../docs/access.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```acl(.*?)```").FindAllSubmatch(doc, -1) {
		blocks = append(blocks, strings.Fields(string(match[1])))
	}
	if len(blocks) != 3 {
		t.Fatalf("the page has %d ACL rules, want 3", len(blocks))
	}
	return blocks
}

func dialWithACL(t *testing.T, redis *redistest.Server, rules []string) *lock.Client {
	t.Helper()
	redis.Must(t, slices.Concat([]string{"ACL", "SETUSER", "app", "reset", "resetchannels", "on", ">pw"}, rules)...)
	return harness.Dial(t, "redis://app:pw@"+redis.Addr)
}

func TestLeastACLIsEnoughAndAllNeeded(t *testing.T) {
	t.Parallel()
	least := documentedACL(t)[0]
	for i, rule := range append([]string{"nothing"}, least...) {
		t.Run("without "+rule, func(t *testing.T) {
			t.Parallel()
			c := dialWithACL(t, redistest.Start(t), slices.DeleteFunc(slices.Clone(least), func(r string) bool { return r == rule }))
			m := c.Mutex("app:x", lock.FixedLease(time.Minute))
			h, err := m.TryLock(t.Context())
			if err == nil {
				err = errors.Join(h.Extend(t.Context(), time.Hour), h.Unlock())
			}
			if (err == nil) != (i == 0) {
				t.Errorf("lock, renew and unlock: %v", err)
			}
		})
	}
}

func TestFullACLDeniesNothing(t *testing.T) {
	t.Parallel()
	redis, _ := redistest.Config{}.StartReplicated(t, 1)
	c := dialWithACL(t, redis, slices.Concat(documentedACL(t)...))
	rw := c.RWMutex("app:rw", lock.Fenced())
	for _, pair := range [][2]*lock.Mutex{
		{c.Mutex("app:mutex", lock.Fenced()), c.Mutex("app:mutex")},
		{c.Mutex("app:fair", lock.Fair()), c.Mutex("app:fair", lock.Fair())},
		{rw.Reader(), rw.Writer()},
		{rw.Writer(), rw.Reader()},
		{c.Semaphore("app:permits", 1), c.Semaphore("app:permits", 1)},
	} {
		owner := lock.WithOwner(t.Context())
		h := harness.Take(owner, t, pair[0])
		harness.Release(t, harness.Take(owner, t, pair[0]))
		waiter := harness.Wait(t.Context(), pair[1])
		redistest.Eventually(t, "the waiter subscribes", func() bool { return len(redis.Strings(t, "PUBSUB", "CHANNELS", "redisson_*")) > 0 })
		harness.Release(t, h)
		h = waiter.Held(t)
		if _, err := pair[1].ForceUnlock(context.Background()); err != nil {
			t.Fatal(err)
		}
		broken := time.Now()
		harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost)
		harness.WantWithin(t, "notice, which a renewal would give after 10 s", time.Since(broken), 0, 5*time.Second)
		harness.WantErr(t, h.Unlock(), lock.ErrLost)
	}
	wantNothingDenied(t, redis)
}

func wantNothingDenied(t *testing.T, redis *redistest.Server) {
	t.Helper()
	for _, entry := range redis.Must(t, "ACL", "LOG").Elems {
		t.Errorf("denied: %s %s", entry.Field("reason").Str, entry.Field("object").Str)
	}
}

func TestFullACLAllowsNotesWatchingRevokingAndHandOff(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			redis, ctx := redistest.Start(t, redistest.Evicting(policy)...), t.Context()
			c := dialWithACL(t, redis, slices.Concat(documentedACL(t)...))
			harness.Must(t, c.Ping(ctx))
			opts := []lock.Option{lock.Note("note"), lock.MinHold(time.Hour), lock.Fenced()}
			rw := c.RWMutex("app:rw", opts...)
			plain, fair := c.Mutex("app:mutex", opts...), c.Mutex("app:fair", append(opts, lock.Fair())...)
			for _, m := range []*lock.Mutex{plain, fair, rw.Reader(), rw.Writer(), c.Semaphore("app:permits", 2, opts...)} {
				h := harness.Take(ctx, t, m)
				context.AfterFunc(h.Context(), func() { _ = h.Unlock() })
				for status, err := range m.Watch(ctx) {
					harness.Must(t, err)
					if !status.Locked() {
						break
					}
					harness.Equal(t, "the note", "note", status.Holders[0].Note)
					_, err = m.Revoke(ctx)
					harness.Must(t, err)
				}
				harness.Release(t, harness.Take(ctx, t, m))
				_, err := m.Revoke(ctx) // of a finished hold
				harness.Must(t, errors.Join(err, m.WaitFree(ctx)))
			}

			either := lock.Any(plain, fair)
			for range 2 {
				ticket, err := harness.Take(ctx, t, either).Detach(ctx)
				harness.Must(t, err)
				_, err = either.Resume(ctx, ticket)
				harness.Must(t, err)
			}
			harness.WantBusy(t, either)
			harness.Must(t, c.Close())
			wantNothingDenied(t, redis)
		})
	}
}
