//go:build unix

package main

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// slowToStop is a job that takes a second to stop, and then until its input ends.
const slowToStop = `trap 'echo stopping; sleep 1; read _; echo ended >>log; exit 0' TERM; echo ready; sleep 60 & wait`

func TestNextJobStartsOnlyWhenTheRevokedOneHasEnded(t *testing.T) {
	t.Parallel()
	// The first flag is the holder's kind, and the second the next job's.
	for _, kinds := range [][2]string{
		{"--fence", "--fence"}, {"--fair", "--fair"}, {"-s", "-x"}, {"-x", "-s"}, {"--permits=1", "--permits=1"}, {"--min-hold=1h", "--fence"},
	} {
		t.Run(kinds[0], func(t *testing.T) {
			h, _ := setUp(t)
			// The lease outlasts the test, so only the job's own unlock lets the next in.
			first := h.trace(slowToStop, kinds[0], "--lease=5m", "--grace=10s")
			next := h.start("run", "-v", kinds[1], "job", "-c", "echo started >>log")
			next.await("waiting for job")

			unlock := h.start("unlock", "job")
			first.await("stopping")
			unlock.await(fmt.Sprintf("(pid %d) to stop; its lease ends within ", first.pid()))
			h.run("status", "job").says(0, "State: revoked", "(revoked)")
			h.run("list").says(0, " revoked ")
			select {
			case <-unlock.exited:
				t.Errorf("unlock returned while the job ran: %s", unlock.printed())
			default:
			}

			_ = first.stdin.Close()
			unlock.wait().says(0, "revoked the ")
			if first.alive() {
				t.Error("unlock returned while the job ran")
			}
			first.wait().says(124, "revoked", "the command was ended")
			next.wait().says(0)
			h.wantFile("log", "ended\nstarted\n")
		})
	}
}

func TestNextJobWaitsForTheLeaseOfAHostThatIsCutOff(t *testing.T) {
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	first := h.trace(stubborn, "--url", link.URL(), "--lease", "4s")
	next := harness.Wait(t.Context(), harness.Dial(t, redis.URL()).Mutex("job"))
	link.Blackhole()
	earliest := time.Now().Add(redis.TTL(t, "job") - time.Millisecond)

	h.run("unlock", "job").says(0, "waiting for", "revoked the mutex lock job")
	if returned := time.Now(); returned.Before(earliest) || next.GrantedAt(t).Before(earliest) || first.alive() {
		t.Errorf("the lease ended at %v; unlock returned at %v, and the next job started at %v; the first is alive: %t",
			earliest, returned, next.GrantedAt(t), first.alive())
	}
	first.wait().says(124)
}

func TestInterruptedUnlockStillRevokes(t *testing.T) {
	h, _ := setUp(t)
	first := h.trace(slowToStop, "--lease=5m")
	unlock := h.start("unlock", "job")
	first.await("stopping")
	unlock.signal(os.Interrupt)
	unlock.wait()

	again := h.start("unlock", "--json", "job")
	again.await("waiting for")
	first.release().says(124)
	if was := decode[lockJSON](again.wait()); was.State != "revoked" || was.Holders[0].PID != first.pid() {
		t.Errorf("got %+v, want the revoked holder", was)
	}
	h.run("unlock", "job").want(0, "job was not locked\n")
}

func TestLateOperatorCannotHitTheNextJob(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"--timeout=3s", "--force"} {
		t.Run(how, func(t *testing.T) {
			h, _ := setUp(t)
			holderID := func() string { return decode[lockJSON](h.run("status", "--json", "job")).Holders[0].ID }
			first := h.hold("job")
			stale := holderID()
			first.release().want(0, "held\n")
			h.run("unlock", how, "--holder", stale, "job").want(0, "job was not locked\n")

			second := h.hold("job")
			h.run("unlock", how, "--holder", stale, "job").says(1, "left alone", fmt.Sprintf("(pid %d)", second.pid()))
			h.run("unlock", how, "--holder", "", "job").says(125, "--holder is empty")
			h.run("status", "job").says(0, "State: held")
			h.run("unlock", how, "--holder", holderID(), "job").says(0, fmt.Sprintf("(pid %d)", second.pid()))
			second.wait().says(124)
		})
	}
}

func TestUnlockOfOneAmongManyHolders(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"--timeout=3s", "--force"} {
		for _, kind := range []string{"-s", "--permits=2"} {
			t.Run(how+kind, func(t *testing.T) {
				h, _ := setUp(t)
				target := h.hold(kind, "job")
				id := decode[lockJSON](h.run("status", "--json", "job")).Holders[0].ID
				other := h.hold(kind, "job")
				h.run("unlock", how, "--holder", id, "job").omits(fmt.Sprintf("(pid %d)", other.pid())).says(0)
				target.wait().says(124)
				other.release().want(0, "held\n")
			})
		}
	}
}

func TestUnlockOutlastsAnOutage(t *testing.T) {
	h, redis := setUp(t)
	first := h.trace(slowToStop, "--lease=5m")
	link := proxy.Start(t, redis.Addr)
	unlock := h.start("unlock", "--url", link.URL(), "job")
	unlock.await("waiting for")
	link.Refuse()
	first.release().says(124)
	if err := link.Heal(); err != nil {
		t.Fatal(err)
	}
	unlock.wait().says(0, "revoked the mutex lock job")
	redistest.Eventually(t, "the name to be free", func() bool { return !redis.Exists(t, "job") })
}
