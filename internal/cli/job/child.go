//go:build unix

package job

import (
	"errors"
	"syscall"
)

// A child is the ID of a process that this one has started and not yet reaped, so
// that it can name no other. It is 0 if there is none. An os.Process would cost
// each run one more fork, by which Go finds out what the kernel supports.
type child int

// startChild starts a program in a process group of its own.
func startChild(path string, argv, env []string, files ...uintptr) (child, error) {
	pid, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{Env: env, Files: files, Sys: &syscall.SysProcAttr{Setpgid: true}})
	return child(pid), err
}

func (c child) signal(sig syscall.Signal) {
	if c > 0 {
		_ = syscall.Kill(int(c), sig)
	}
}

// end kills and reaps the child.
func (c *child) end() {
	c.signal(syscall.SIGKILL)
	for *c > 0 {
		if _, err := syscall.Wait4(int(*c), nil, 0, nil); !errors.Is(err, syscall.EINTR) {
			*c = 0
		}
	}
}
