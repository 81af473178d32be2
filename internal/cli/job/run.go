//go:build unix

package job

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// Supported reports whether [Prepare] works on this system.
const Supported = true

// stopDelay is how long a stop signal that this process sends itself is given
// to take effect. The kernel drops it if no shell could resume the process.
const stopDelay = 100 * time.Millisecond

// A Job is a guard that waits for its command.
type Job struct {
	guard, witness  child
	orders, reports *os.File
	adopting        bool // the orphans of a guard that is killed come to this process
}

// Prepare starts the guard, which takes about as long as getting a free lock, and
// so is done meanwhile. self is the path of this program: see [Self]. The caller
// must call [Job.Close].
func Prepare(self string) (*Job, error) {
	// A guard's orphans could not be told from those of a shell that became this
	// process by exec.
	j := &Job{adopting: !hasChildren()}
	if j.adopting {
		adoptOrphans()
	}
	if err := j.start(self); err != nil {
		j.Close()
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	return j, nil
}

func (j *Job) start(self string) (err error) {
	guardEnd, shellEnd, err := witnessSockets()
	if err != nil {
		return err
	}
	defer syscall.Close(guardEnd)
	defer syscall.Close(shellEnd)
	var in, out int
	if j.orders, in, err = guardPipe(false); err != nil {
		return err
	}
	defer syscall.Close(in)
	if j.reports, out, err = guardPipe(true); err != nil {
		return err
	}
	defer syscall.Close(out)

	argv := []string{GuardName, strconv.Itoa(in), strconv.Itoa(out), strconv.Itoa(guardEnd)}
	if j.guard, err = startChild(self, argv, os.Environ(), 0, 1, 2); err != nil {
		return err
	}
	// The shell must not keep the guard's ends open, or nobody would see them close.
	for _, fd := range []int{in, out, guardEnd} {
		syscall.CloseOnExec(fd)
	}
	j.witness = startWitness(shellEnd)
	return nil
}

// Close ends the guard, which has no command or has made its last report, and the
// witness. It must not be called during Run.
func (j *Job) Close() {
	_ = j.orders.Close()
	_ = j.reports.Close()
	j.witness.end()
	j.guard.end()
}

// Run runs the command on this process's standard streams, and returns once it
// and the processes that it left behind have ended. Its only error is
// [ErrGuardDied]. Some may then still be dying, so the lock must be left to run
// out. Run may be called once.
func (j *Job) Run(spec Spec) (Result, error) {
	s := &supervisor{Spec: spec, guard: j.guard, pipe: j.orders, orders: json.NewEncoder(j.orders), tty: openTerminal()}
	defer s.tty.close()
	result, err := s.supervise(receive[report](json.NewDecoder(j.reports)))
	if err != nil {
		j.guard.end() // once it is reaped, its orphans are this process's
		killOrphans(s.group, j.adopting)
	}
	s.tty.reclaim(s.group)
	return result, err
}

// hasChildren reaps one child that has ended, if there is any.
func hasChildren() bool {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	return err == nil
}

// killOrphans kills what a dead guard has left. The command's group is 0 if the
// guard did not live to report it, and is then found as the others are.
func killOrphans(command int, adopted bool) {
	if command != 0 {
		_ = syscall.Kill(-command, syscall.SIGKILL)
	}
	// A group can start another before it is killed, so the search goes on until it
	// finds nothing new. Those that were killed stay listed, as nobody reaps them.
	killed := map[int]bool{}
	for before := -1; adopted && len(killed) > before; {
		before = len(killed)
		for _, group := range strayGroups(syscall.Getpgrp()) {
			_ = syscall.Kill(-group, syscall.SIGKILL)
			killed[group] = true
		}
	}
}

// guardPipe makes a pipe, of which this process reads or writes one end. The
// guard inherits the other under its present number: moving it to 3 or 4 would
// replace a file that the user opened for the command.
func guardPipe(read bool) (ours *os.File, theirs int, err error) {
	var fds [2]int
	if err := syscall.Pipe(fds[:]); err != nil {
		return nil, 0, os.NewSyscallError("pipe", err)
	}
	if !read {
		fds[0], fds[1] = fds[1], fds[0]
	}
	syscall.CloseOnExec(fds[0])
	return os.NewFile(uintptr(fds[0]), "pipe"), fds[1], nil
}

// supervisor is holdfast's side of a running job.
type supervisor struct {
	Spec
	guard  child
	pipe   *os.File
	orders *json.Encoder
	tty    *terminal
	group  int

	suspending bool             // a TSTP was passed on, and the command has yet to stop
	resume     <-chan time.Time // fires once this process runs again after a stop
}

func (s *supervisor) supervise(reports <-chan report) (Result, error) {
	others := make(chan os.Signal, 4)
	signal.Notify(others, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	if s.tty.exists() {
		signal.Notify(others, syscall.SIGTSTP)
	}
	defer signal.Stop(others)

	// A failed write means that the guard is gone, which reports will show.
	_ = s.orders.Encode(launch{
		Path: text(s.Path), Args: convert[text](s.Args), Env: convert[text](s.Env), Grace: s.Grace,
		Foreground: interactive() && s.tty.isOurs(),
		Deadline:   newDeadline(s.Deadline()),
	})
	var interrupted, hadTerminal bool
	for {
		select {
		case <-s.Renewed:
			d := newDeadline(s.Deadline())
			_ = s.orders.Encode(order{Deadline: &d})
		case <-s.Stop:
			s.Stop = nil
			_ = s.pipe.Close()
			s.guard.signal(syscall.SIGCONT) // in case someone stopped it
		case sig := <-s.Signals:
			interrupted = true
			s.signal(sig)
		case sig := <-others:
			s.suspending = s.suspending || sig == syscall.SIGTSTP
			s.signal(sig)
		case <-s.resume:
			if interactive() {
				s.tty.lend(s.group)
			}
			s.signal(syscall.SIGCONT)
		case r, ok := <-reports:
			switch {
			case !ok:
				return Result{}, ErrGuardDied
			case r.Event == started:
				s.group = r.Group
			case r.Event == stopped:
				s.stopped(r.Signal)
			case r.Event == exited:
				hadTerminal = s.tty.reclaim(s.group)
			case r.Event == lingering:
				go s.Lingering(r.Processes) // a full pipe must not hold up the next deadline
			case r.Event == finished:
				r.Result.Interrupted = interrupted
				r.Result.Keyboard = hadTerminal && !interrupted && r.Result.Signal == syscall.SIGINT
				return r.Result, nil
			}
		}
	}
}

// signal goes through the guard, which knows when the command has started.
func (s *supervisor) signal(sig os.Signal) {
	if sig, ok := sig.(syscall.Signal); ok {
		_ = s.orders.Encode(order{Signal: sig})
	}
}

// stopped does for the command's group what a shell does for a job, since the
// shell knows only this process's group.
func (s *supervisor) stopped(sig syscall.Signal) {
	wantsTerminal := !s.suspending && (sig == syscall.SIGTTIN || sig == syscall.SIGTTOU)
	switch {
	case !s.tty.exists():
		return
	case sig == syscall.SIGSTOP && !s.suspending && s.tty.foreground() != s.group:
		return // not from the keyboard: whoever stopped it will resume it
	case wantsTerminal && s.tty.lendOnRequest(s.group):
		s.signal(syscall.SIGCONT)
		return
	case !wantsTerminal:
		s.Suspending(until(s.Deadline()) - s.Grace)
	}
	s.suspending = false
	// TTIN stops a job as TSTP does, which Go cannot stop catching.
	_ = syscall.Kill(0, syscall.SIGTTIN)
	s.resume = time.After(stopDelay)
}
