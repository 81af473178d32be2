//go:build unix

package shipping

import (
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// The last release takes no part in the wait list, so a rolling deploy has two kinds of waiter.
func TestHalfAFleetOnTheLastReleaseGetsItsShare(t *testing.T) {
	const source, grants = "internal/peers/shipping/testdata/looper/main.go", 500
	old, today := releasedTree(t, lastRelease), newShell(t, root)
	programs := [2]string{filepath.Join(t.TempDir(), "old"), filepath.Join(t.TempDir(), "new")}
	today.run("cp", source, filepath.Join(old.dir, "looper.go"))
	old.run("go", "build", "-o", programs[0], "looper.go")
	today.run("go", "build", "-o", programs[1], source)

	redis := redistest.Start(t)
	for _, kind := range []string{"mutex", "writer", "semaphore"} {
		for _, clients := range []string{"1", "10"} {
			t.Run(kind+",clients="+clients, func(t *testing.T) {
				var sides [2]*process
				for i, program := range programs {
					sides[i] = command{shell: newShell(t, root), program: program}.start(redis.URL(), kind, clients)
				}
				// Counting begins once each side has had a grant.
				var counts [2]int
				for begun := false; !begun || counts[0]+counts[1] < grants; {
					var side int
					var line string
					select {
					case line = <-sides[0].lines:
					case line = <-sides[1].lines:
						side = 1
					}
					if counts[side]++; line != "granted" || counts[side] > 10*grants {
						t.Fatalf("after the grants %v, a process printed %q", counts, line)
					}
					if !begun && min(counts[0], counts[1]) > 0 {
						begun, counts = true, [2]int{}
					}
				}
				if t.Logf("the old side had %d grants, and the new %d", counts[0], counts[1]); 4*min(counts[0], counts[1]) < grants {
					t.Error("want at least a quarter for each")
				}
			})
			redis.Must(t, "FLUSHALL") // the processes were killed while they held the lock
		}
	}
}
