package main

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/lock/locktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestStandbyTakesOverAfterALoss(t *testing.T) {
	c := locktest.New(t)
	events, leaders := make(chan string, 10), make(chan string, 10)
	candidate := func(identity string, onNewLeader func(string)) (stop func()) {
		return harness.Process(t, func(ctx context.Context) {
			err := run(ctx, c.Client, identity, callbacks{
				OnStartedLeading: func(ctx context.Context) {
					events <- identity + " starts"
					<-ctx.Done()
				},
				OnStoppedLeading: func() { events <- identity + " stops" },
				OnNewLeader:      onNewLeader,
			})
			if errors.Is(err, lock.ErrLost) {
				events <- identity + " has lost"
			}
		})
	}
	next := func(from chan string) string { return redistest.Receive(t, "a callback", from) }

	candidate("a", func(string) {})
	harness.Equal(t, "the event", "a starts", next(events))
	stopB := candidate("b", func(identity string) { leaders <- identity })
	harness.Equal(t, "the leader", "a", next(leaders))

	_, err := c.Mutex("leader:controller").Revoke(t.Context())
	harness.Must(t, err)
	harness.Equal(t, "the event", "a stops", next(events))
	harness.Equal(t, "the events", []string{"a has lost", "b starts"}, slices.Sorted(slices.Values([]string{next(events), next(events)})))
	harness.Equal(t, "the leader", "b", next(leaders))
	stopB()
	harness.Equal(t, "the event", "b stops", next(events))
}
