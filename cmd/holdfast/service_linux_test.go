package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// These tests run holdfast as service managers and containers do.

// family returns pid and its descendants, each after its own children.
func family(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			n, _ := strconv.Atoi(child)
			pids = append(pids, family(n)...)
		}
	}
	return append(pids, pid)
}

// counter notes each signal in the file "got", until it gets USR2.
const counter = `for sig in HUP INT QUIT TERM USR1; do trap "echo $sig >>got" $sig; done
	trap 'exit 0' USR2; echo $$ >counter; echo ready; while :; do read _ <&9; done`

// startCounter runs script, which runs the file "counter.sh", and returns the
// run's processes.
func (h host) startCounter(script string) (*process, []int) {
	h.t.Helper()
	h.write("counter.sh", counter)
	p := h.start("run", "job", "-c", "exec 9<&0; "+script)
	p.await("ready")
	pids := family(p.pid())
	awaitWitness(h.t, pids, "SigCgt")
	return p, pids
}

// awaitWitness waits until the witness has USR2, which it deals with last, in the
// given set of signals.
func awaitWitness(t *testing.T, pids []int, set string) {
	t.Helper()
	if len(pids) == 1 {
		t.Skip("this kernel does not list a process's children")
	}
	redistest.Eventually(t, "the witness to be ready", func() bool {
		return slices.ContainsFunc(pids, func(pid int) bool {
			args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return strings.Contains(string(args), "signal-witness") && signalSet(pid, set)&bit(syscall.SIGUSR2) != 0
		})
	})
}

func signalSet(pid int, name string) (set uint64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), name+":")
	_, _ = fmt.Sscanf(line, "%x", &set)
	return set
}

func bit(sig syscall.Signal) uint64 { return 1 << (sig - 1) }

func signalAll(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // some end of it, and take others with them
	}
}

// awaitSignals waits until the counter has noted exactly these.
func (h host) awaitSignals(want string) {
	h.t.Helper()
	if !redistest.Poll(redistest.Patience, func() bool { return h.read("got") == want }) {
		h.t.Fatalf("the command got %q, want %q", h.read("got"), want)
	}
}

func TestSignalToEveryProcessArrivesOnce(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1,
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := setUp(t)
			p, pids := h.startCounter("exec sh counter.sh")
			// The command has handled its own copy before holdfast gets one, so
			// that a second could not merge with it.
			signalAll(pids[:len(pids)-1], sig)
			h.awaitSignals(name + "\n")
			p.signal(sig)
			h.run("run", "-w", "0.3", "job", "true").want(1, "")
			h.wantFile("got", name+"\n")

			p.signal(sig) // to holdfast alone
			h.awaitSignals(name + "\n" + name + "\n")
			p.signal(syscall.SIGUSR2)
			p.wait().want(0, "ready\n")
			h.wantFile("got", name+"\n"+name+"\n")
		})
	}
}

func TestTermToEveryProcessReachesLeftoversOnce(t *testing.T) {
	h, _ := setUp(t)
	p, pids := h.startCounter("sh counter.sh; echo not reached")
	leftover, _ := strconv.Atoi(strings.TrimSpace(h.read("counter")))
	signalAll([]int{leftover}, syscall.SIGTERM)
	h.awaitSignals("TERM\n")
	signalAll(slices.DeleteFunc(pids, func(pid int) bool { return pid == leftover }), syscall.SIGTERM)
	h.run("run", "-w", "0.3", "job", "true").want(1, "")
	p.signal(syscall.SIGUSR2)
	p.wait().want(128+15, "ready\n")
	h.wantFile("got", "TERM\n")
}

func TestSignalToEveryCopyOfTheProgramIsPassedOn(t *testing.T) {
	h, _ := setUp(t)
	p, pids := h.startCounter("exec sh counter.sh")
	for _, pid := range pids { // as pidof picks them
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); program == binary {
			signalAll([]int{pid}, syscall.SIGTERM)
		}
	}
	h.awaitSignals("TERM\n")
	p.signal(syscall.SIGUSR2)
	p.wait().want(0, "ready\n")
}

// contained returns the start of a command line that runs a program as PID 1,
// with a /proc of its own.
func contained(t *testing.T) string {
	const unshare = "unshare --map-root-user --pid --mount-proc --kill-child "
	if out, err := exec.Command("sh", "-c", unshare+"true").CombinedOutput(); err != nil {
		t.Skipf("no namespaces here: %v: %s", err, out)
	}
	return unshare
}

// withoutProc is the start of a command line that hides /proc from a program.
func withoutProc(t *testing.T) string {
	contained(t)
	return `unshare --map-root-user --mount sh -c 'mount -t tmpfs none /proc && exec "$@"' sh `
}

