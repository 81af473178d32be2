package server

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// refusal is a state in which a server refuses a command for a while.
type refusal struct {
	command, code string
	begin         func(*testing.T, *redistest.Server) (end func())
}

var passingRefusals = map[string]refusal{
	"SUBSCRIBE during a slow script":       {"SUBSCRIBE", "-BUSY", runSlowScript},
	"CLIENT TRACKING during a slow script": {"TRACKING", "-BUSY", runSlowScript},
	"SUBSCRIBE with memory full":           {"SUBSCRIBE", "-OOM", fillMemory},
	"SUBSCRIBE by an ACL":                  {"SUBSCRIBE", "-NOPERM", deny("subscribe")},
	"CLIENT TRACKING by an ACL":            {"TRACKING", "-NOPERM", deny("client")},
}

func runSlowScript(t *testing.T, s *redistest.Server) (end func()) {
	s.Must(t, "CONFIG", "SET", "lua-time-limit", "1")
	var script sync.WaitGroup
	script.Go(func() { _, _ = s.Do("EVAL", "while true do end", "0") }) // it fails when it is killed
	redistest.Eventually(t, "the server to be busy", func() bool {
		_, err := s.Do("PING")
		return err != nil && strings.HasPrefix(err.Error(), "BUSY")
	})
	return func() {
		s.Must(t, "SCRIPT", "KILL")
		script.Wait()
	}
}

func fillMemory(t *testing.T, s *redistest.Server) (end func()) {
	s.Must(t, "CONFIG", "SET", "maxmemory", "1")
	if _, err := s.Do("SUBSCRIBE", "probe"); err == nil {
		t.Skip("this server subscribes with its memory full")
	}
	return func() { s.Must(t, "CONFIG", "SET", "maxmemory", "0") }
}

func deny(command string) func(*testing.T, *redistest.Server) func() {
	return func(t *testing.T, s *redistest.Server) func() {
		s.Must(t, "ACL", "SETUSER", "default", "-"+command)
		return func() { s.Must(t, "ACL", "SETUSER", "default", "+"+command) }
	}
}

// meet runs start, and has the first use of the command after it refused.
func (r refusal) meet(t *testing.T, s *redistest.Server, p *proxy.Proxy, start func()) {
	t.Helper()
	gate := p.On(proxy.Request(proxy.Word(r.command)), proxy.Hold)
	refused := p.On(func(pk *proxy.Packet) bool {
		return proxy.ReplyTo(proxy.Word(r.command))(pk) && bytes.Contains(pk.Data, []byte(r.code))
	}, proxy.Pass)
	start()
	redistest.Eventually(t, r.command, gate.Fired)
	defer r.begin(t, s)()
	gate.Remove()
	redistest.Eventually(t, "the refusal", refused.Fired)
}

func TestHolderHearsOfADeletionAfterAPassingRefusal(t *testing.T) {
	t.Parallel()
	for name, refusal := range passingRefusals {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			p := proxy.Start(t, s.Addr)
			m := harness.Dial(t, p.URL()).Mutex("a", lock.Lease(time.Hour)) // so that no renewal tells it
			var h *lock.Held
			refusal.meet(t, s, p, func() { h = harness.Take(t.Context(), t, m) })
			s.Must(t, "DEL", "a")
			harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost, watchdog.Deleted)
		})
	}
}

func TestWaiterSubscribesAfterAPassingRefusal(t *testing.T) {
	t.Parallel()
	for name, refusal := range passingRefusals {
		if refusal.command != "SUBSCRIBE" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			p := proxy.Start(t, s.Addr)
			h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a"))
			m := harness.Dial(t, p.URL()).Mutex("a")
			var waiter *harness.Waiter
			refusal.meet(t, s, p, func() { waiter = harness.Wait(t.Context(), m) })
			harness.AwaitWaiter(t, s.Endpoint, "a")
			harness.Release(t, h)
			harness.Release(t, waiter.Held(t))
		})
	}
}

// outages are the errors with which a server or a proxy says "not now".
var outages = []string{
	"no upstream host", "upstream failure", // Envoy
	"ERR Connection refused", "ERR Connection timed out", // twemproxy
	"LOADING Redis is loading the dataset in memory",
	"BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
	"MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
	"NOREPLICAS Not enough good replicas to write.",
	"CLUSTERDOWN The cluster is down",
	"ERR max number of clients reached",
}

// answerEach has a proxy answer each command with an error, and pass none on.
func answerEach(text string) proxy.Action {
	return func(pk *proxy.Packet) {
		proxy.Answer(strings.Repeat("-"+text+"\r\n", len(harness.CommandsIn(pk))))(pk)
	}
}

func TestWaitersAndReleasesOutlastAnErrorThatMeansAnOutage(t *testing.T) {
	t.Parallel()
	for _, text := range outages {
		t.Run(text[:min(len(text), 24)], func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			p := proxy.Start(t, s.Addr)
			c := harness.DialWith(t, lock.Config{Retries: -1, Timeout: time.Second}, p.URL())
			unlocked := harness.Take(t.Context(), t, c.Mutex("unlocked", lock.Lease(time.Hour)))
			awaited := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("awaited"))
			waiter := harness.Wait(t.Context(), c.Mutex("awaited"))
			harness.AwaitWaiter(t, s.Endpoint, "awaited")

			// Only scripts fail, so that each of them is seen to meet the error.
			refuse := func(name string) *proxy.Rule {
				return p.On(func(pk *proxy.Packet) bool {
					return proxy.Request("EVAL")(pk) && proxy.Request(proxy.Word(name))(pk)
				}, answerEach(text))
			}
			acquires, releases := refuse("awaited"), refuse("unlocked")
			refuse("tried")
			harness.Release(t, awaited)
			_ = unlocked.Unlock() // which may or may not report the outage
			_, err := c.Mutex("tried").TryLock(t.Context())
			redistest.Eventually(t, "the waiter and the release to be refused", func() bool { return acquires.Fired() && releases.Fired() })

			harness.Must(t, p.Heal())
			harness.Release(t, waiter.Held(t))
			harness.AwaitGone(t, s.Endpoint, "unlocked")
			harness.WantErr(t, err, lock.ErrUnavailable)
		})
	}
}
