package main

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestLeaderHandsOverAtShutdown(t *testing.T) {
	s := harness.Alone(t, 1)
	var leaders atomic.Int32
	var views sync.Map
	elected, stops := make(chan string, 10), map[string]func(){}
	for _, addr := range []string{"a:1", "b:2", "c:3"} {
		c := s.Party().Client
		lead := func(ctx context.Context) error {
			if leaders.Add(1) > 1 {
				s.Error("two leaders")
			}
			defer leaders.Add(-1)
			elected <- addr
			<-ctx.Done()
			return nil
		}
		stops[addr] = harness.Process(s, func(ctx context.Context) {
			defer c.Close()
			node(ctx, c, addr, lead, func(leader string) { views.Store(addr, leader) })
		})
	}
	awaitViews := func(leader string) {
		for addr := range stops {
			redistest.Eventually(s, addr+" to learn of "+leader, func() bool {
				view, _ := views.Load(addr)
				return view == leader
			})
		}
	}
	leader := redistest.Receive(s, "a leader", elected)
	awaitViews(leader)
	for len(stops) > 1 {
		began := time.Now()
		stops[leader]()
		delete(stops, leader)
		leader = redistest.Receive(s, "the next leader", elected)
		s.Logf("handed over in %v", time.Since(began))
		harness.WantWithin(s, "the hand-over, which by expiry takes 20 s or more", time.Since(began), 0, 5*time.Second)
		awaitViews(leader)
	}

	// A revoked leader steps down, and stands again.
	_, err := s.Party().Mutex("leader:billing").Revoke(s.Context())
	s.Must(err)
	awaitViews(redistest.Receive(s, "the leader to return", elected))
	stops[leader]()
	s.WantKeys()
}
