package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// story is what the demo must print, in this order.
var story = regexp.MustCompile("(?s)" + strings.Join([]string{
	`with the lock the counter reaches 40 of 40`,
	`(B is refused; A's lease has \S+ left.*){4}A is done`,
	`A writes with token \d+: accepted`,
	`A is told to stop: [^\n]*unreachable`,
	`B has the lock`,
	`B writes with token \d+: accepted`,
	`A takes no notice, and writes with token \d+: refused`,
}, ".*"))

func wantStory(t *testing.T, url string) {
	t.Helper()
	if testing.Short() {
		t.Skip("takes five seconds")
	}
	var out strings.Builder
	if err := run(t.Context(), &out, url, 1200*time.Millisecond); err != nil || !story.MatchString(out.String()) {
		t.Fatalf("the demo ended with %v after:\n%s", err, &out)
	}
}

func TestDemoNeedsNothingInstalled(t *testing.T) {
	t.Parallel()
	wantStory(t, "")
}

func TestDemoLeavesOnlyAFencingCounterOnARealServer(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{Password: "s3cret"}.Start(t)
	wantStory(t, redis.URL())
	if diff := cmp.Diff([]string{"redisson_lock_token:{holdfast-demo:ledger}"}, redis.Strings(t, "KEYS", "*")); diff != "" {
		t.Errorf("keys (-want +got):\n%s", diff)
	}
}

func TestDemoReportsAServerThatIsAway(t *testing.T) {
	t.Parallel()
	gone := redistest.Start(t)
	gone.Kill()
	harness.WantFailure(t, run(t.Context(), t.Output(), gone.URL(), time.Second), gone.Addr)
}
