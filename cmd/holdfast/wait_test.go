//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestWait(t *testing.T) {
	h, redis := setUp(t)
	h.run("wait", "job").want(0, "")
	h.run("wait", "-w0", "job").want(0, "")

	holder := h.hold("job")
	h.run("wait", "-w0", "job").want(1, "")
	start := time.Now()
	h.run("wait", "-w", "0.3", "-E", "75", "job").want(75, "")
	harness.WantWithin(t, "the wait", time.Since(start), 300*time.Millisecond, redistest.Patience)

	link := proxy.Start(t, redis.Addr)
	asked := link.On(proxy.ReplyTo(proxy.Word("status")), proxy.Pass)
	p := h.start("wait", "--url", link.URL(), "job")
	redistest.Eventually(t, "wait to find the lock held", asked.Fired)
	holder.release().want(0, "held\n")
	p.wait().want(0, "")
}

func TestWatch(t *testing.T) {
	h, _ := setUp(t)
	text, lines := h.start("watch", "job"), h.start("watch", "--json", "job")
	seen := 0
	awaitLine := func() {
		t.Helper()
		seen++
		redistest.Eventually(t, fmt.Sprint("line ", seen), func() bool {
			return strings.Count(text.printed(), "\n") >= seen && strings.Count(lines.printed(), "\n") >= seen
		})
	}
	awaitLine()
	first := h.trace(slowToStop, "--note", "10.0.0.1:80", "--lease=5m")
	awaitLine()
	h.start("unlock", "job")
	awaitLine()
	first.release()
	awaitLine()

	hostname, _ := os.Hostname()
	held := fmt.Sprintf("held by %s (pid %d) for 10.0.0.1:80", hostname, first.pid())
	var got []string
	for line := range strings.Lines(text.printed()) {
		stamp, change, _ := strings.Cut(strings.TrimSpace(line), " ")
		if _, err := time.Parse(time.RFC3339, stamp); err != nil {
			t.Error(err)
		}
		got = append(got, change)
	}
	for line := range strings.Lines(lines.printed()) {
		var change struct {
			Time  time.Time
			State string
		}
		if err := json.Unmarshal([]byte(line), &change); err != nil || change.Time.IsZero() {
			t.Errorf("%v in %q", err, line)
		}
		got = append(got, change.State)
	}
	want := []string{"free", held, held + " (revoked)", "free", "free", "held", "revoked", "free"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("changes as text, then as JSON (-want +got):\n%s", diff)
	}
}

func TestWatchOutlastsAnOutage(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	p := h.start("watch", "--url", link.URL(), "job")
	p.await("free")
	link.Refuse()
	p.await("unavailable")
	h.hold("--note", "meanwhile", "job")
	if err := link.Heal(); err != nil {
		t.Fatal(err)
	}
	p.await("for meanwhile")
	p.await("Redis answers again")
}

func TestWaitLimitOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"run -w 1m job echo ran", "run -n -w 1m job echo ran", "wait -w 1m job"} {
		t.Run(line, func(t *testing.T) {
			h, redis := setUp(t)
			redis.Kill()
			p := h.start(strings.Fields(line)...)
			// One that started later has given up by now.
			h.run(strings.Fields(strings.Replace(line, "1m", "0.5", 1))...).says(125, "refused")
			if err := redis.Restart(); err != nil {
				t.Fatal(err)
			}
			want := ""
			if strings.HasSuffix(line, "ran") {
				want = "ran\n"
			}
			p.wait().want(0, want)
		})
	}
}

func TestOutageIsNeverBusy(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){
		"refused": (*proxy.Proxy).Refuse,
		"hung":    func(link *proxy.Proxy) { link.Blackhole() },
	} {
		for _, line := range []string{"run -E 0 -w 0.5 job echo ran", "wait -E 0 -w 0.5 job"} {
			t.Run(name+" "+line, func(t *testing.T) {
				h, redis := setUp(t)
				link := proxy.Start(t, redis.Addr)
				fault(link)
				start := time.Now()
				h.with("HOLDFAST_URL="+link.URL()+"?timeout=300ms").run(strings.Fields(line)...).omits("ran").says(125, link.Addr())
				harness.WantWithin(t, "the wait", time.Since(start), 500*time.Millisecond, redistest.Patience)
			})
		}
	}
}

func TestWaitLimitDoesNotRetryAWrongPassword(t *testing.T) {
	h, redis := setUp(t, "user app on >secret ~* &* +@all")
	h.run("run", "--url", "redis://app:wrong@"+redis.Addr, "-w", "1h", "job", "true").says(125, "password")
}

func TestNonblockWithWaitLimitDoesNotWaitForAHolder(t *testing.T) {
	h, _ := setUp(t)
	h.hold("job")
	h.run("run", "-n", "-w", "1h", "job", "echo", "ran").want(1, "")
}

func TestRestartDoesNotSkipANightlyJob(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	witness := harness.Dial(t, redis.URL())
	harness.Take(t.Context(), t, witness.Mutex("other"))
	restarted := time.Now()
	if err := redis.Restart(); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the quarantine", func() bool { return errors.As(witness.Ping(t.Context()), new(*lock.QuarantineError)) })

	const lease = 4 * time.Second
	var hosts []*process
	for _, flag := range []string{"-n", "-w0", "-nw0.1"} {
		hosts = append(hosts, h.start("run", flag, "-E", "0", "--lease", lease.String(), "--min-hold", "1m", "nightly", "-c", "echo ran >>log"))
	}
	// A limit that was asked for is kept, and the error says why.
	h.run("run", "-w", "0.2", "-E", "0", "nightly", "true").says(125, "restart")
	// The pause is the lease, up to the limit that the flag or the URL sets.
	h.run("run", "-w", "0.2", "--lease", "1h", "--quarantine", "10m30s", "long", "true").says(125, "quarantine for 10m")
	h.run("run", "-w", "0.2", "--lease", "1h", "--url", redis.URL()+"?quarantine=5m30s", "long", "true").says(125, "quarantine for 5m")
	h.run("run", "-w", "0.2", "--quarantine", "off", "--url", redis.URL()+"?quarantine=1m", "long", "true").want(0, "")
	for _, p := range hosts {
		p.wait().want(0, "")
	}
	h.wantFile("log", "ran\n")
	harness.WantWithin(t, "the quarantine", time.Since(restarted), lease, time.Hour)
}

func TestVerboseRunSaysThatItWaitsForRedis(t *testing.T) {
	h, redis := setUp(t)
	redis.Kill()
	p := h.start("run", "-v", "-w", "1h", "job", "true")
	p.await("waiting for Redis: ")
	p.signal(os.Interrupt)
	p.wait().says(130, "refused")
}
