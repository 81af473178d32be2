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
	for _, entry := range redis.Must(t, "ACL", "LOG").Elems {
		t.Errorf("denied: %s %s", entry.Field("reason").Str, entry.Field("object").Str)
	}
}
