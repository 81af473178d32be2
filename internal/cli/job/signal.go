//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// ending are the signals that ask a process to end.
var ending = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// NotifyEnding relays the signals that ask a process to end. HUP or INT that
// was ignored from the start, as under nohup, stays so, for the command too.
// Go's runtime replaces the caller's choice for the others before main runs.
func NotifyEnding(c chan<- os.Signal) {
	for _, sig := range ending {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// isInit reports whether this is a container's first process, which the kernel
// does not let die of a signal. Go then exits with 2.
func isInit() bool { return os.Getpid() == 1 }

// DieOfSignals is for a process with nothing to clean up. It gives a
// container's first process the exit code that any other would get.
func DieOfSignals() {
	if !isInit() {
		return
	}
	signals := make(chan os.Signal, 1)
	NotifyEnding(signals)
	go func() {
		sig, _ := (<-signals).(syscall.Signal)
		os.Exit(128 + int(sig))
	}()
}

// Interrupt ends this process by INT if it is in a terminal's foreground, since
// a shell leaves a loop or script on Ctrl-C only when its child died that way.
// With group set, the calling script gets the INT that it missed.
func Interrupt(group bool) {
	t := openTerminal()
	defer t.close()
	if isInit() || !t.isOurs() {
		return
	}
	target := os.Getpid()
	if group {
		target = 0
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(time.Second) // another thread takes the signal
}