func TestWithoutProc(t *testing.T) {
	h, redis := setUp(t)
	hidden := withoutProc(t)
	// The race detector complains on standard error.
	h.shell(hidden+`holdfast run job -c 'ls /proc; echo ran; exit 3'`).omits("cpuinfo").says(3, "ran")
	h.shell(hidden+`env -u PATH `+binary+` run job echo ran`).says(0, "ran")
	h.shell(hidden+`bash -c 'exec -a renamed holdfast run job echo ran'`).omits("ran").says(125, "without /proc")
	if redis.Exists(t, "job") {
		t.Error("the lock was left behind")
	}

	h.write("script", hidden+"holdfast run job -c "+asker+"\nread next; echo \"then $next\"\n")
	term := h.terminal()
	term.send("sh script\none\ntwo\n")
	term.await("got one")
	term.await("then two")
}

// The guard has started by then, so an upgrade cannot take its program away.
func TestProgramIsRemovedDuringTheWait(t *testing.T) {
	h, redis := setUp(t)
	holder := h.hold("job")
	h.shell("cp "+binary+" copy").want(0, "")
	p := h.spawn(h.command("/bin/sh", "-c", withoutProc(t)+"./copy run job echo ran"))
	harness.AwaitWaiter(t, redis.Endpoint, "job")
	h.shell("rm copy").want(0, "")
	holder.release()
	p.wait().says(0, "ran")
}

func TestWaiterLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			h, redis := setUp(t)
			h.hold("job")
			p := h.start("run", "job", "echo", "ran")
			harness.AwaitWaiter(t, redis.Endpoint, "job")
			pids := family(p.pid())
			p.signal(sig)
			for _, pid := range pids {
				redistest.Eventually(t, "each process to end", func() bool {
					args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
					return len(args) == 0
				})
			}
			harness.Equal(t, "the output", "", p.printed())
		})
	}
}

// A signal to a standby must neither count as one that the command got, nor end
// the witness.
func TestSignalToEveryProcessOfAWaiter(t *testing.T) {
	h, redis := setUp(t)
	holder := h.hold("job")
	h.write("counter.sh", counter)
	p := h.start("run", "job", "-c", "exec 9<&0; exec sh counter.sh")
	harness.AwaitWaiter(t, redis.Endpoint, "job")
	pids := family(p.pid())
	awaitWitness(t, pids, "SigIgn")
	signalAll(pids[:len(pids)-1], syscall.SIGUSR1)
	holder.release()
	p.await("ready")
	awaitWitness(t, pids, "SigCgt")
	p.signal(syscall.SIGUSR1)
	h.awaitSignals("USR1\n")
	p.signal(syscall.SIGUSR2)
	p.wait().want(0, "ready\n")
}

func TestWithoutPath(t *testing.T) {
	h, _ := setUp(t)
	h.shell(`env -u PATH `+binary+` run job printenv HOLDFAST_NAME PATH`).want(1, "job\n")
	h.with("PATH=").run("run", "job", "echo", "ran").want(0, "ran\n")
	h.with("PATH=").run("run", "job", "no-such-command").says(127, "not found")
	h.with("PATH=/nowhere").run("run", "job", "echo").says(127, "not found")
}

func TestIgnoredSignalsAreInherited(t *testing.T) {
	h, _ := setUp(t)
	h.write("script", "trap '' HUP INT TSTP TTIN TTOU; holdfast run job grep SigIgn /proc/self/status\n")
	term := h.terminal()
	term.send("sh script\n")
	term.await(fmt.Sprintf("%08x\r\n", bit(syscall.SIGHUP)|bit(syscall.SIGINT)|bit(syscall.SIGTSTP)|bit(syscall.SIGTTIN)|bit(syscall.SIGTTOU)))
}

func TestSignalsAsPIDOne(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		for line, ready := range map[string]string{
			"run job -c 'echo ready; exec sleep 60'": "ready",
			"run -v taken true":                      "waiting for",
		} {
			t.Run(sig.String()+" "+line, func(t *testing.T) {
				h, redis := setUp(t)
				h.hold("taken")
				p := h.spawn(h.command("/bin/sh", "-c", "exec "+contained(t)+"holdfast "+line))
				p.await(ready)
				pids := family(p.pid())
				signalAll(pids[len(pids)-2:len(pids)-1], sig) // unshare's child
				p.wait().says(128 + int(sig))
				if redis.Exists(t, "job") {
					t.Error("the lock was left behind")
				}
			})
		}
	}
}

func TestCtrlCAsPIDOne(t *testing.T) {
	h, _ := setUp(t)
	needs(t, "script")
	// As under docker run -it, holdfast is in the foreground of a terminal.
	line := "exec " + contained(t) + `setsid --ctty holdfast run job -c 'echo "rea"dy; exec sleep 60'`
	if os.Getuid() != 0 {
		t.Skip("only root can hand a terminal to another session")
	}
	term := h.spawn(h.command("script", "-qfec", strings.Replace(line, "--map-root-user", "", 1), os.DevNull))
	term.await("ready")
	term.send(ctrlC)
	term.wait().says(130)
}
