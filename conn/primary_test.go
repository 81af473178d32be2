package conn_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

var inUse = conn.Config{InUse: func() bool { return true }}

// run sends a call and waits for its end.
func run(t *testing.T, c *conn.Client, call *conn.Call) *conn.Call {
	t.Helper()
	if c.Start(t.Context(), call); !call.WaitFor(redistest.Patience) {
		t.Fatal("the call did not end")
	}
	return call
}

// grant is a write that a quarantine holds back.
func grant(t *testing.T, c *conn.Client) *conn.Call {
	t.Helper()
	call := c.NewCommand(conn.Confirmed, "a", "SET", "a", "1")
	call.Lease = time.Minute
	return run(t, c, call)
}

func inQuarantine(err error) bool { return errors.As(err, new(*conn.QuarantineError)) }

func TestPrimarySaysWhichGuaranteesHold(t *testing.T) {
	t.Parallel()
	s, _ := redistest.Config{Lines: []string{"maxmemory 100mb", "maxmemory-policy volatile-lru"}}.StartReplicated(t, 1)
	for rights, want := range map[string]conn.Primary{
		"+@all":             {Replicas: 1, Evicts: true, Policy: "volatile-lru", Identified: true, Marked: true},
		"+@all -time":       {Replicas: 1, Evicts: true, Policy: "volatile-lru", Identified: true},
		"+@all -@dangerous": {Evicts: true},
		"+set":              {Evicts: true},
	} {
		s.Must(t, append([]string{"ACL", "SETUSER", "app", "reset", "on", ">pw", "~*"}, strings.Fields(rights)...)...)
		c := dialWith(t, conn.Config{}, "redis://app:pw@"+s.Addr)
		harness.Must(t, grant(t, c).Err)
		got := c.Owner("a")
		got.Addr, got.ID = "", ""
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with %s (-want +got):\n%s", rights, diff)
		}
		c.Close()
	}
}

func TestClientInUseWitnessesARestartWithoutACall(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	url := s.URL()
	config, warnings := inUse, make(chan error, 10)
	config.Warn = func(_ string, err error) {
		if inQuarantine(err) {
			warnings <- err
		}
	}
	witness := dialWith(t, config, url)
	harness.Must(t, witness.Ping(t.Context(), time.Minute))

	s.Kill()
	redistest.Eventually(t, "the outage to show", func() bool { return witness.Unreachable("a") > 0 })
	harness.Must(t, s.Restart())
	redistest.Eventually(t, "the outage to end", func() bool { return witness.Unreachable("a") == 0 })
	if err := witness.Ping(t.Context(), time.Minute); !inQuarantine(err) {
		t.Errorf("Ping gave %v, want a quarantine", err)
	}
	harness.Must(t, run(t, witness, witness.NewCommand(conn.Plain, "a", "DEL", "a")).Err) // as an unlock
	witness.Close()
	if len(warnings) != 1 {
		t.Errorf("got %d warnings of the quarantine, want one", len(warnings))
	}

	late := dialWith(t, conn.Config{}, url)
	if call := grant(t, late); !inQuarantine(call.Err) || !call.Sent.IsZero() {
		t.Errorf("a later client got %v, want the grant held back", call.Err)
	}
}

func TestTrackingIsTurnedOnOnceForAConnection(t *testing.T) {
	t.Parallel()
	p := proxy.Start(t, redistest.Start(t).Addr)
	sent := p.On(proxy.Request("TRACKING"), proxy.Pass)
	c := dialWith(t, conn.Config{Quarantine: -1}, p.URL())
	tracked := func() bool { return run(t, c, c.NewCommand(conn.Tracked, "a", "GET", "a")).Tracking }
	redistest.Eventually(t, "a tracked read", tracked)
	if !tracked() || sent.Hits() != 1 {
		t.Errorf("CLIENT TRACKING was sent %d times, want once for all reads", sent.Hits())
	}
}
