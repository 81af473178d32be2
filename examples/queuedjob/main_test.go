package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestJobIsLockedFromSubmitToFinish(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	api, ticket := s.Party(), ""
	enqueue := func(_, queued string) error {
		ticket = queued
		return nil
	}
	s.Must(submit(s.Context(), api.Client, "ann", enqueue))
	s.Must(api.Shutdown(s.Context()))
	harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", enqueue), lock.ErrBusy)

	failed := errors.New("the export failed")
	export := func(context.Context) error {
		harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", enqueue), lock.ErrBusy)
		status := s.Status(s.A.Mutex("export:ann"))
		harness.Equal(s, "the note", "running", status.Holders[0].Note)
		harness.WantWithin(s, "the worker's lease", status.TTL, 0, 30*time.Second)
		return failed
	}
	harness.WantErr(s, finish(s.Context(), s.B.Client, "ann", ticket, export), failed)
	harness.WantErr(s, finish(s.Context(), s.B.Client, "ann", ticket, export), lock.ErrTicket)

	full := errors.New("the queue is full")
	harness.WantErr(s, submit(s.Context(), s.A.Client, "ann", func(string, string) error { return full }), full)
	s.Key = "export:ann"
	s.WantNothingLeft()
}
