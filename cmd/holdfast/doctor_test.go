//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// How doctor's last lines begin, for a guarantee that does not hold.
const (
	brokenRestart    = "BROKEN No second holder after a restart"
	brokenFailover   = "BROKEN No second holder after a failover"
	brokenContinuity = "BROKEN A hold outlasts a failover"
)

// clean checks that doctor found no problem, and printed the texts.
func (o outcome) clean(texts ...string) {
	o.t.Helper()
	o.omits("warn", "FAIL", "BROKEN").says(0, texts...)
}

func wantNoKeys(t *testing.T, servers ...*redistest.Server) {
	t.Helper()
	for _, s := range servers {
		harness.Equal(t, "the keys left behind", nil, s.Keys(t))
	}
}

func TestDoctorOnASoundServer(t *testing.T) {
	h, redis := setUp(t, "appendonly yes")
	h.run("doctor").omits("fix:", "unknown").clean(
		"ok server "+redis.Addr, "ok round trip", "ok rights", "ok lock", "ok renewal", "ok unlock", "ok wakeup", "ok tracking",
		"ok expiry", "ok eviction noeviction", "ok kinds", "ok restart", "ok persistence", "ok replicas none", "holds A lock has one holder")
	wantNoKeys(t, redis)
}

func TestDoctorPrintsJSON(t *testing.T) {
	h, redis := setUp(t, redistest.Evicting("allkeys-lru")...)
	out := h.run("doctor", "--json", "--lease", "1m")
	out.says(0)
	type check struct{ Server, Check, Verdict string }
	var report struct {
		Verdict    string
		Checks     []check
		Guarantees []struct{ Name, Status, Cause, Fix string }
	}
	harness.Must(t, json.Unmarshal([]byte(out.stdout), &report))
	harness.Equal(t, "the verdict", "warn", report.Verdict)
	for _, want := range []check{{redis.Addr, "eviction", "warn"}, {redis.Addr, "persistence", "note"}, {redis.Addr, "restart", "ok"}} {
		if !slices.Contains(report.Checks, want) {
			t.Errorf("no check is %v: %v", want, report.Checks)
		}
	}
	statuses := map[string]string{}
	for _, g := range report.Guarantees {
		statuses[g.Name] = g.Status
		if g.Name == "eviction" && (!strings.Contains(g.Cause, "allkeys-lru") || !strings.Contains(g.Fix, "noeviction")) {
			t.Errorf("the cause or the fix is missing: %+v", g)
		}
	}
	harness.Equal(t, "the guarantees", map[string]string{
		"exclusion": "holds", "restart": "holds", "failover": "n/a", "eviction": "broken",
		"continuity": "n/a", "notice": "holds", "wakeup": "holds", "kinds": "holds",
	}, statuses)
}

func TestDoctorJudgesByTheURLsSettings(t *testing.T) {
	slow(t)
	t.Parallel()
	primary, _ := redistest.Config{}.StartReplicated(t, 1)
	h := newHost(t, primary.URL())
	h.run("doctor", "--url", primary.URL()+"?quarantine=off").says(0, "warn restart the quarantine is off", brokenRestart, brokenFailover)
	h.run("doctor", "--url", primary.URL()+"?trust_replicas=true").says(0, "ok restart", "warn promotion", brokenFailover)
	h.run("doctor", "--url", primary.URL()+"?strict=true&quarantine=2s").clean("ok restart grants pause for about 2s after each start", "may have only 1.1")
}

func TestDoctorProvesTheGuardAgainstEviction(t *testing.T) {
	h, redis := setUp(t, redistest.Evicting("volatile-lru")...)
	h.run("doctor").clean("ok eviction volatile-lru", "the name stayed taken")
	wantNoKeys(t, redis)
}

