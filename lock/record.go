package lock

import (
	"time"

	"github.com/holdfast/holdfast/conn"
)

// recordRetry is how long a client goes without eviction records once it has
// seen that the server refuses them.
const recordRetry = time.Minute

// recorded reports whether requests about s keep the eviction record.
func (s *subject) recorded() bool {
	c := s.mutex.client
	if !s.mutex.evicts() || s.unrecorded.Load() {
		return false
	}
	return c.now() >= time.Duration(c.recordsAgainAt.Load())
}

// forgoRecord reports whether call may have failed because an ACL or a proxy
// refuses the eviction record. If so, later requests about s go without it.
func (s *subject) forgoRecord(call *conn.Call) bool {
	switch conn.Code(call.Err) {
	case "NOPERM", "CROSSSLOT", "ERR":
		return !conn.Transient(call.Err) && s.mutex.evicts() && !s.unrecorded.Swap(true)
	}
	return false
}

// grantedWithoutRecord is told that an acquire was refused with the record, for
// that reason, and granted without. Only that shows the record to be at fault: a
// forbidden name must not weaken the others.
func (m *Mutex) grantedWithoutRecord(refusal string) {
	c := m.client
	if refusal != "CROSSSLOT" { // which may be this name's alone
		c.recordsAgainAt.Store(int64(c.now() + recordRetry))
	}
	c.recordWarning.Do(func() {
		c.dog.Warn("holdfast: the server may evict locks, and refuses the record that would guard them; "+
			"allow the keys holdfast_leases:* and TIME, or allow INFO and set maxmemory-policy to noeviction", "lock", m.terms.Name)
	})
}
