package lock

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/lock/internal/inspect"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Kind says how a name is held.
type Kind string

// The kinds. A fair mutex is a KindMutex.
const (
	KindMutex     = Kind(script.ModeMutex)
	KindRead      = Kind(script.ModeRead)
	KindWrite     = Kind(script.ModeWrite)
	KindSemaphore = Kind(script.ModeSemaphore)
)

// Status is what Redis has under a name. It may be out of date by the time it
// is read, so it is never for deciding who may proceed.
type Status struct {
	Name    string
	Kind    Kind          // empty if the lock is free
	Holders []Holder      // by ID
	TTL     time.Duration // negative if a held lock has none
	Permits int           // of a semaphore
	Token   int64         // the last fencing token given out, or 0
	Queue   []string      // the IDs of a fair mutex's waiters, oldest first
	Waiters []string      // the clients in the wait list, as host/pid/random, oldest first
	Members []Status      // of All, Any or Quorum, in place of the above

	// Listeners is how many clients wait to hear of a release. It is a lower
	// bound, and leaves out the waiters in Queue.
	Listeners int
	// Evicted means that the key was evicted or deleted, and that the name stays taken
	// for TTL because its holder may still be at work. Kind is then KindMutex, and
	// Holders is empty if there were several.
	Evicted bool
	// Quarantine says why and until when grants of this lock are paused. It is nil if
	// they are not.
	Quarantine *QuarantineError
}

// Locked reports whether anyone holds the lock: for [All], any member; for
// [Any], every member; and for [Quorum], most members.
func (s Status) Locked() bool { return s.Kind != "" }

// Holder is one owner of a lock.
type Holder struct {
	ID     string // as [Held.ID]
	Count  int    // how often it has entered
	Weight int    // how many permits it has, of a semaphore
	Writer bool
	Host   string // empty for a Java holder
	PID    int

	Note  string    // see [Note]
	Since time.Time // of its grant, by the server's clock, if it has a note

	Revoked  bool // it was told to stop, and has not unlocked yet
	Finished bool // it has unlocked, and the name stays taken for its [MinHold]
	Detached bool // it waits for [Mutex.Resume], so no process is at work
}

func newStatus(from inspect.Status) Status {
	s := Status{
		Name: from.Name, Kind: Kind(from.Mode), TTL: from.TTL, Permits: from.Permits, Token: from.Token,
		Queue: slices.Clone(from.Queue), Waiters: slices.Clone(from.Waiters),
		Listeners: from.Listeners, Evicted: from.Evicted, Quarantine: from.Quarantine,
	}
	for _, holder := range from.Holders {
		s.Holders = append(s.Holders, Holder(holder))
	}
	for _, member := range from.Members {
		s.Members = append(s.Members, newStatus(member))
	}
	return s
}
