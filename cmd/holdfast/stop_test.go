//go:build unix

package main

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// stubborn is a shell that notes TERM and carries on, with a child that ignores
// it. Left alone, it ends after a minute.
const stubborn = `trap '' TERM; sleep 60 & trap 'echo term >>terms' TERM; echo ready; wait; wait; wait`

var endingSignals = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// traced is a run whose processes all keep one FIFO open, which tells without
// delay whether any of them is alive.
type traced struct {
	*process
	fifo int
}

// trace runs script under the lock "job", and waits until it prints "ready".
func (h host) trace(script string, flags ...string) traced {
	h.t.Helper()
	if err := syscall.Mkfifo(h.path("alive"), 0o600); err != nil {
		h.t.Fatal(err)
	}
	fifo, err := syscall.Open(h.path("alive"), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = syscall.Close(fifo) })
	tr := traced{h.start(append([]string{"run", "job", "-c", "exec 3>alive; " + script}, flags...)...), fifo}
	tr.await("ready")
	if !tr.alive() {
		h.t.Fatal("the command is not running")
	}
	return tr
}

func (tr traced) alive() bool {
	_, err := syscall.Read(tr.fifo, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN)
}

// wantDeadBeforeNextHolder asks for the lock without a pause, so as to get it
// the moment that Redis lets it go.
func (tr traced) wantDeadBeforeNextHolder(redis *redistest.Server) {
	tr.t.Helper()
	next := harness.Dial(tr.t, redis.URL()).Mutex("job")
	redistest.Eventually(tr.t, "the next holder to enter", func() bool {
		_, err := next.TryLock(tr.t.Context())
		return err == nil
	})
	if tr.alive() {
		tr.t.Error("the command is still running under the next holder")
	}
}

func TestNetworkGoesDark(t *testing.T) {
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	tr := h.trace(stubborn, "--url", link.URL(), "--lease", "3s", "--grace", "500ms")
	link.Blackhole()
	tr.wantDeadBeforeNextHolder(redis)
	h.wantFile("terms", "term\n")
	tr.wait().says(124, "lost", "the command was ended")
}

func TestHoldfastIsKilled(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	tr := h.trace(stubborn, "--lease", "3s", "--grace", "500ms")
	if err := syscall.Kill(-tr.pid(), syscall.SIGKILL); err != nil { // its whole group, as a shell does
		t.Fatal(err)
	}
	tr.wantDeadBeforeNextHolder(redis)
	h.wantFile("terms", "term\n")
}

func TestHoldfastIsStopped(t *testing.T) {
	h, redis := setUp(t)
	tr := h.trace(stubborn, "--lease", "3s")
	tr.signal(syscall.SIGSTOP)
	tr.wantDeadBeforeNextHolder(redis)
	tr.signal(syscall.SIGCONT)
	tr.wait().says(124, "lost")
	if !redis.Exists(t, "job") {
		t.Error("the next holder's lock was released")
	}
}

func TestGuardIsKilled(t *testing.T) {
	t.Parallel()
	scripts := map[string]string{"the command's group": stubborn}
	if runtime.GOOS == "linux" {
		// holdfast is never told of this group. Nor is it of the command's own,
		// if the guard dies just as that starts.
		scripts["another group"] = `timeout 60 sh -c 'trap "" TERM; echo ready; sleep 60'; echo after`
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			h, _ := setUp(t)
			tr := h.trace("echo $PPID >guard; " + script)
			guard, err := strconv.Atoi(strings.TrimSpace(h.read("guard")))
			if err != nil {
				t.Fatal(err)
			}
			if err := syscall.Kill(guard, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			tr.wait().says(125, "guard")
			redistest.Eventually(t, "the command to die", func() bool { return !tr.alive() })
		})
	}
}

func TestKilledGuardSparesAnInheritedChild(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can trace descendants")
	}
	h, _ := setUp(t)
	h.shell(`mkfifo started go done
		( timeout 60 sh -c ': >started; : <go; echo spared >done' & : <started
		  exec holdfast run job -c 'kill -KILL $PPID; sleep 60' 2>&- )
		echo $?; timeout 20 sh -c ': >go; cat done'`).want(0, "125\nspared\n")
}

func TestLockIsBroken(t *testing.T) {
	h, _ := setUp(t)
	tr := h.trace(stubborn, "--grace", "500ms")
	h.run("unlock", "--force", "job").says(0, "broke")
	tr.wait().says(124, "lost", "deleted")
	h.wantFile("terms", "term\n")
	if tr.alive() {
		t.Error("the command outlived holdfast")
	}
}

func TestLossReachesOtherGroupsOfTheCommand(t *testing.T) {
	slow(t)
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can trace descendants")
	}
	h, redis := setUp(t)
	// timeout makes a process group of its own.
	tr := h.trace(`timeout 60 sh -c 'trap "" TERM; echo ready; sleep 60'; echo after`, "--lease", "3s")
	tr.signal(syscall.SIGKILL)
	tr.wantDeadBeforeNextHolder(redis)
}

func TestReleaseWaitsForTheGroup(t *testing.T) {
	h, redis := setUp(t)
	// The shell has gone by the time its child is ready.
	tr := h.trace(`exec 4<&0; (while kill -0 $$ 2>&-; do sleep 0.01; done; echo ready; read _ <&4) & exit 7`)
	h.run("run", "-w", "0.3", "job", "true").want(1, "")
	tr.release().says(7)
	if redis.Exists(t, "job") {
		t.Error("the lock was left behind")
	}
}

