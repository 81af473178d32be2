// Package chaos tests that no two holders of a lock are ever live at once.
//
// Its tests run worker processes that take every kind of lock while workers,
// connections and servers fail around them. The workers report what they saw
// as a [History], and [Check] judges it. All of them run on one machine, so
// their clocks agree.
//
//	go test ./internal/test/chaos                            # about a minute
//	go test ./internal/test/chaos -run TestChaos -v -seed 7  # the same choices again
//	go test ./internal/test/chaos -run TestChaos -v -long -timeout 30m
//
// A seed fixes the order of faults and of each worker's choices, but not how
// they interleave.
package chaos

import (
	"fmt"
	"math"
	"time"
)

// History is everything that a run observed.
type History struct {
	Holds     []Hold
	Wipes     []Wipe   // when the server lost its data
	Leftovers []string // keys, other than token counters, that outlasted the run
}

// Hold is one request for a lock, and what became of it.
type Hold struct {
	ID     string
	Kind   string
	Claims []Claim
	Token  int64 // 0 if the kind has none; else it belongs to the only claim
	State  State
	Err    string // why it was lost, or why the last attempt failed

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

// Wipe is a fault that destroyed every lock, at some moment of this span.
type Wipe struct {
	Start, End time.Time
}

const clockFormat = "15:04:05.000000"

func (h Hold) String() string {
	return fmt.Sprintf("%s %s (token %d, %s to %s, %s %s)",
		h.Kind, h.ID, h.Token, h.Granted.Format(clockFormat), h.Until.Format(clockFormat), h.State, h.Err)
}