func TestDoctorNoticesCommandsThatAreRenamedAway(t *testing.T) {
	t.Parallel()
	slow(t)
	for renamed, says := range map[string][]string{
		"WAIT CLIENT": {"lacks WAIT", "lacks CLIENT ID, CLIENT TRACKING", "warn replicas none confirms", brokenContinuity, "warn tracking", "BROKEN A holder is told"},
		"INFO":        {"lacks INFO", "warn restart", brokenRestart, brokenFailover, "warn replicas unknown"},
		"TIME":        {"lacks TIME", "warn kinds fencing tokens fail", "ok lock", "warn restart a client that starts after", brokenRestart, brokenFailover},
	} {
		t.Run(renamed, func(t *testing.T) {
			var lines []string
			for command := range strings.FieldsSeq(renamed) {
				lines = append(lines, "rename-command "+command+" hidden"+command)
			}
			h, redis := setUp(t, append(lines, "repl-diskless-sync-delay 0")...)
			replica := redistest.Start(t)
			harness.Must(t, replica.Follow(redis))
			redis.Must(t, "SET", "ready", "1")
			redistest.Eventually(t, "the replica to confirm", func() bool {
				role, _ := redis.Do("ROLE")
				return replica.Exists(t, "ready") && len(role.At(2).Elems) == 1 && (role.At(2).At(0).At(2).Str != "0" || role.At(1).Int == 0)
			})
			h.run("doctor").omits("none is missing").says(0, says...)
		})
	}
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
	h.run("doctor").omits("holds").says(1, "FAIL lock", "fix: free some memory", "BROKEN A lock has one holder")
	h.run("doctor", "--url", "redis://nobody:hunter2@"+redis.Addr).omits("hunter2").says(1, "FAIL server", "fix: give the right user")
	h.run("doctor", "--url", "redis://:hunter2@"+redistest.Start(t).Addr).omits("hunter2").says(1, "FAIL server", "fix: give the right user")
	redis.Kill()
	h.run("doctor").says(1, "FAIL server", "refused")
	h.run("doctor", "--json").says(1, `"verdict": "fail"`)
}

// A proxy stands in for servers that differ from Redis, by changing one word of
// what passes.
func TestDoctorFailsAServerThatMisbehaves(t *testing.T) {
	t.Parallel()
	slow(t)
	for name, tc := range map[string]struct {
		match          proxy.Match
		from, to, says string
	}{
		// As on Kvrocks, PTTL does not say -2 after the last field has gone.
		"a TTL outlives its Hash": {proxy.Request("redis.call"), "'HDEL'", "'HGET'", "FAIL unlock"},
		"renewals do nothing":     {proxy.Request(proxy.Word("renew")), "EVALSHA", "UNKNOWN", "FAIL renewal"},
		"keys expire late":        {proxy.Request(proxy.Word("PEXPIRE")), "$3\r\n200\r\n", "$6\r\n200000\r\n", "FAIL expiry a key outlived its TTL"},
	} {
		t.Run(name, func(t *testing.T) {
			h, redis := setUp(t)
			link := proxy.Start(t, redis.Addr)
			rule := link.On(tc.match, proxy.Rewrite(tc.from, tc.to))
			h.run("doctor", "--url", link.URL()).says(1, tc.says)
			harness.Equal(t, "whether the proxy changed anything", true, rule.Fired())
		})
	}
}

// balance spreads connections over the servers in turn, and returns its address.
func balance(t *testing.T, servers ...*redistest.Server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	running.Go(func() {
		for i := 0; ; i++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", servers[i%len(servers)].Addr)
			if err != nil {
				t.Error(err)
				return
			}
			running.Go(func() { pipe(client, server) })
			running.Go(func() { pipe(server, client) })
		}
	})
	return listener.Addr().String()
}

func TestDoctorOnOneAddressForSeveralServers(t *testing.T) {
	slow(t)
	t.Parallel()
	primary, replicas := redistest.Config{}.StartReplicated(t, 1)
	h := newHost(t, balance(t, primary, replicas[0]))
	h.run("doctor").clean("ok replicas 1", "note failover", "unknown A hold outlasts a failover", "unknown No second holder after a failover")
	h.run("doctor", "--url", balance(t, redistest.Start(t), redistest.Start(t))).says(1, "FAIL lock")
}

func TestDoctorWaitsOutAQuarantine(t *testing.T) {
	slow(t)
	h, redis := setUp(t)
	witness := harness.Dial(t, redis.URL())
	held := harness.Take(t.Context(), t, witness.Mutex("job"))
	harness.Must(t, redis.Restart())
	harness.WantFailure(t, harness.AwaitEnd(t, held))
	h.run("status", "job").says(0, "State: free", "Paused:")
	h.run("doctor").clean("ok lock", "note quarantine", "Redis restarted")
}