func TestSignalWhileWaiting(t *testing.T) {
	h, redis := setUp(t)
	h.hold("job")
	for _, sig := range endingSignals {
		harness.AwaitNoChannels(t, redis.Endpoint)
		p := h.start("run", "job", "echo", "ran")
		harness.AwaitWaiter(t, redis.Endpoint, "job")
		p.signal(sig)
		p.wait().want(128+int(sig), "")
	}
}

func TestSignalAtTheGrant(t *testing.T) {
	t.Parallel()
	for _, sig := range endingSignals {
		t.Run(sig.String(), func(t *testing.T) {
			h, redis := setUp(t)
			link := proxy.Start(t, redis.Addr)
			grant := link.Once(proxy.ReplyTo(proxy.Word("acquire")), proxy.Hold)
			p := h.start("run", "--url", link.URL(), "job", "sleep", "60")
			redistest.Eventually(t, "the grant", grant.Fired)
			p.signal(sig)
			grant.Remove()
			p.wait().want(128+int(sig), "")
			if redis.Exists(t, "job") {
				t.Error("the lock was left behind")
			}
		})
	}
}

func TestSignalWhileRunning(t *testing.T) {
	t.Parallel()
	for _, sig := range endingSignals {
		t.Run(sig.String(), func(t *testing.T) {
			h, redis := setUp(t)
			// The background job ignores INT and QUIT.
			tr := h.trace(`trap 'echo cleaning; read _; exit 9' HUP INT QUIT TERM; (echo ready; exec sleep 60) & wait`)
			tr.signal(sig)
			tr.await("cleaning")
			h.run("run", "-n", "job", "true").want(1, "")
			tr.release().says(9)
			if tr.alive() || redis.Exists(t, "job") {
				t.Errorf("left behind: processes %v, the lock %v", tr.alive(), redis.Exists(t, "job"))
			}
		})
	}
}

func TestSignalCutsTheReleaseShort(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	tr := h.trace("echo ready; exec sleep 60", "--url", link.URL(), "--timeout", "2s")
	link.Blackhole()
	tr.signal(syscall.SIGTERM)
	// The library's own message, with its cause, comes only after every retry.
	tr.wait().says(128+15, "release not confirmed; the lock will be free")
}

func TestOtherSignalsArePassedOn(t *testing.T) {
	h, _ := setUp(t)
	tr := h.trace(`echo ready; exec sleep 60`)
	tr.signal(syscall.SIGUSR1)
	tr.wait().want(128+int(syscall.SIGUSR1), "ready\n")
}

func TestNohupIsKept(t *testing.T) {
	h, _ := setUp(t)
	h.shell(`trap '' HUP; holdfast run job -c 'kill -HUP $$ $PPID; echo survived'`).want(0, "survived\n")
}

func TestMaxHold(t *testing.T) {
	h, redis := setUp(t)
	h.run("run", "--max-hold", "1m", "job", "-c", "exit 3").want(3, "")
	h.run("run", "--max-hold", "0.1", "--min-hold", "1m", "nightly", "sleep", "60").says(124, "--max-hold")
	h.run("run", "-n", "nightly", "true").want(1, "")

	tr := h.trace(stubborn, "--max-hold", "2s", "--lease", "1m", "--grace", "500ms")
	tr.wantDeadBeforeNextHolder(redis) // long before the lease could run out
	h.wantFile("terms", "term\n")
	tr.wait().omits("lost").says(124, "--max-hold ran out after 2s; the command was ended")
}

// The shell's own code says nothing of the work that it left running.
func TestSignalEndsWorkInTheBackground(t *testing.T) {
	t.Parallel()
	for _, sig := range endingSignals {
		t.Run(sig.String(), func(t *testing.T) {
			h, _ := setUp(t)
			tr := h.trace(`(while kill -0 $$ 2>&-; do sleep 0.01; done; echo ready; exec sleep 60) & echo started`)
			tr.signal(sig)
			tr.wait().says(128 + int(sig))
			if tr.alive() {
				t.Error("the work outlived holdfast")
			}
		})
	}
}

func TestRunSaysWhatKeepsTheLock(t *testing.T) {
	h, _ := setUp(t)
	p := h.start("run", "job", "-c", "exec 4<&0; nohup cat <&4 & echo $! >pid")
	p.await("job stays locked")
	if runtime.GOOS == "linux" {
		p.await("cat (pid " + strings.TrimSpace(h.read("pid")) + ")")
	}
	p.release().says(0, "setsid")
}

// After a restart, others wait no longer than the quarantine, whatever the lease.
func TestCommandEndsWithinTheQuarantine(t *testing.T) {
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	tr := h.trace(stubborn, "--url", link.URL(), "--lease", "1h", "--quarantine", "2s", "--grace", "500ms")
	h.run("run", "-w", "2.5", "job", "true").want(1, "")
	h.wantFile("terms", "")
	link.Blackhole()
	time.Sleep(2 * time.Second)
	if tr.alive() {
		t.Error("the command outlived the quarantine")
	}
	h.wantFile("terms", "term\n")
	tr.wait().says(124, "lost")
}
