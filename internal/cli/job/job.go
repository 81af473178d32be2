// Package job runs a command that must not outlive a lease.
//
// Four processes take part:
//
//	holdfast    holds the lock, and sends the guard each new deadline
//	├ witness   tells the guard which signals every process got
//	└ guard     starts the command, and ends it when the deadline comes
//	  └ command
//
// Each has a process group of its own, so a signal that kills or stops
// holdfast's group leaves the guard at work. The guard takes silence as loss:
// a closed pipe ends the command at once, and a deadline that was not moved
// ends it on time.
package job

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// GuardName is the guard's argv[0]. A program that calls [Prepare] must call
// [Guard] when it is started under this name. It leaves out "holdfast" so that
// killing holdfast by name spares the guard.
const GuardName = "lease-guard"

// ErrGuardDied is the error of a [Job.Run] whose guard was killed.
var ErrGuardDied = errors.New("the guard process died, so the command was killed")

// Spec describes a command and the lease that it runs under.
type Spec struct {
	Path string
	Args []string // with argv[0]
	Env  []string

	Deadline func() time.Time // when the command gets KILL
	Grace    time.Duration    // how long before KILL it gets TERM
	Renewed  <-chan struct{}  // Deadline has moved
	Stop     <-chan struct{}  // closed to end the command early

	Signals <-chan os.Signal // passed on to the command
	// Suspending is called before Ctrl-Z stops this process, with the time
	// left until the command gets TERM.
	Suspending func(left time.Duration)
	// Lingering is called once, if processes have outlived the command for a
	// while. It gets those that this system can list.
	Lingering func([]Process)
}

// Result says how a command ended.
type Result struct {
	StartErr syscall.Errno  // why it could not be executed, or 0
	Code     int            // its exit code, unless Signal is set
	Signal   syscall.Signal // the signal that ended it or the work that it left running, or 0
	Cut      bool           // the guard ended it, or found it too late to start
	// Interrupted is set if one of Spec.Signals was passed on to it.
	Interrupted bool
	// Keyboard is set if the command had the terminal and died of a Ctrl-C
	// that reached nobody else.
	Keyboard bool
}

// Process is one that the command has left running.
type Process struct {
	PID  int
	Name string
}
