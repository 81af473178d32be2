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
// -only and -faults choose deployments and faults by name, and -for the length.
//
// A seed fixes the order of faults and of each worker's choices, but not how
// they interleave.
package chaos

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// History is everything that a run observed.
type History struct {
	Holds     []Hold
	Wipes     []Span            // in each, every lock was deleted
	Losses    []Loss            // when a server may have lost writes
	Absences  map[string][]Span // by host: when a fault was on its worker or its connections
	Kills     map[string][]Span // by host: from when its worker was killed until the next had seen a server
	Flushes   []Span            // of the script cache, which has the witnesses' notices
	Leftovers []string          // keys that outlasted the run, and should not have
}

// Hold is one request for a lock, and what became of it.
type Hold struct {
	ID     string
	Host   string
	Kind   string
	Claims []Claim
	Token  int64 // 0 if the kind has none; else it belongs to the only claim
	State  State
	Err    string // why it was lost, or why the last attempt failed

	Joined  time.Time // after its worker's Dial; in a Quorum, after the latest server to do so first answered it
	Asked   time.Time // before the last attempt
	Granted time.Time // after it succeeded
	Until   time.Time // the last moment at which the holder took itself for one; zero if it never did
}

// Claim is a hold's share of one name.
type Claim struct {
	Name  string
	Limit int // how many holds of the name may be live, counting this one
}

// Limits of claims that are not a semaphore's.
const (
	Exclusive = 1
	Shared    = math.MaxInt32
)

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

// Loss is an event in which a server may have lost writes.
type Loss struct {
	Cause Cause
	Span  // from when the old server failed until clients could reach the new
}

// Cause is a kind of [Loss].
type Cause string

// The causes.
const (
	Restart     Cause = "restart"
	Failover    Cause = "failover"
	Replacement Cause = "replacement" // of a dead server, by a stranger that was running
)

// Span is a stretch of time.
type Span struct {
	Start, End time.Time
}

func (s Span) meets(other Span) bool { return !s.Start.After(other.End) && !other.Start.After(s.End) }

// longestWithout returns the longest stretch of s that meets none of the others.
func (s Span) longestWithout(others []Span) (longest time.Duration) {
	for _, other := range slices.SortedFunc(slices.Values(others), func(a, b Span) int { return a.Start.Compare(b.Start) }) {
		if s.meets(other) {
			longest, s.Start = max(longest, other.Start.Sub(s.Start)), other.End
		}
	}
	return max(longest, s.End.Sub(s.Start))
}

func (s Span) String() string {
	return s.Start.Format(clockFormat) + " to " + s.End.Format(clockFormat)
}

const clockFormat = "15:04:05.000000"

func (h Hold) String() string {
	return fmt.Sprintf("%s %s (joined %s, token %d, %v, %s %s)",
		h.Kind, h.ID, h.Joined.Format(clockFormat), h.Token, Span{h.Granted, h.Until}, h.State, h.Err)
}
