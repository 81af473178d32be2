package recipes

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// start runs a process's main function. stop cancels it and waits for its return.
func start(s *harness.Scene, main func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		main(ctx)
	}()
	stop = func() {
		cancel()
		redistest.Receive(s, "the process to stop", done)
	}
	s.Cleanup(stop)
	return stop
}
