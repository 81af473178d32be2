//go:build unix

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestDoctorOnAHealthyServer(t *testing.T) {
	h, redis := setUp(t, "appendonly yes")
	h.run("doctor").omits("warn", "FAIL", "fix:").says(0,
		"ok server "+redis.Addr, "ok round trip", "ok eviction noeviction", "ok persistence", "ok replicas none",
		"ok rights", "ok lock", "ok renewal", "ok wakeup")
	if keys := redis.Strings(t, "KEYS", "*"); len(keys) > 0 {
		t.Errorf("doctor left %q behind", keys)
	}
}

func TestDoctorWarns(t *testing.T) {
	h, _ := setUp(t, "maxmemory-policy volatile-lru")
	h.run("doctor").says(0, "warn eviction volatile-lru", "fix: set maxmemory-policy to noeviction",
		"warn persistence", "fix: set appendonly yes")
}

func TestDoctorOnASlowLink(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	link := proxy.Start(t, redis.Addr)
	link.On(proxy.ReplyTo("PING"), proxy.Delay(110*time.Millisecond))
	h.run("doctor", "--url", link.URL()).says(0, "warn round trip", "fix: use a nearer server")
}

func TestDoctorFails(t *testing.T) {
	h, redis := setUp(t, "maxmemory 1")
	h.run("doctor").says(1, "FAIL lock", "fix: free some memory")
	h.run("doctor", "--url", "redis://nobody:hunter2@"+redis.Addr).omits("hunter2").says(1, "FAIL server", "fix: give the right user")
	redis.Kill()
	h.run("doctor").says(1, "FAIL server", "refused")
}

// The fixes are applied as printed, and must leave nothing to complain of.
func TestDoctorsACLFixesWork(t *testing.T) {
	for name, tc := range map[string]struct {
		rules string
		code  int
		says  []string
	}{
		"no commands":    {"~* &* +ping", 1, []string{"FAIL rights", "+evalsha", "+pexpire", "FAIL lock"}},
		"no channels":    {"~* resetchannels +@all -@dangerous", 0, []string{"&redisson_*", "+info", "warn wakeup", "ok renewal"}},
		"other keys":     {"~web:* &* +@all", 1, []string{"FAIL rights", "~app:*", "--prefix"}},
		"only lock keys": {"~app:* &* +@all", 0, []string{"warn rights", "ok lock"}},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			h, redis := setUp(t, "appendonly yes", "user app on >secret "+tc.rules)
			h = h.with("HOLDFAST_URL=redis://app:secret@" + redis.Addr)
			before := h.run("doctor", "--prefix", "app:", "--timeout", "1s")
			before.says(tc.code, tc.says...)

			for line := range strings.Lines(before.stdout) {
				if _, rules, ok := strings.Cut(line, "fix: ACL SETUSER "); ok {
					redis.Must(t, append([]string{"ACL", "SETUSER"}, strings.Fields(rules)...)...)
				}
			}
			h.run("doctor", "--prefix", "app:").omits("warn", "FAIL").says(0, "ok rights")
			for _, kind := range []string{"--fair", "-s", "-x", "--permits=2"} {
				h.run("run", "--fence", kind, "app:job", "holdfast", "list").says(0, "app:job")
			}
		})
	}
}

func TestCluster(t *testing.T) {
	slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{}.Start(t)
	h := newHost(t, cluster.URL())
	client := harness.Dial(t, cluster.URL())
	names := []string{"a", "b", "c", "d", "{e}f"} // on all three primaries
	for _, name := range names {
		harness.Take(t.Context(), t, client.Mutex(name))
	}
	for _, key := range []string{"user", "a{b", "a}b", "{}a"} {
		if _, err := cluster.Do(key, "HSET", key, "name", "Ada"); err != nil {
			t.Fatal(err)
		}
	}
	h.wantListed(names)

	doctor := h.run("doctor")
	doctor.says(0, "cluster", "warn replicas", "ok rights", "ok lock", "ok renewal", "ok wakeup")
	for _, node := range cluster.Nodes {
		doctor.says(0, "ok server "+node.Addr)
	}
	h.run("unlock", "--force", "b").says(0, "broke")
	h.run("run", "--fence", "b", "holdfast", "status", "b").says(0, "held")
}

func TestSentinel(t *testing.T) {
	slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{}.Start(t)
	h := newHost(t, sentinel.URL())
	h.hold("job")
	h.wantListed([]string{"job"})
	h.run("doctor").says(0, "ok server "+sentinel.Nodes[0].Addr, "sentinel", "ok replicas 1", "ok wakeup")
	h.run("doctor", "--url", sentinel.Nodes[1].URL()).says(1, "fix: point the URL at the primary")
}
