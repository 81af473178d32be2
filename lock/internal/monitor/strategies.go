package monitor

import (
	"sync"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/watchdog"
)

// strategies asks users' strategies when to renew. The kernel has planned the renewal
// already, so a strategy that blocks or panics changes nothing.
type strategies struct {
	log     *Log
	running sync.Map // of each *lease.Lease whose strategy has not returned
}

func (s *strategies) consult(e *lease.Event) {
	terms := e.Terms
	if terms.Strategy == nil || terms.Fixed {
		return
	}
	if _, isRunning := s.running.LoadOrStore(e.Lease, true); isRunning {
		return
	}
	go func() {
		p := watchdog.Progress{
			Name: terms.Name(), Lease: terms.Length, Held: e.HeldFor, Wait: e.RenewalWait(), Failures: e.Failures, Err: e.Err,
		}
		wait, veto := p.Wait, false
		s.log.guard("strategy", func() { wait, veto = terms.Strategy(p) })
		s.running.Delete(e.Lease)
		if veto {
			e.Lease.Lose(watchdog.Vetoed)
		} else if wait != p.Wait {
			e.RenewAfter(wait)
		}
	}()
}