// The fixes are applied as printed, and must leave nothing to complain of.
func TestDoctorsACLFixesWork(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		rules string
		code  int
		says  []string
	}{
		"no commands":    {"~* &* +ping", 1, []string{"FAIL rights", "+evalsha", "+pexpire", "FAIL lock"}},
		"no channels":    {"~* resetchannels +@all -@dangerous", 0, []string{"&redisson_*", "+info", "warn wakeup", "warn tracking", "warn restart INFO is refused", "warn eviction unknown", "ok renewal"}},
		"other keys":     {"~web:* &* +@all", 1, []string{"FAIL rights", "~app:*", "--prefix"}},
		"no wait list":   {"~* resetchannels &redisson_* &__redis__:invalidate +@all -zrank", 0, []string{"not served in order", "+zrank", "&holdfast_waiters:*"}},
		"no record":      {"~app:* ~*{app:* &* +@all", 0, []string{"~holdfast_leases:*", "warn eviction volatile-lru", "two clients were granted", brokenRestart}},
		"only lock keys": {"~app:* &* +@all", 0, []string{"warn rights", "ok lock", "warn kinds fencing tokens fail"}},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			h, redis := setUp(t, append(redistest.Evicting("volatile-lru"), "user app on >secret "+tc.rules)...)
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
	doctor.says(0, "cluster", "warn failover no replica is ready", "ok rights", "ok lock", "ok renewal", "ok wakeup")
	for _, node := range cluster.Nodes {
		doctor.says(0, "ok server "+node.Addr)
	}
	h.run("unlock", "--force", "b").says(0, "broke")
	h.run("run", "--fence", "b", "holdfast", "status", "b").says(0, "held")
}

func TestDoctorOnASoundCluster(t *testing.T) {
	slow(t)
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: 10 * time.Second}.Start(t)
	h := newHost(t, cluster.URL())
	out := h.run("doctor")
	out.clean("ok replicas 1", "ok failover cluster-node-timeout is 10s", "holds No second holder after a failover", "holds A hold outlasts a failover")
	harness.Equal(t, "the primaries with a trial lock", 3, strings.Count(out.stdout, "ok    renewal"))
	wantNoKeys(t, cluster.Primaries()...)
	h.run("doctor", "--prefix", "{app}:", "--lease", "15s").says(0, "none of these locks' slots", brokenContinuity,
		"fix: set cluster-node-timeout to 1000 or less, or use a lease of at least 30s")
}

func TestSentinel(t *testing.T) {
	slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{Node: redistest.Config{Password: password}, DownAfter: 10 * time.Second}.Start(t)
	h := newHost(t, sentinel.URL())
	h.hold("job")
	h.wantListed([]string{"job"})
	// These sentinels want no password, and the string names only one of them.
	h.run("doctor", "--url", sentinel.Sentinels[0].Addr+",serviceName="+redistest.MasterName+",password="+password).clean(
		"ok server "+sentinel.Nodes[0].Addr, "sentinel", "ok replicas 1", "ok sentinels 3 of 3", "ok failover", "holds A hold outlasts a failover")
	h.run("doctor", "--url", sentinel.Nodes[1].URL()).says(1, "fix: point the URL at the primary")

	for _, s := range sentinel.Sentinels {
		s.Must(t, "SENTINEL", "SET", redistest.MasterName, "down-after-milliseconds", "30000")
	}
	h.run("doctor").says(0, "warn failover down-after-milliseconds is 30s", brokenContinuity, "fix: set down-after-milliseconds to 10000 or less")
	h.run("doctor", "--url", sentinel.Nodes[0].URL()).says(0, "warn sentinels they watch this server", brokenFailover)
}

func TestDoctorOnADegradedSentinelGroup(t *testing.T) {
	slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{}.Start(t)
	h := newHost(t, sentinel.URL())
	sentinel.Nodes[1].Kill()
	redistest.Eventually(t, "the replica to count as dead", func() bool {
		return !slices.ContainsFunc(sentinel.Sentinels, func(s *redistest.Server) bool {
			return !strings.Contains(s.Must(t, "SENTINEL", "REPLICAS", redistest.MasterName).At(0).Field("flags").Str, "s_down")
		})
	})
	sentinel.Sentinels[2].Kill()
	h.run("doctor").says(0, "holds No second holder after a failover",
		"note sentinels "+sentinel.Sentinels[2].Addr, "2 of 3 answered", "warn failover no replica is ready", brokenContinuity)
}

func TestDoctorOnAnotherGroupsSentinel(t *testing.T) {
	slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{}.Start(t)
	monitor := fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", redistest.MasterName, redistest.Start(t).Port)
	stranger := redistest.Config{Sentinel: true, Lines: []string{monitor}}.Start(t)
	h := newHost(t, strings.Replace(sentinel.URL(), "/"+redistest.MasterName, ","+stranger.Addr+"/"+redistest.MasterName, 1))
	h.run("doctor").says(0, "warn sentinels they name different primaries", brokenFailover)
}
