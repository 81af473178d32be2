//go:build unix

package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	// quietLinger is how long they may keep the lock before the user is told.
	quietLinger = time.Second
)

// Guard is the guard process's main function. Its arguments are the numbers of
// the two pipes and the witness's socket, which [Prepare] left open for it.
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

	orders, reports := json.NewDecoder(in), json.NewEncoder(out)
	w := newWitness(shell)
	var l launch
	if err := orders.Decode(&l); errors.Is(err, io.EOF) {
		return nil // holdfast ended without the lock
	} else if err != nil {
		return fmt.Errorf("reading the command: %w", err)
	}
	g := &guard{grace: l.Grace, reports: reports, witness: w, termed: map[int]bool{}}
	g.report(report{Event: finished, Result: g.run(l, orders)})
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
	reports *json.Encoder
	witness *witness
	group   int         // the command's process id, and so its group's
	cut     atomic.Bool // the lease is over

	mu        sync.Mutex
	termed    map[int]bool // groups that were sent TERM
	termedAll bool         // TERM was broadcast
	signalled bool         // the command was asked to end, or died of a signal
	exited    bool
	outlived  bool // the command has ended, and other processes of it have not
	// lateSignal asked those processes to end. The command never got it, so its
	// exit code does not tell that the work was cut short.
	lateSignal syscall.Signal
}

// report drops its error: the guard's work goes on when holdfast is gone.
func (g *guard) report(r report) { _ = g.reports.Encode(r) }

// run starts the command and returns when nothing of it is left.
func (g *guard) run(l launch, orders *json.Decoder) Result {
	killAt := l.Deadline.local()
	if until(killAt) <= g.grace {
		return Result{Cut: true}
	}
	var result Result
	if g.group, result.StartErr = start(l); result.StartErr != 0 {
		return result
	}
	g.witness.begin()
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

	if late := g.awaitLeftovers(); late != 0 && result.Code == 0 && result.Signal == 0 {
		result.Signal = late
	}
	result.Cut = g.cut.Load()
	return result
}

// awaitLeftovers returns when no process of the command is left. Its result is the
// signal that asked them to end after the command had, or 0.
func (g *guard) awaitLeftovers() syscall.Signal {
	for waited := time.Duration(0); g.hasLeftovers(waited%quietLinger == 0); waited += leftoverCheck {
		g.mu.Lock()
		g.outlived = true
		ending := g.signalled || g.cut.Load()
		g.mu.Unlock()
		if waited == quietLinger && !ending {
			g.report(report{Event: lingering, Processes: descendants()})
		}
		time.Sleep(leftoverCheck)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lateSignal
}

func start(l launch) (int, syscall.Errno) {
	path, args := string(l.Path), convert[string](l.Args)
	attr := &syscall.ProcAttr{Env: convert[string](l.Env), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true}}
	if l.Foreground {
		// Standard input may be another terminal than the controlling one.
		tty := openTerminal()
		defer tty.close()
		attr.Sys.Foreground, attr.Sys.Ctty = tty.exists(), int(tty.file.Fd())
	}
	adoptOrphans()
	dieWithParent(attr.Sys)
	pid, err := syscall.ForkExec(path, args, attr)
	if errors.Is(err, syscall.ENOEXEC) {
		// As in a shell, a script may leave out its #! line.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, args[1:]...), attr)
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
	// A broadcast can end the leftovers before the witness has answered.
	g.update(func() { g.noteIfLate(sig) })
	go func() {
		broadcast := g.witness.take(sig)
		g.update(func() {
			if !broadcast {
				g.noteIfLate(sig)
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

// noteIfLate records a signal that only the command's leftovers get. The caller
// holds mu.
func (g *guard) noteIfLate(sig syscall.Signal) {
	if g.outlived && !g.signalled && slices.Contains(ending, sig) {
		g.lateSignal = sig
	}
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

// hasLeftovers reports whether any process of the command remains. Only a thorough
// look, which reads all of /proc, leaves out the zombies of a daemon.
func (g *guard) hasLeftovers(thorough bool) bool {
	for {
		// A child that has ended keeps its group alive until it is reaped.
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			childless := errors.Is(err, syscall.ECHILD)
			isOver := !lives(g.group) || thorough && onlyZombies(g.group)
			return !isOver || !childless && len(strayGroups(g.group)) > 0
		}
	}
}

func lives(group int) bool {
	return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
}
