package memredis

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/redistest/port"
)

// twin is a real server and a simulated one, to which the same things happen.
type twin struct {
	t     *testing.T
	real  *redistest.Server
	fake  *Server
	saved *Snapshot
	dump  []byte // the real server's snapshot
}

func newTwin(t *testing.T) *twin {
	// Pings would move the offsets at times of their own.
	redis := redistest.Start(t, "repl-diskless-sync no", "repl-ping-replica-period 3600")
	return &twin{t: t, real: redis, fake: New(0)}
}

// write returns once the replicas have the new key.
func (s *twin) write(key string, replicas ...*twin) {
	s.real.Must(s.t, "SET", key, "")
	s.fake.Do("SET", key, "")
	for _, r := range replicas {
		r.catchUp(s)
	}
}

func (s *twin) catchUp(primary *twin) {
	redistest.Eventually(s.t, "the replica to catch up", func() bool {
		ours, _ := s.real.Info("replication")
		theirs, _ := primary.real.Info("replication")
		return ours["master_link_status"] == "up" && ours["master_replid"] == theirs["master_replid"] &&
			ours["master_repl_offset"] == theirs["master_repl_offset"]
	})
	s.fake.Link()
	s.fake.Receive(math.MaxInt64)
}

func (s *twin) follow(primary *twin) {
	harness.Must(s.t, s.real.Follow(primary.real))
	s.fake.ReplicaOf(primary.fake)
	s.catchUp(primary)
}

func (s *twin) promote() {
	s.real.Must(s.t, "REPLICAOF", "NO", "ONE")
	s.fake.ReplicaOf(nil)
}

func (s *twin) handOver(successor *twin) {
	s.real.Must(s.t, "FAILOVER", "TO", "127.0.0.1", strconv.Itoa(successor.real.Port))
	harness.Equal(s.t, "the handover", true, s.fake.HandOver(successor.fake))
	s.catchUp(successor)
}

func (s *twin) save() {
	s.real.Must(s.t, "SAVE")
	dump, err := os.ReadFile(s.dumpFile())
	harness.Must(s.t, err)
	s.saved, s.dump = s.fake.Snapshot(), dump
}

func (s *twin) dumpFile() string { return filepath.Join(s.real.Dir, "dump.rdb") }

// restart starts from the last save, or empty if there was none.
func (s *twin) restart() {
	s.real.Must(s.t, "CONFIG", "REWRITE")
	s.real.Kill()
	// A full resync writes this file too, so it is put back as it was saved.
	harness.Must(s.t, os.RemoveAll(s.dumpFile()))
	if s.saved != nil {
		harness.Must(s.t, os.WriteFile(s.dumpFile(), s.dump, 0o600))
	}
	harness.Must(s.t, s.real.Restart())
	s.fake.Restart(s.saved, s.fake.Primary())
}

// evidence describes servers by their INFO. It numbers the IDs in the order in
// which it first sees them, so that it shows which are equal.
type evidence map[string]int

func (seen evidence) of(do func(args ...string) string) string {
	info := map[string]string{}
	for line := range strings.Lines(do("INFO", "server") + do("INFO", "replication") + do("INFO", "commandstats")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	words := []string{info["role"], "backlog " + info["repl_backlog_active"], fmt.Sprint("repointed ", info["cmdstat_replicaof"] != "")}
	for _, name := range []string{"run_id", "master_replid", "master_replid2"} {
		if id := strings.Trim(info[name], "0"); id != "" {
			if seen[id] == 0 {
				seen[id] = len(seen) + 1
			}
			words = append(words, fmt.Sprint(name, " ", seen[id]))
		}
	}
	if second := number(info["second_repl_offset"]); second != -1 {
		words = append(words, fmt.Sprint("written since ", number(info["master_repl_offset"]) >= second))
	}
	return strings.Join(words, ", ")
}

func TestReplicationAgreesWithARealServer(t *testing.T) {
	a, b, c := newTwin(t), newTwin(t), newTwin(t)
	if info, _ := a.real.Info("server"); strings.HasPrefix(info["redis_version"], "6.") {
		t.Skip("before Redis 7, a primary that restarts forgets its history")
	}
	vacant, err := port.Reserve() // nothing listens there, so no sync can begin
	harness.Must(t, err)
	defer vacant.Release()
	realIDs, fakeIDs := evidence{}, evidence{}
	for _, step := range []struct {
		what string
		do   func()
	}{
		{"a first boot", func() { a.write("1") }},
		{"a promotion before any sync", func() {
			c.real.Must(t, "REPLICAOF", "127.0.0.1", strconv.Itoa(vacant.Number))
			c.fake.ReplicaOf(c.fake)
			c.promote()
		}},
		{"the first replica", func() { b.follow(a); a.write("2", b) }},
		{"FAILOVER", func() { a.handOver(b); b.write("3", a) }},
		{"a second replica", func() { c.follow(b); b.write("4", a, c) }},
		{"a promotion that loses nothing", func() { a.promote(); c.follow(a); b.follow(a); a.write("5", b, c) }},
		{"a promotion that loses a write", func() { b.promote(); c.follow(b); a.write("6"); a.follow(b); b.write("7", a, c) }},
		{"a replica's restart from a snapshot", func() { c.save(); b.write("8", a, c); c.restart(); c.catchUp(b) }},
		{"a primary's restart with all its data", func() { b.save(); b.restart(); a.catchUp(b); c.catchUp(b) }},
		{"a primary's restart from older data", func() { b.write("9", a, c); b.restart(); a.catchUp(b); c.catchUp(b) }},
		{"a primary's restart with no data", func() { b.saved = nil; b.restart(); a.catchUp(b); c.catchUp(b) }},
	} {
		step.do()
		for i, s := range []*twin{a, b, c} {
			what := fmt.Sprintf("server %d after %s", i, step.what)
			want := realIDs.of(func(args ...string) string { return s.real.Must(t, args...).Str })
			harness.Equal(t, what, want, fakeIDs.of(func(args ...string) string { return s.fake.Do(args...).Str }))
			harness.Equal(t, what+", keys", s.real.Must(t, "DBSIZE").Int, int64(len(s.fake.Keys())))
		}
	}
	wantAlike(t, a.real, a.fake, "EVAL", "EVAL", `return redis.call('HDEL', KEYS[1], '')`, "1", "key")
	wantAlike(t, a.real, a.fake, "WAIT", "WAIT", "1", "1")
}
