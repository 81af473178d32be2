//go:build unix

package main

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestUnguardedStepsAddUp(t *testing.T) {
	slow(t)
	// Not parallel: it keeps the processors busy, and other tests watch clocks.
	h := newHost(t, redistest.Start(t).URL())
	h.write("count", "0\n")
	const worker = `for step in 1 2 3 4 5 6 7 8 9 10; do
		holdfast run count -c 'read n <count; sleep 0.01; echo $((n + 1)) >count' || exit
	done`
	var workers []*process
	for range 8 {
		workers = append(workers, h.spawn(h.command("/bin/sh", "-c", worker)))
	}
	for _, w := range workers {
		w.wait().want(0, "")
	}
	h.wantFile("count", "80\n")
}

func TestCommandOutlivesItsLease(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	p := h.start("run", "--lease", "900ms", "job", "-c", "echo held; sleep 3; echo done >end")
	p.await("held")
	next := harness.Wait(t.Context(), harness.Dial(t, redis.URL()).Mutex("job"))
	harness.WantWithin(t, "the lease", redis.TTL(t, "job"), 1, 900*time.Millisecond)
	next.Held(t)
	h.wantFile("end", "done\n")
	p.wait().want(0, "held\n")
}

func TestRunOnMiniredis(t *testing.T) {
	t.Parallel()
	h := newHost(t, redistest.StartMini(t).URL())
	h.run("run", "job", "--", "holdfast", "status", "job").says(0, "State: held")
	h.run("status", "job").says(0, "State: free")
}

func TestExitCodes(t *testing.T) {
	h, redis := setUp(t)
	h.write("plain", "echo never\n")
	h.shell(`printf 'echo no shebang $1\n' >bare; printf '#!/bin/sh\r\n' >crlf; chmod +x bare crlf`).want(0, "")

	h.run("run", "job", "--", "true").want(0, "")
	h.run("run", "job", "-c", "exit 42").want(42, "")
	h.run("run", "job", "-c", "kill -KILL $$").want(128+9, "")
	h.run("run", "job", "-c", "kill -INT $$").want(128+2, "")
	h.run("run", "job", "./bare", "needed").want(0, "no shebang needed\n")
	h.run("run", "job", "--", "no-such-command").says(127, "no-such-command", "not found")
	h.run("run", "job", "--", "./missing").says(127, "no such file")
	h.run("run", "job", "--", "./crlf").says(127, "CR LF")
	h.run("run", "job", "--", "./plain").says(126, "permission denied")
	h.run("run", "job", "--", h.dir).says(126, "is a directory")
	if redis.Exists(t, "job") {
		t.Error("the lock was left behind")
	}

	redis.Must(t, "SET", "data", "precious")
	h.run("run", "data", "--", "echo", "ran").omits("ran").says(125, "data")
	redis.Kill()
	h.run("run", "-n", "job", "--", "echo", "ran").omits("ran").says(125, "refused")
}

func TestCommandGetsInputArgumentsAndFiles(t *testing.T) {
	h, _ := setUp(t)
	h.shell(`echo piped | holdfast run job cat`).want(0, "piped\n")
	h.run("run", "job", "printf", "[%s]", "-n", "--", "a b", "", "$HOME", "\xff").want(0, "[-n][--][a b][][$HOME][\xff]")
	h.shell(`holdfast run job -c 'echo three >&3; echo four >&4' 3>&1 4>&1`).want(0, "three\nfour\n")
	h.with("SHELL=echo").run("run", "job", "-c", "text").want(0, "-c text\n")
	h.run("run", "--", "-odd; name", "--", "printenv", "HOLDFAST_NAME").want(0, "-odd; name\n")
}

func TestFence(t *testing.T) {
	h, _ := setUp(t)
	h = h.with("HOLDFAST_NAME=stale", "HOLDFAST_TOKEN=1")
	h.run("run", "job", "-c", `echo $HOLDFAST_NAME ${HOLDFAST_TOKEN-none}`).want(0, "job none\n")
	last := int64(1)
	for _, kind := range []string{"--fence", "--fair", "-x", "-s", "--permits=2"} {
		out := h.run("run", "--fence", kind, "job", "printenv", "HOLDFAST_TOKEN")
		token, err := strconv.ParseInt(strings.TrimSpace(out.stdout), 10, 64)
		if err != nil || token <= last {
			t.Fatalf("%s: got token %q after %d; stderr %q", kind, out.stdout, last, out.stderr)
		}
		last = token
	}
}

