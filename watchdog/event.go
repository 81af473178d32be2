package watchdog

// State is a stage in a lease's life.
type State uint8

// The states.
const (
	Initial     State = iota // granted, and not renewed yet
	Running                  // its last renewal was confirmed
	Retrying                 // its last renewal failed, but it still stands
	Terminating              // its release is under way
	Dead                     // released or lost, for good
)

func (s State) String() string {
	return [...]string{"initial", "running", "retrying", "terminating", "dead"}[s]
}

// Cause is why a lease was lost. The loss's error matches it under errors.Is.
type Cause uint8

// The causes.
const (
	Deleted     Cause = iota // the server no longer has it
	Unreachable              // no renewal was confirmed in time
	Expired                  // it was fixed, and its time is up
	Vetoed                   // its strategy ended it
)

func (c Cause) Error() string {
	return [...]string{"deleted", "unreachable", "expired", "vetoed"}[c]
}

// EventKind says what happened to a lease.
type EventKind string

// The kinds of event. Retried means that a renewal failed.
const (
	Acquired EventKind = "acquired"
	Renewed  EventKind = "renewed"
	Retried  EventKind = "retried"
	Lost     EventKind = "lost"
	Released EventKind = "released"
)

// Event is one thing that happened to a lease.
type Event struct {
	Kind     EventKind
	Name     string
	Failures int   // renewals that have failed in a row
	Err      error // for Retried, Lost, and a Released that Redis did not confirm
}

// Listener hears of events in order, in a goroutine of its own. If it falls
// far behind, it misses events, and [Stats] counts them. A panic is logged.
type Listener func(Event)
