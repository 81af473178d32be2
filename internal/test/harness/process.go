package harness

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// Process runs a program's main function. stop cancels it and waits for its
// return, as the end of the test does.
func Process(t testing.TB, main func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		main(ctx)
	}()
	stop = func() {
		cancel()
		redistest.Receive(t, "the process to stop", done)
	}
	t.Cleanup(stop)
	return stop
}
