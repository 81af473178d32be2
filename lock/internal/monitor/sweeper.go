package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// sweepPause lets many releases and refusals of one lock share a sweep.
	sweepPause = 100 * time.Millisecond
	// maxSweeps bounds the locks that wait for one. A sweep that is left out only makes
	// a waiter ask for it again.
	maxSweeps = 4096
)

// sweeper drops the dead holders of shared locks, a page at a time, so that no script
// keeps Redis long. It has one goroutine, while it has work.
type sweeper struct {
	retry *retry.Policy

	mu      sync.Mutex
	waiting map[string]*lease.Terms // by key; nil while there is no goroutine
}

func (s *sweeper) add(terms *lease.Terms) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]*lease.Terms{}
		go s.run()
	}
	if len(s.waiting) < maxSweeps {
		s.waiting[terms.Key] = terms
	}
}

func (s *sweeper) isRunning() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting != nil
}

func (s *sweeper) run() {
	suspected := map[string]bool{} // the locks that a Java writer seemed to await in the last round
	for locks := s.take(); len(locks) > 0; locks = s.take() {
		for key, terms := range locks {
			if s.sweep(terms, suspected[key]) && !suspected[key] {
				suspected[key] = true
				s.add(terms)
			} else {
				delete(suspected, key)
			}
		}
		select {
		case <-time.After(sweepPause):
		case <-s.retry.Closed:
		}
	}
}

func (s *sweeper) take() map[string]*lease.Terms {
	s.mu.Lock()
	defer s.mu.Unlock()
	locks := s.waiting
	if s.waiting = nil; len(locks) > 0 {
		s.waiting = map[string]*lease.Terms{}
	}
	return locks
}

// sweep goes through one lock, and reports whether a Java writer seems to wait for it.
func (s *sweeper) sweep(terms *lease.Terms, suspected bool) (suspects bool) {
	c := s.retry.Conn
	r := script.Request{Conn: c, Kind: terms.Kind, Key: terms.Key, Permits: terms.Permits, Record: c.Evicts(terms.Key)}
	progress := script.NewSweep(suspected)
	for pages := 0; !progress.Done() && pages < script.MaxPages && c.Unreachable(r.Key) == 0; pages++ {
		reply, _ := s.retry.Do(context.Background(), func() *conn.Call { return r.Sweep(progress) }) // this context never ends
		if r.Record && lease.MayRefuseRecord(reply.Err) {
			r.Record = false
		} else {
			progress = script.ParseSweep(reply.Call)
			suspects = suspects || progress.Suspects
		}
		reply.Free()
	}
	return suspects
}
