package machine

import (
	"math"
	"time"
)

// Never is the time of something that is not due.
const Never = time.Duration(math.MaxInt64)

// EventKind says what happened to a queue.
type EventKind uint8

// What a caller does. Each of these has an Attempt.
const (
	Joined    EventKind = iota
	Woke                // it wants to see its state
	Expired             // its deadline has come
	Cancelled           // with Err

	// What came of its acquire.
	Granted  // with Room
	Refused  // the lock is busy: with Stands and Listeners
	Deferred // Redis cannot grant for now, with Err and Stands: this is worth waiting for
	Failed   // no answer, with Err and Took
	Stale    // granted, but too late to use, with Err
	Repeat   // it is to be sent again at once, in another form
	Rejected // with an Err that trying again will not cure

	// What happens to the name.
	Message   // a release was announced, or one may have been missed
	Changed   // the server reports a change to the key
	Alarm     // [Effects.Alarm] has come
	Probed    // with Stands, which is 0 if the key is absent, and Tracked
	Unlocking // a local holder is done: with the Lease that it offers, its Age, and Expected
	Vacating  // that lease did not pass, and is to be released: with its longest Lease, and its Age
	Released  // its release has had its first outcome: with Listeners
	Closed    // with Err
)

// Event is one input to a [Queue].
type Event[C any] struct {
	Kind    EventKind
	Attempt *Attempt[C]
	Err     error
	Jitter  Jitter

	Residue   bool // this try may have left something in Redis
	Expected  bool // an earlier holder is still in Unlock, and may ask again
	Tracked   bool
	Room      int
	Listeners int
	Stands    time.Duration
	Took      time.Duration
	Lease     time.Duration
	Age       time.Duration
}

// Effects is what the engine does after a step, once it has unlocked.
type Effects[C any] struct {
	Wake      []C         // callers whose state changed, but for the event's own
	Heir      *Attempt[C] // to which the offered lease went
	Successor *Attempt[C] // which is to ask for the vacated lease's place
	Probe     bool        // read the key's TTL, and ask for word of its next change
	Needs
}

// Needs is what a queue wants until its next step.
type Needs struct {
	Alarm  time.Duration
	Listen bool // to the lock's channel
	Track  bool // Changed is of interest
}
