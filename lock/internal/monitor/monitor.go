// Package monitor acts on what happens to a client's leases. It logs, tells listeners,
// consults strategies, checks keys that have changed, and sweeps dead holders away.
//
// It sees leases but no holds. So it can end a hold early, and can never start or
// prolong one. Users' code runs on goroutines that nothing else waits for.
package monitor

import (
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/watchdog"
)

// Monitor observes one client's leases. It is safe for concurrent use.
type Monitor struct {
	log        *Log
	listeners  listeners
	strategies strategies
	checks     checks
	sweeper    sweeper
	purger     purger
}

// New returns a Monitor. Give its Observer to the client's lease.Keeper.
func New(policy *retry.Policy, log *Log, users []watchdog.Listener) *Monitor {
	m := &Monitor{log: log}
	m.listeners.init(log, users)
	m.strategies.log, m.sweeper.retry = log, policy
	m.purger.init(policy.Conn)
	m.checks.tracker.Conn = policy.Conn
	return m
}

// Observer returns what feeds m.
func (m *Monitor) Observer() lease.Observer {
	return lease.Observer{Observe: m.observe, Routine: len(m.listeners.mailboxes) > 0}
}

func (m *Monitor) observe(e lease.Event) {
	switch e.Kind {
	case lease.CheckDue:
		m.checks.due(e.Lease, e.Terms)
	case lease.SweepWanted:
		m.Sweep(e.Terms)
	case lease.RecordRefused:
		m.log.recordRefused(e.Terms.Name())
	default:
		m.log.observe(&e)
		m.listeners.post(watchdog.Event{Kind: e.Kind, Name: e.Terms.Name(), Failures: e.Failures, Err: e.Err})
		if e.IsLast {
			m.checks.forget(e.Lease)
		} else {
			m.strategies.consult(&e)
		}
	}
}

// KeyChanged checks the leases on key, or all that are tracked if key is empty.
func (m *Monitor) KeyChanged(key string) { m.checks.tracker.Notify(key) }

// Sweep drops, in the background, the dead holders of the lock with these terms.
func (m *Monitor) Sweep(terms *lease.Terms) { m.sweeper.add(terms) }

// Granted says that the client has taken the lock at key. Now and then, that starts a purge
// of the eviction records in the background.
func (m *Monitor) Granted(key string) { m.purger.granted(key) }

// Busy reports whether a sweep or a probe is under way.
func (m *Monitor) Busy() bool { return m.sweeper.isRunning() || m.checks.tracker.Busy() }

// DroppedEvents returns how many events slow listeners have missed.
func (m *Monitor) DroppedEvents() uint64 { return m.listeners.dropped.Load() }
