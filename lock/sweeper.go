package lock

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// sweepPause lets many releases and refusals of one lock share a sweep.
	sweepPause = 100 * time.Millisecond
	// maxSweeps bounds the locks that wait for one. A sweep that is left out only
	// makes a waiter ask for it again.
	maxSweeps = 4096
)

// sweeper drops the dead holders of shared locks, a page at a time, so that no
// script keeps Redis long. It has one goroutine, while it has work.
type sweeper struct {
	mu      sync.Mutex
	waiting map[string]*Mutex // by key; nil while there is no goroutine
}

func (s *sweeper) add(m *Mutex) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]*Mutex{}
		m.client.cleanUps.Add(1)
		go s.run(m.client)
	}
	if len(s.waiting) < maxSweeps {
		s.waiting[m.key] = m
	}
}

func (s *sweeper) run(c *Client) {
	defer c.cleanUps.done()
	for locks := s.take(); len(locks) > 0; locks = s.take() {
		for _, m := range locks {
			m.sweep()
		}
		select {
		case <-time.After(sweepPause):
		case <-c.open.Done():
		}
	}
}

func (s *sweeper) take() map[string]*Mutex {
	s.mu.Lock()
	defer s.mu.Unlock()
	locks := s.waiting
	if s.waiting = nil; len(locks) > 0 {
		s.waiting = map[string]*Mutex{}
	}
	return locks
}

func (m *Mutex) sweep() {
	lock := subject{mutex: m}
	for progress := script.NewSweep(); !progress.Done() && m.outage() == 0; {
		r, _ := lock.ask(context.Background(), func(r *script.Request) *conn.Call { return r.Sweep(progress) })
		progress = script.ParseSweep(r.Call)
		r.Free()
	}
}
