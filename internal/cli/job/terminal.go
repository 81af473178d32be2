//go:build unix

package job

import (
	"os"
	"syscall"
)

// terminal is the controlling terminal, if there is one. Only its foreground
// process group may read it, and only that group gets Ctrl-C and Ctrl-Z.
type terminal struct {
	file  *os.File
	given int // the group that last got it from this process
}

func openTerminal() *terminal {
	file, _ := os.Open("/dev/tty") // fails when there is none
	return &terminal{file: file}
}

func (t *terminal) exists() bool { return t.file != nil }

func (t *terminal) close() {
	if t.exists() {
		_ = t.file.Close()
	}
}

// IsTerminal reports whether f is a terminal. It asks for the window's size, but
// gives no place for the answer, which would need package unsafe. Only a terminal
// gets as far as to find that out.
func IsTerminal(f *os.File) bool {
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, f.Fd(), syscall.TIOCGWINSZ, 0)
	return errno == syscall.EFAULT
}

// interactive reports whether the command gets the terminal from the start.
// In a pipeline it gets it only when it asks, since a pager may need it.
func interactive() bool { return IsTerminal(os.Stdin) && IsTerminal(os.Stdout) }

// foreground returns the group that has the terminal, or 0 if none is known.
func (t *terminal) foreground() int {
	if !t.exists() {
		return 0
	}
	if group := foregroundGroup(); group > 0 {
		return group
	}
	return t.given
}

// isOurs compares with 0 first, which is also this process's group if that is
// led from outside its container.
func (t *terminal) isOurs() bool {
	holder := t.foreground()
	return holder != 0 && holder == syscall.Getpgrp()
}

// lend gives the terminal to group, if it is this process's to give.
func (t *terminal) lend(group int) bool {
	return t.isOurs() && t.give(group)
}

// lendOnRequest is lend for a command that has tried to use the terminal. Where
// the system does not say who has it, the command is taken at its word.
func (t *terminal) lendOnRequest(group int) bool {
	return (t.isOurs() || foregroundGroup() <= 0) && t.give(group)
}

// reclaim takes the terminal back from the command, whose group may be gone,
// and reports whether it did. A calling script would not do so itself.
func (t *terminal) reclaim(group int) bool {
	holder := t.foreground()
	return holder != 0 && (holder == group || !lives(holder)) && t.give(syscall.Getpgrp())
}

// give is tcsetpgrp. Without package unsafe, Go makes that call only in a new
// child, between fork and exec; the exec that follows here is meant to fail.
func (t *terminal) give(group int) bool {
	_, _ = syscall.ForkExec("", nil, &syscall.ProcAttr{
		Sys: &syscall.SysProcAttr{Foreground: true, Pgid: group, Ctty: int(t.file.Fd())},
	})
	t.given = group
	return t.foreground() == group
}
