//go:build unix

package job

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// broadcastWindow is how long a sender may take to get from one process of
	// a service to the next.
	broadcastWindow = 100 * time.Millisecond
	// witnessTimeout bounds the wait for a witness that someone has stopped.
	witnessTimeout = 2 * time.Second
)

// witnessed are the signals that must not reach the command twice.
var witnessed = slices.Concat(ending, []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2})

// A witness tells a signal to holdfast alone, which must be passed on, from one
// to every process of a service, as systemd sends, which the command has too.
// It is an idle shell that counts the signals it gets. The guard cannot do that
// itself: pidof and killall would signal it as the same program as holdfast.
//
// A witness that is missing or dead has seen nothing, so every doubt ends with
// the signal passed on.
type witness struct {
	mu    sync.Mutex
	shell *os.File // its standard input and output
	taken map[syscall.Signal]int
}

// witnessSockets returns the two ends of a connection. The next process to start
// inherits the guard's.
func witnessSockets() (guardEnd, shellEnd int, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, 0, os.NewSyscallError("socketpair", err)
	}
	_ = syscall.SetNonblock(fds[0], true) // which gives it deadlines
	syscall.CloseOnExec(fds[1])
	return fds[0], fds[1], nil
}

// startWitness starts the shell, if there is one. It exits when the other end of
// its socket is closed.
func startWitness(socket int) child {
	const closed = ^uintptr(0)
	shell, _ := startChild("/bin/sh", []string{"sh", "-s", "signal-witness"}, nil, uintptr(socket), uintptr(socket), closed)
	return shell
}

// newWitness has the shell ignore signals until [witness.begin].
func newWitness(shell *os.File) *witness {
	w := &witness{shell: shell, taken: map[syscall.Signal]int{}}
	w.trap("trap '' %d\n")
	return w
}

// begin starts the count. The command must be running by now: a signal that came
// earlier has missed it.
func (w *witness) begin() { w.trap("trap 'seen%d=$((seen%[1]d + 1))' %[1]d\n") }

func (w *witness) trap(format string) {
	var lines []byte
	for _, sig := range witnessed {
		lines = fmt.Appendf(lines, format, int(sig))
	}
	_, _ = w.shell.Write(lines) // a dead witness has seen nothing
}

// count returns how often sig has been broadcast, a broadcast under way included.
func (w *witness) count(sig syscall.Signal) (n int) {
	time.Sleep(broadcastWindow)
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.shell.SetDeadline(time.Now().Add(witnessTimeout))
	// A shell runs its traps between two commands.
	fmt.Fprintf(w.shell, ":\necho $((seen%d))\n", int(sig))
	if _, err := fmt.Fscanln(w.shell, &n); err != nil {
		_ = w.shell.Close() // a late answer would be taken for the next
	}
	return n
}

// take reports whether sig has been broadcast since the last call.
func (w *witness) take(sig syscall.Signal) bool {
	n := w.count(sig)
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.taken[sig]
	w.taken[sig] = max(n, before)
	return n > before
}
