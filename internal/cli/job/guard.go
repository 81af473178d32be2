//go:build unix

package job

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// clockCheck bounds a sleep, so that a jump of the wall clock is seen.
	clockCheck = 250 * time.Millisecond
	// leftoverCheck paces the search for processes that outlive the command.
	leftoverCheck = 25 * time.Millisecond
)

// Guard is the guard process's main function. Its arguments are the numbers of
// the two pipes and the witness's socket, which [Run] left open for it.
func Guard(args []string) error {
	if len(args) != 3 {
		return errors.New("the guard is started by holdfast run")
	}
	in, inErr := inheritedPipe(args[0])
	out, outErr := inheritedPipe(args[1])
	shell, shellErr := inheritedPipe(args[2])
	if err := errors.Join(inErr, outErr, shellErr); err != nil {
		return err
	}
	// A service manager signals every process of a service. These are caught,
	// not ignored, because the command would inherit being ignored.
	NotifyEnding(make(chan os.Signal, 1))

	orders, reports := gob.NewDecoder(in), gob.NewEncoder(out)
	var l launch
	if err := orders.Decode(&l); err != nil {
		return fmt.Errorf("reading the command: %w", err)
	}
	g := &guard{grace: l.Grace, reports: reports, termed: map[int]bool{}}
	g.report(report{Event: finished, Result: g.run(l, orders, shell)})
	return nil
}

func inheritedPipe(arg string) (*os.File, error) {
	fd, err := strconv.Atoi(arg)
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "pipe"), nil
}

type guard struct {
	grace   time.Duration
	reports *gob.Encoder
	witness *witness
	group   int         // the command's process id, and so its group's
	cut     atomic.Bool // the lease is over

	mu        sync.Mutex
	termed    map[int]bool // groups that were sent TERM
	termedAll bool         // TERM was broadcast
	signalled bool         // the command was asked to end, or died of a signal
	exited    bool
}

// report drops its error: the guard's work goes on when holdfast is gone.
func (g *guard) report(r report) { _ = g.reports.Encode(r) }

// run starts the command and returns when nothing of it is left.
func (g *guard) run(l launch, orders *gob.Decoder, witnessShell *os.File) Result {
	killAt := l.Deadline.local()
	if until(killAt) <= g.grace {
		return Result{Cut: true}
	}
	var result Result
	if g.group, result.StartErr = start(l); result.StartErr != 0 {
		return result
	}
	g.witness = newWitness(witnessShell)
	go g.enforce(killAt, receive[order](orders))
	g.report(report{Event: started, Group: g.group})

	status := g.awaitCommand()
	if status.Signaled() {
		result.Signal = status.Signal()
	} else {
		result.Code = status.ExitStatus()
	}
	g.update(func() { g.exited, g.signalled = true, g.signalled || status.Signaled() })
	g.report(report{Event: exited})

	for g.hasLeftovers() {
		time.Sleep(leftoverCheck)
	}
	result.Cut = g.cut.Load()
	return result
}

func start(l launch) (int, syscall.Errno) {
	attr := &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: l.Foreground},
	}
	adoptOrphans()
	dieWithParent(attr.Sys)
	pid, err := syscall.ForkExec(l.Path, l.Args, attr)
	if errors.Is(err, syscall.ENOEXEC) {
		// As in a shell, a script may leave out its #! line.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "--", l.Path}, l.Args[1:]...), attr)
	}
	var errno syscall.Errno
	if err != nil && !errors.As(err, &errno) {
		errno = syscall.EINVAL
	}
	return pid, errno
}

// awaitCommand reaps children, adopted ones too, until the command has ended.
func (g *guard) awaitCommand() syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		if pid, _ := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); pid != g.group {
			continue
		}
		if status.Exited() || status.Signaled() {
			return status
		}
		sig := syscall.SIGSTOP // which StopSignal does not report on macOS
		if status.Stopped() {
			sig = status.StopSignal()
		}
		if !g.cut.Load() {
			g.report(report{Event: stopped, Signal: sig})
		}
	}
}

// enforce obeys orders while the lease lasts, and then ends the command. It
// does no I/O, so nothing can hold it up, and lasts as long as the process.
func (g *guard) enforce(killAt time.Time, orders <-chan order) {
	for orders != nil && until(killAt) > g.grace {
		select {
		case o, ok := <-orders:
			switch {
			case !ok:
				orders = nil
			case o.Deadline != nil:
				killAt = o.Deadline.local()
			default:
				g.relay(o.Signal)
			}
		case <-time.After(min(until(killAt)-g.grace, clockCheck)):
		}
	}

	g.cut.Store(true)
	go g.terminate() // looking for strays takes time, and KILL cannot wait
	time.Sleep(min(until(killAt), g.grace))
	for {
		_ = syscall.Kill(-g.group, syscall.SIGKILL)
		for _, group := range strayGroups(g.group) {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		time.Sleep(leftoverCheck)
	}
}

// relay passes on a signal that holdfast got, unless the command got it too.
func (g *guard) relay(sig syscall.Signal) {
	if !slices.Contains(witnessed, sig) {
		_ = syscall.Kill(-g.group, sig)
		return
	}
	go func() {
		broadcast := g.witness.take(sig)
		g.update(func() {
			if !broadcast {
				_ = syscall.Kill(-g.group, sig)
			}
			if slices.Contains(ending, sig) {
				_ = syscall.Kill(-g.group, syscall.SIGCONT)
				g.signalled = true
			}
			if sig == syscall.SIGTERM {
				g.termed[g.group], g.termedAll = true, g.termedAll || broadcast
			}
		})
	}()
}

// update changes the state, and ends what an interrupted command has left
// behind: a shell's background jobs ignore INT.
func (g *guard) update(change func()) {
	g.mu.Lock()
	change()
	abandoned := g.exited && g.signalled
	g.mu.Unlock()
	if abandoned {
		go func() {
			if g.witness.count(syscall.SIGTERM) == 0 {
				g.terminate()
			}
		}()
	}
}

// terminate sends TERM to all of the command's groups, but only once to each:
// many programs take a second one as an order to skip their clean-up.
func (g *guard) terminate() {
	term := func(group int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !g.termed[group] && !g.termedAll {
			g.termed[group] = true
			_ = syscall.Kill(-group, syscall.SIGTERM)
			_ = syscall.Kill(-group, syscall.SIGCONT)
		}
	}
	term(g.group)
	for _, group := range strayGroups(g.group) {
		term(group)
	}
}

// hasLeftovers reports whether any process of the command remains.
func (g *guard) hasLeftovers() bool {
	for {
		// A child that has ended keeps its group alive until it is reaped.
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			childless := errors.Is(err, syscall.ECHILD)
			return lives(g.group) || !childless && len(strayGroups(g.group)) > 0
		}
	}
}

func lives(group int) bool {
	return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
}
