// Package chaos tests that no two holders of a lock are ever live at once.
//
// Its tests run worker processes that take every kind of lock while workers,
// connections and servers fail around them. The workers report what they saw
// as a [History], and [Check] judges it. All of them run on one machine, so
// their clocks agree.
//
//	go test ./internal/test/chaos                            # about 40 s
//	go test ./internal/test/chaos -run TestChaos -v -seed 7  # the same choices again
//	go test ./internal/test/chaos -run TestChaos -v -long -timeout 30m  # 3,000 faults
//
// An overlap is exempt only if it is one of the exceptions that docs/guarantees.md
// lists, and the run saw that exception's conditions arise: see [Exception]. The
// table at the end counts the exempt ones.
//
// -only and -faults choose deployments and faults by name, and -for the length.
//
// A seed fixes the order of faults and of each worker's choices, but not how
// they interleave.
package chaos

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
)

// History is everything that a run observed.
type History struct {
	Holds     []Hold
	Wipes     []Span // in each, every lock was deleted
	Gaps      []Gap
	Leftovers []string // keys that outlasted the run, and should not have
}

// Hold is one request for a lock, and what became of it.
type Hold struct {
	ID     string
	Host   string
	Kind   string
	Claims []harness.Claim
	Token  int64 // 0 if the kind has none; else it belongs to the only claim
	State  State
	Err    string // why it was lost, or why the last attempt failed

	Born    time.Time // before its worker's Dial
	Joined  time.Time // after its worker's Dial; in a Quorum, after the latest server to do so first answered it
	Since   time.Time // before the first attempt
	Asked   time.Time // before the last attempt
	Granted time.Time // after it succeeded
	Until   time.Time // the last moment at which the holder took itself for one; zero if it never did
}

// State is how far a hold got.
type State string

// The last three states are final.
const (
	Waiting  State = "waiting"
	Holding  State = "holding"
	Released State = "released"
	Lost     State = "lost"
	Killed   State = "killed" // with its worker, while waiting or holding
)

// Gap is a time at which the conditions of an exception arose.
type Gap struct {
	Exception Exception
	Span                // from before the fault until clients could reach the new server
	Name      string    // of the lock whose slot moved
	Marked    time.Time // by when a worker had put a restarted server in quarantine; zero if none was seen to
}

// Exception is a case in which the library does not promise exclusion. No
// failover is one.
type Exception string

// The exceptions that a run can reach.
const (
	// FirstBoot is a restart that left no sign of the server's past, and that no
	// earlier client marked within [FirstUseWait] of a new one.
	FirstBoot Exception = "a restart that looked like a first boot"
	Stranger  Exception = "a URL that moved to an unrelated server"
	SlotMove  Exception = "a slot that left a primary in quarantine"
)

// Span is a stretch of time.
type Span struct {
	Start, End time.Time
}

func (s Span) meets(other Span) bool { return !s.Start.After(other.End) && !other.Start.After(s.End) }

func (s Span) String() string {
	return s.Start.Format(clockFormat) + " to " + s.End.Format(clockFormat)
}

const clockFormat = "15:04:05.000000"

func (h Hold) String() string {
	return fmt.Sprintf("%s %s (joined %s, token %d, %v, %s %s)",
		h.Kind, h.ID, h.Joined.Format(clockFormat), h.Token, Span{h.Granted, h.Until}, h.State, h.Err)
}
