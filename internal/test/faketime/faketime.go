// Package faketime runs tests under testing/synctest, safely with the race detector too.
//
// In Go 1.26, a timer that is already due fires on the thread that sets or reads it, with
// race detector state that the whole bubble shares. Two threads that do so at once crash the
// process (https://go.dev/issue/78156). So with the race detector, Go gets one thread while
// any bubble exists. Races are still found, since the detector goes by synchronisation and
// not by timing.
package faketime

import (
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

// hasRaceDetector reports whether the program was built with -race.
var hasRaceDetector = sync.OnceValue(func() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
})

var (
	mu      sync.Mutex
	bubbles int
	threads int // GOMAXPROCS before the first of them
)

// Test is [synctest.Test].
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if hasRaceDetector() {
		enter()
		defer leave()
	}
	synctest.Test(t, test)
}

func enter() {
	mu.Lock()
	defer mu.Unlock()
	if bubbles++; bubbles == 1 {
		threads = runtime.GOMAXPROCS(1)
	}
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	if bubbles--; bubbles == 0 {
		runtime.GOMAXPROCS(threads)
	}
}
