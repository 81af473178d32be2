//go:build unix

package job

import (
	"encoding/json"
	"syscall"
	"time"
)

// launch is the first message to the guard. The command's arguments travel
// here, not in the guard's own, so that killing the command by name spares the
// guard.
type launch struct {
	Path       text
	Args, Env  []text
	Foreground bool // give the command the terminal
	Grace      time.Duration
	Deadline   deadline
}

// text carries any bytes, where a string in JSON must be UTF-8.
type text []byte

func convert[To, From string | text](list []From) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = To(item)
	}
	return converted
}

// order is each later message to the guard. One field is set.
type order struct {
	Signal   syscall.Signal
	Deadline *deadline
}

// report is a message from the guard.
type report struct {
	Event     event
	Group     int            // started
	Signal    syscall.Signal // stopped
	Processes []Process      // lingering
	Result    Result         // finished
}

type event uint8

const (
	started   event = iota
	stopped         // the command was stopped by a signal
	exited          // the command has ended; what it started may live on
	lingering       // what it started has lived on for a while
	finished        // nothing is left
)

// receive delivers a pipe's messages, and closes the channel when it ends.
func receive[T order | report](pipe *json.Decoder) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for {
			var m T
			if pipe.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

// deadline carries a moment between processes, which share no monotonic
// reading. Left alone would be too late if the message was held up, and Wall
// alone if the clock was set back, so the earlier one counts.
type deadline struct {
	Wall int64 // Unix nanoseconds
	Left time.Duration
}

func newDeadline(t time.Time) deadline {
	return deadline{Wall: t.UnixNano(), Left: time.Until(t)}
}

// local returns the deadline on this process's clocks.
func (d deadline) local() time.Time {
	now := time.Now()
	return now.Add(min(d.Left, time.Unix(0, d.Wall).Sub(now)))
}

// until is the time left by the monotonic or the wall clock, whichever is
// further on: the monotonic one stands still while the machine sleeps.
func until(t time.Time) time.Duration {
	return min(time.Until(t), time.Until(t.Round(0)))
}
