package lease

import (
	"time"

	"github.com/holdfast/holdfast/conn"
)

// Where Redis can evict keys, a lease is also written to a record that cannot be
// evicted, and the name stays taken while that stands. Once a lease has its record,
// no grant or renewal of it counts without one.
//
// An ACL or a proxy may refuse the record. Locks then work without it, with a warning,
// but only after the same request has failed twice with it and succeeded without it.

type recordState uint8

const (
	notRecorded recordState = iota // the server has not needed it, or has refused others'
	refusedOnce
	refusedTwice // the next request goes without it
	wrongSlot    // this lock's name cannot have one
	isRecorded   // this state is final
)

// recordRetry is how long a client goes without records once they have been refused.
const recordRetry = time.Minute

// wantsRecordLocked reports whether the next request is to write the record.
func (l *Lease) wantsRecordLocked() bool {
	return l.record == isRecorded || l.keeper.conn.KnownToEvict(l.terms.Key) && !l.goesWithoutRecordLocked()
}

// goesWithoutRecordLocked reports whether the lease may lack a record even on a server
// that evicts.
func (l *Lease) goesWithoutRecordLocked() bool {
	againAt := time.Duration(l.keeper.recordsAgainAt.Load())
	return l.record == refusedTwice || l.record == wrongSlot || againAt != 0 && l.keeper.clock.elapsed() < againAt
}

// recordRefusedLocked is told that a request failed with err. It reports whether the
// record may be to blame, in which case the request is to be made again.
func (l *Lease) recordRefusedLocked(hadRecord bool, err error) bool {
	switch {
	case !hadRecord || l.record >= refusedTwice || !MayRefuseRecord(err):
		return false
	case conn.Code(err) == "CROSSSLOT":
		l.record = wrongSlot
	default:
		l.record++
	}
	return true
}

func (l *Lease) recordRefused(hadRecord bool, err error) bool {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.recordRefusedLocked(hadRecord, err)
}

// recordCountedLocked is told that a grant or renewal counted.
func (l *Lease) recordCountedLocked(hadRecord bool) {
	k := l.keeper
	switch {
	case hadRecord:
		l.record = isRecorded
	case l.record == refusedTwice:
		l.record = notRecorded
		k.recordsAgainAt.Store(int64(k.clock.elapsed() + recordRetry))
		k.journal.events.Post(Event{Kind: RecordRefused, Terms: l.terms})
	case l.record == wrongSlot:
		k.journal.events.Post(Event{Kind: RecordRefused, Terms: l.terms})
	}
}

// MayRefuseRecord reports whether err is one that an ACL or a proxy gives for the record.
func MayRefuseRecord(err error) bool {
	code := conn.Code(err)
	return (code == "NOPERM" || code == "CROSSSLOT" || code == "ERR") && !conn.Transient(err)
}
