// Package redistest starts the servers that tests, benchmarks and the demo run
// against: a real Redis or Valkey, or an embedded miniredis.
//
// Start functions take a [T], fail it on error and clean up after it. Launch
// functions return errors instead. The package does not import testing.
package redistest

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"time"
)

// Patience bounds every wait for something that is sure to happen. It is long
// so that a loaded machine does not fail a test.
const Patience = 20 * time.Second

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Poll reports whether cond came true within the timeout.
func Poll(timeout time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Eventually waits for cond, and fails t after [Patience].
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	if !Poll(Patience, cond) {
		t.Fatalf("timed out waiting for %s", what)
	}
}

// Receive returns the next value from ch, and fails t after [Patience].
func Receive[V any](t T, what string, ch <-chan V) (v V) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return v
}

// Main is a TestMain that fails if the tests leave goroutines behind:
//
//	func TestMain(m *testing.M) { redistest.Main(m) }
func Main(m interface{ Run() int }) {
	code := m.Run()
	if code == 0 && !Poll(Patience, func() bool { return len(otherGoroutines()) == 0 }) {
		fmt.Fprintf(os.Stderr, "leaked goroutines:\n\n%s\n", bytes.Join(otherGoroutines(), []byte("\n\n")))
		code = 1
	}
	os.Exit(code)
}

// otherGoroutines returns the stack of every goroutine but the caller's and the
// one that os/signal keeps for good.
func otherGoroutines() (stacks [][]byte) {
	dump := make([]byte, 1<<20)
	dump = dump[:runtime.Stack(dump, true)]
	for _, stack := range bytes.Split(dump, []byte("\n\n"))[1:] {
		if !bytes.Contains(stack, []byte("os/signal.loop")) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// forTest launches something, fails t if it cannot, and closes it after t.
func forTest[S interface{ Close() }](t T, launch func() (S, error)) S {
	t.Helper()
	s, err := launch()
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(s.Close)
	return s
}