func TestBusyLock(t *testing.T) {
	h, redis := setUp(t)
	holder := h.hold("job")
	h.run("run", "-n", "job", "echo", "ran").want(1, "")
	h.run("run", "-nE75", "job", "echo", "ran").want(75, "")
	h.run("run", "-w", "0", "-E", "0", "job", "echo", "ran").want(0, "")
	start := time.Now()
	h.run("run", "-w", "0.4", "job", "echo", "ran").want(1, "")
	harness.WantWithin(t, "the wait", time.Since(start), 400*time.Millisecond, redistest.Patience)
	pid := "(pid " + strconv.Itoa(holder.pid()) + ")"
	h.run("run", "-nv", "job", "true").says(1, "busy", pid)

	harness.AwaitNoChannels(t, redis.Endpoint)
	silent := h.start("run", "job", "echo", "ran")
	harness.AwaitWaiter(t, redis.Endpoint, "job")
	verbose := h.start("run", "--verbose", "--wait=1m", "job", "true")
	verbose.await("waiting for job")
	holder.release().want(0, "held\n")
	silent.wait().want(0, "ran\n")
	verbose.wait().says(0, pid, "got job", "released job")
}

func TestKindsOfLock(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		held             []string
		admitted, barred []string
	}{
		{[]string{"-s", "--shared"}, []string{"-s"}, []string{"-x", "-n", "--fair", "--permits=2"}},
		{[]string{"--exclusive"}, nil, []string{"-s", "-x", "-n"}},
		{[]string{"-n"}, nil, []string{"-s", "-x", "--fair", "--permits=2"}},
		{[]string{"--permits=2"}, []string{"--permits=2"}, []string{"-n"}},
		{[]string{"--permits=2", "--permits=2"}, nil, []string{"--permits=2"}},
	} {
		t.Run(strings.Join(tc.held, ","), func(t *testing.T) {
			h, _ := setUp(t)
			for _, kind := range tc.held {
				h.hold(kind, "job")
			}
			for _, kind := range tc.admitted {
				h.run("run", "-n", kind, "job", "echo", "ran").want(0, "ran\n")
			}
			for _, kind := range tc.barred {
				h.run("run", "-n", kind, "job", "echo", "ran").want(1, "")
			}
		})
	}
}

func TestFairOrder(t *testing.T) {
	h, redis := setUp(t)
	holder := h.hold("--fair", "job")
	var waiters []*process
	for place := range int64(3) {
		waiters = append(waiters, h.start("run", "--fair", "job", "-c", "echo "+strconv.FormatInt(place, 10)+" >>order"))
		redistest.Eventually(t, "the waiter to queue", func() bool {
			return redis.Must(t, "LLEN", "redisson_lock_queue:{job}").Int > place
		})
	}
	h.run("status", "job").says(0, "PLACE WAITER 1 ", "/"+strconv.Itoa(waiters[2].pid())+"/")
	holder.release().want(0, "held\n")
	for _, w := range waiters {
		w.wait().want(0, "")
	}
	h.wantFile("order", "0\n1\n2\n")
}

func TestMinHold(t *testing.T) {
	h, redis := setUp(t)
	h.run("run", "-n", "--min-hold", "5m", "nightly", "./missing").says(127)
	h.run("run", "-n", "--min-hold", "5m", "nightly", "echo", "ran").want(0, "ran\n")
	h.run("run", "-n", "--min-hold", "5m", "nightly", "echo", "ran").want(1, "")
	harness.WantWithin(t, "the time left", redis.TTL(t, "nightly"), 4*time.Minute, 5*time.Minute)
}

func TestNestedRun(t *testing.T) {
	h, _ := setUp(t)
	for _, kind := range []string{"--lease=30", "-x", "--fair", "--permits=1"} {
		h.run("run", kind, "job", "holdfast", "run", kind, "job", "true").says(125, "would wait for itself")
	}
	for _, kind := range []string{"-s", "--permits=2"} {
		h.run("run", kind, "job", "holdfast", "run", kind, "job", "echo", "ran").want(0, "ran\n")
	}
	h.run("run", "-s", "job", "holdfast", "run", "-x", "job", "true").says(125, "would wait for itself")
	h.run("run", "a", "holdfast", "run", "b", "holdfast", "run", "a", "true").says(125, "would wait for itself")
	h.run("run", "a", "holdfast", "run", "b", "printenv", "HOLDFAST_NAME").want(0, "b\n")
	elsewhere := redistest.Start(t).URL()
	h.run("run", "a", "holdfast", "run", "--url", elsewhere, "a", "echo", "ran").want(0, "ran\n")
}

