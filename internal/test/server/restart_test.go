package server

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// contestLease is short, yet outlasts the faults that contests are held over.
const contestLease = 3 * time.Second

// restartLease outlasts the 3 s for which a restart pauses renewals.
const restartLease = 7 * time.Second

func TestEmptyRestartAdmitsNoSecondHolderOfAnyKind(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := harness.NewContest(t, contestLease, harness.Entries(harness.Pairings...))
	c.Dial(s.URL())
	c.Begin()
	c.Strike(func() { harness.Must(t, s.Restart()) })
	c.Judge()
}

// With a server to themselves, two clients get no word of the restart from others.
func TestOneWitnessOfARestartIsEnough(t *testing.T) {
	t.Parallel()
	for _, e := range harness.Entries() {
		if e.Reach == harness.CutOff && e.Rival == harness.Late {
			continue // nobody sees both the old server and the new
		}
		t.Run(fmt.Sprintf("holder %s, rival %s", e.Reach, e.Rival), func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			c := harness.NewContest(t, contestLease, []harness.Entry{e})
			c.Dial(s.URL())
			c.Begin()
			c.Strike(func() { harness.Must(t, s.Restart()) })
			c.Judge()
		})
	}
}

func TestRestartFromAnOlderSnapshotAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Dial(s.URL())
	s.Must(t, "SET", "older", "")
	s.Must(t, "SAVE")
	c.Begin()
	c.Strike(func() { harness.Must(t, s.Restart()) })
	if !s.Exists(t, "older") {
		t.Fatal("the snapshot was not loaded")
	}
	c.Judge()
}

func TestRestartWithoutTheTailOfTheLogAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "appendonly yes", "appendfsync no")
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Dial(s.URL())
	s.Must(t, "SET", "older", "")
	log := appendLog(t, s)
	synced, err := os.Stat(log)
	harness.Must(t, err)
	c.Begin()
	c.Strike(func() {
		s.Kill()
		harness.Must(t, os.Truncate(log, synced.Size()))
		harness.Must(t, s.Restart())
	})
	if !s.Exists(t, "older") {
		t.Fatal("the log was not loaded")
	}
	c.Judge()
}

// appendLog returns the file to which the server appends its writes.
func appendLog(t *testing.T, s *redistest.Server) string {
	t.Helper()
	since7, _ := filepath.Glob(filepath.Join(s.Dir, "*", "*.incr.aof")) // the patterns are well formed
	before7, _ := filepath.Glob(filepath.Join(s.Dir, "*.aof"))
	files := slices.Concat(since7, before7)
	if len(files) != 1 {
		t.Fatalf("got append-only files %q, want one", files)
	}
	return files[0]
}

// An orchestrator replaces a server with an empty one, at another address.
func TestReplacementBehindTheSameNameAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	old, replacement := redistest.Start(t), redistest.Start(t)
	c := harness.NewContest(t, contestLease, harness.Entries())
	c.Point("redis.test:6379", old.Addr)
	c.Dial("redis://redis.test")
	c.Begin()
	c.Strike(func() {
		old.Kill()
		c.Point("redis.test:6379", replacement.Addr)
	})
	c.Judge()
}

// The holders have two members of three. If one of those forgets, it and the
// third are a second majority.
func TestQuorumMemberThatLosesItsLocksDoesNotVoteTwice(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]func(*testing.T, *redistest.Server){
		"restart":  func(t *testing.T, s *redistest.Server) { harness.Must(t, s.Restart()) },
		"eviction": func(t *testing.T, s *redistest.Server) { s.Evict(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second, third := redistest.Start(t), redistest.Start(t, redistest.Evicting("volatile-lru")...), redistest.Start(t)
			down := redistest.Start(t)
			down.Kill()
			c := harness.NewContest(t, contestLease, harness.Entries())
			c.PointHolders(third.Addr, down.Addr)
			c.Dial(first.URL(), second.URL(), third.URL())
			c.Begin()
			c.Strike(func() { forget(t, second) })
			c.Judge()
		})
	}
}
