//go:build unix

package redistest

import (
	"os"
	"syscall"
)

// Pause freezes a process.
func Pause(p *os.Process) error { return p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func Resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
