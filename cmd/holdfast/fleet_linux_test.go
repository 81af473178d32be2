package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// step adds to the file "count". The kernel's own lock on "inside" tells of a second
// command, and is given up even after KILL. While the file "stay" exists the command
// goes on, and it ignores TERM, so that a holder is at work for as long as it can be.
const step = `trap '' TERM; exec 9>inside
flock -n 9 || echo "two commands at once" >>overlaps
echo >>count; sleep 0.05
if [ -e stay ]; then : >staying; fi
while [ -e stay ]; do sleep 0.05; done`

// A fleet is eight loops that run step under one lock.
type fleet struct {
	host
	loops []*process
}

func startFleet(t *testing.T, url string) fleet {
	needs(t, "flock")
	f := fleet{host: newHost(t, url)}
	f.write("step", step)
	const loop = `while [ ! -e done ]; do holdfast run --lease 3s --grace 1s count sh step || sleep 0.1; done`
	for range 8 {
		f.loops = append(f.loops, f.spawn(f.command("/bin/sh", "-c", loop)))
	}
	t.Cleanup(func() {
		f.shell("rm -f stay; : >done")
		for _, p := range f.loops {
			p.wait()
		}
		f.wantFile("overlaps", "")
	})
	f.awaitSteps("the start")
	return f
}

func (f fleet) awaitSteps(after string) {
	f.t.Helper()
	want := len(f.read("count")) + 16
	// Sentinels alone can take 10 s to notice that a server has restarted.
	if !redistest.Poll(time.Minute, func() bool { return len(f.read("count")) >= want }) {
		f.t.Fatalf("the loops did not go on after %s", after)
	}
}

// outlast has a fault strike while a command is running and the others wait.
func (f fleet) outlast(name string, fault func()) {
	f.t.Helper()
	f.shell("rm -f staying; : >stay; until [ -e staying ]; do sleep 0.01; done").want(0, "")
	began := time.Now()
	fault()
	time.Sleep(time.Second) // in which a second command would start
	f.shell("rm stay").want(0, "")
	f.awaitSteps(name)
	f.t.Logf("%s took %v; %d steps so far, and %d overlaps", name, time.Since(began).Round(time.Second/10), len(f.read("count")), strings.Count(f.read("overlaps"), "\n"))
}

func TestLoopsNeverOverlapBehindOneAddress(t *testing.T) {
	slow(t)
	t.Parallel()
	a, replicas := redistest.Config{}.StartReplicated(t, 1)
	b := replicas[0]
	address := proxy.Start(t, a.Addr)
	f := startFleet(t, address.URL())

	f.outlast("a planned failover", func() {
		a.Must(t, "FAILOVER", "TO", "127.0.0.1", strconv.Itoa(b.Port))
		redistest.Eventually(t, "the handover", b.IsPrimary)
		address.Retarget(b.Addr)
	})
	f.outlast("a crash", func() {
		b.Kill()
		a.Must(t, "REPLICAOF", "NO", "ONE")
		a.Must(t, "DEL", "count") // as if the lock had not reached this replica
		address.Retarget(a.Addr)
	})
	f.outlast("an empty restart", func() { restartEmpty(t, a) })
}

func TestLoopsNeverOverlapUnderSentinel(t *testing.T) {
	if os.Getenv("CI") == "" {
		t.Skip("takes 40 s; set CI=true to run it")
	}
	slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{Replicas: 2}.Start(t)
	f := startFleet(t, sentinel.URL())

	var primary *redistest.Server
	var err error
	f.outlast("a planned failover", func() {
		primary, err = sentinel.Failover()
		harness.Must(t, err)
	})
	f.outlast("a crash", func() {
		primary.Kill()
		primary, err = sentinel.Successor(primary)
		harness.Must(t, err)
	})
	f.outlast("an empty restart", func() { restartEmpty(t, primary) })
}

func restartEmpty(t *testing.T, redis *redistest.Server) {
	redis.Kill()
	// Replication leaves a snapshot, even on a server that saves none.
	harness.Must(t, os.RemoveAll(filepath.Join(redis.Dir, "dump.rdb")))
	harness.Must(t, redis.Restart())
}
