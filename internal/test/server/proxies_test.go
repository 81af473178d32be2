package server

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/redistest/port"
	"github.com/holdfast/holdfast/lock"
)

// Twemproxy hangs up on a command that it does not know, such as HELLO or INFO.
func TestLocksWorkThroughTwemproxy(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *redistest.Server) string{"mock": mockTwemproxy, "real": realTwemproxy} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t, redistest.Start(t))
			holder, rival := harness.Dial(t, url), harness.Dial(t, url)
			var holds []*lock.Held
			var waiters []*harness.Waiter
			for _, pairing := range harness.Pairings {
				holds = append(holds, harness.Take(t.Context(), t, pairing.Holder(holder, pairing.Name, lock.Lease(contestLease))))
				harness.WantBusy(t, pairing.Rival(rival, pairing.Name))
				waiters = append(waiters, harness.Wait(t.Context(), pairing.Rival(rival, pairing.Name)))
			}
			harness.WantHeldFor(t, contestLease, holds...)
			for _, h := range holds {
				harness.Release(t, h)
			}
			for _, waiter := range waiters {
				harness.Release(t, waiter.Held(t))
			}
		})
	}
}

func mockTwemproxy(t *testing.T, s *redistest.Server) (url string) {
	known := []string{"PING", "EVAL", "EVALSHA", "GET", "HEXISTS", "LRANGE"} // among other commands on keys
	p := proxy.Start(t, s.Addr)
	p.On(func(pk *proxy.Packet) bool {
		return !pk.Reply && slices.ContainsFunc(harness.CommandsIn(pk), func(name string) bool { return !slices.Contains(known, name) })
	}, proxy.Cut)
	return p.URL()
}

func realTwemproxy(t *testing.T, s *redistest.Server) (url string) {
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		t.Skip("needs nutcracker")
	}
	listen, stats := reservePort(t), reservePort(t)
	config := filepath.Join(t.TempDir(), "nutcracker.yml")
	harness.Must(t, os.WriteFile(config, fmt.Appendf(nil, "locks:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", listen.Addr(), s.Addr), 0o600))
	cmd := exec.Command(program, "--conf-file", config, "--stats-addr", "127.0.0.1", "--stats-port", strconv.Itoa(stats.Number))
	exited, err := redistest.Spawn(cmd)
	harness.Must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		<-exited
	})
	front := redistest.Endpoint{Addr: listen.Addr()}
	redistest.Eventually(t, "twemproxy to answer", func() bool {
		_, err := front.Do("PING")
		return err == nil
	})
	return front.URL()
}

func reservePort(t *testing.T) *port.Port {
	t.Helper()
	p, err := port.Reserve()
	harness.Must(t, err)
	t.Cleanup(p.Release)
	return p
}

// A real server is never in protected mode for loopback. It speaks first.
func TestDialGivesProtectedModesOwnReason(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	server.Go(func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			fmt.Fprint(c, "-DENIED Redis is running in protected mode because protected mode is enabled\r\n")
			c.Close()
		}
	})
	for _, url := range []string{"redis://%s", "redis://:password@%s", "redis://%s/1"} {
		_, err := lock.Dial(t.Context(), fmt.Sprintf(url, listener.Addr()))
		harness.WantFailure(t, err, "protected mode")
	}
}

// Nobody can tell such proxies from servers that keep replacing each other.
func TestProxiesThatEachHaveAnIdentityGetAClearError(t *testing.T) {
	t.Parallel()
	p, runID := proxy.Start(t, redistest.Start(t).Addr), regexp.MustCompile(`run_id:[0-9a-f]{40}`)
	p.On(proxy.ReplyTo("INFO"), func(pk *proxy.Packet) {
		pk.Data = runID.ReplaceAll(pk.Data, fmt.Appendf(nil, "run_id:%040d", p.Accepted()))
	})
	c := harness.Dial(t, p.URL())
	p.Cut()
	_, err := c.Mutex("a").TryLock(t.Context())
	harness.WantFailure(t, err, "each connection leads to another server")
}
