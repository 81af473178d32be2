//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// terminal is the controlling terminal, if there is one. Only its foreground
// process group may read it, and only that group gets Ctrl-C and Ctrl-Z.
type terminal struct{ file *os.File }

func openTerminal() terminal {
	file, _ := os.Open("/dev/tty") // fails when there is none
	return terminal{file}
}

func (t terminal) exists() bool { return t.file != nil }

func (t terminal) close() {
	if t.exists() {
		_ = t.file.Close()
	}
}

// interactive reports whether the command gets the terminal from the start.
// In a pipeline it gets it only when it asks, since a pager may need it.
func interactive() bool { return IsTerminal(os.Stdin) && IsTerminal(os.Stdout) }

// foreground returns the group that has the terminal, or 0 if none is known.
func (t terminal) foreground() int {
	if !t.exists() {
		return 0
	}
	return max(foregroundGroup(), 0)
}

func (t terminal) isOurs() bool { return t.foreground() == syscall.Getpgrp() }

// lend gives the terminal to group, if it is this process's to give.
func (t terminal) lend(group int) bool {
	return t.isOurs() && t.give(group)
}

// reclaim takes the terminal back from the command, whose group may be gone,
// and reports whether it did. A calling script would not do so itself.
func (t terminal) reclaim(group int) bool {
	holder := t.foreground()
	return holder != 0 && (holder == group || !lives(holder)) && t.give(syscall.Getpgrp())
}

// give is tcsetpgrp. Without package unsafe, Go makes that call only in a new
// child, between fork and exec; the exec that follows here is meant to fail.
func (t terminal) give(group int) bool {
	_, _ = syscall.ForkExec("", nil, &syscall.ProcAttr{
		Sys: &syscall.SysProcAttr{Foreground: true, Pgid: group, Ctty: int(t.file.Fd())},
	})
	return t.foreground() == group
}

// Interrupt ends this process by INT if it is in a terminal's foreground, since
// a shell leaves a loop or script on Ctrl-C only when its child died that way.
// With group set, the calling script gets the INT that it missed.
func Interrupt(group bool) {
	t := openTerminal()
	defer t.close()
	if !t.isOurs() {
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