// The writer waits for the outer reader, which waits for the inner one.
func TestNestedReaderDoesNotWaitBehindAWriter(t *testing.T) {
	h, redis := setUp(t)
	outer := h.start("run", "-s", "job", "-c", "echo held; read _; holdfast run -s job true")
	outer.await("held")
	writer := h.start("run", "-x", "job", "true")
	redistest.Eventually(t, "the writer to wait", func() bool { return redis.Exists(t, "holdfast_rwlock_writer:{job}") })
	outer.release().says(125, "would wait for itself")
	writer.wait().want(0, "")
}

func TestCommandsCodeStandsIfReleaseFails(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	p := h.hold("--url", link.URL(), "job")
	link.Refuse()
	p.release().says(0, "the lock will be free within 30s")
}

func TestUsage(t *testing.T) {
	t.Parallel()
	h := newHost(t, redistest.StartMini(t).URL())
	h.run().says(125, "Usage:")
	h.run("--help").says(0, "Usage:", "Examples:")
	h.run("--version").says(0, "holdfast ", " go1.")
	h.run("help", "run").says(0, "--min-hold")
	h.run("run", "job").says(125, "-- COMMAND or -c STRING", "holdfast run --help")
	h.run("run", "--", "sleep", "1").says(125, "NAME is missing")
	h.run("run", "", "/bin/sh").says(125, "name")
	h.run("run", "job", "-c", "echo", "word").says(125, "one quoted STRING")
	h.run("run", "-s", "--fair", "job", "true").says(125, "only one of")
	h.run("run", "--lease", "3", "--grace", "2", "job", "true").says(125, "a third")
	h.run("run", "--lease", "1h", "--grace", "10m", "job", "true").says(125, "a third of the --quarantine")
	h.run("run", "--lease", "1h", "--grace", "10m", "--quarantine", "30m", "job", "true").want(0, "")
	h.run("run", "--lease", "1h", "--grace", "10m", "--quarantine", "off", "job", "true").want(0, "")
	h.run("run", "--quarantine", "0", "job", "true").says(125, "at least 100ms, or off")
	h.run("status").says(125, "NAME is missing")
	h.run("list", "a", "b").says(125, "only one PATTERN")
}

func TestManualHasEveryFlag(t *testing.T) {
	t.Parallel()
	h := newHost(t, redistest.StartMini(t).URL())
	manual, err := os.ReadFile("../../docs/command.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, subcommand := range []string{"run", "status", "list", "watch", "wait", "unlock", "doctor"} {
		help := h.run(subcommand, "--help")
		help.says(0, "Usage: holdfast "+subcommand, "--url", "Examples:")
		for word := range strings.FieldsSeq(help.stdout) {
			if strings.HasPrefix(word, "--") && !strings.Contains(string(manual), word) {
				t.Errorf("docs/command.md lacks %s %s", subcommand, word)
			}
		}
	}
}

func TestReaderWithALongLease(t *testing.T) {
	h, _ := setUp(t)
	h.run("run", "-s", "--lease", "1h", "job", "echo", "ran").want(0, "ran\n")
	h.run("run", "-s", "--lease", "90s", "--quarantine", "2m", "--grace", "30s", "job", "echo", "ran").want(0, "ran\n")
}

func TestWeight(t *testing.T) {
	h, _ := setUp(t)
	holder := h.hold("--permits=8", "--weight=5", "pool")
	h.run("run", "-n", "--permits=8", "--weight=4", "pool", "echo", "ran").want(1, "")
	h.run("run", "-n", "--permits=8", "--weight=3", "pool", "echo", "ran").want(0, "ran\n")
	h.run("status", "pool").says(0, "Permits: 5 of 8 taken", "(weight 5)")
	if got := decode[lockJSON](h.run("status", "--json", "pool")).Holders; len(got) != 1 || got[0].Weight != 5 {
		t.Errorf("got %+v, want one holder of weight 5", got)
	}
	h.run("unlock", "pool").says(0, "revoked")
	holder.wait().says(124)
	h.run("run", "-n", "--permits=8", "--weight=8", "pool", "echo", "ran").want(0, "ran\n")

	h.run("run", "--weight=2", "pool", "true").says(125, "--weight needs --permits")
	h.run("run", "--permits=8", "--weight=9", "pool", "true").says(125, "more than the 8")
	h.run("run", "--permits=8", "--weight=0", "pool", "true").says(125, "--weight takes a number from 1")
}
