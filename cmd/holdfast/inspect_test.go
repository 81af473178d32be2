//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const javaHolder = "8f14e45f-ceea-467f-a0e6-1c3d5b7a9e21:57"

type lockJSON struct {
	Name       string
	NameBase64 []byte `json:"name_base64"`
	Locked     bool
	State      string
	Waiting    int
	Kind       string
	TTL        *int64 `json:"ttl_ms"`
	Permits    int
	Token      int64
	Holders    []holderJSON
	Waiters    []string
	Quarantine *struct {
		Reason string
		Until  time.Time
	}
}

type holderJSON struct {
	ID, Host           string
	PID, Count, Weight int
	Writer             bool
	State, Note        string
	NoteBase64         []byte `json:"note_base64"`
	Since              time.Time
}

func decode[T lockJSON | []lockJSON](o outcome) (v T) {
	o.t.Helper()
	o.says(0)
	if err := json.Unmarshal([]byte(o.stdout), &v); err != nil {
		o.t.Fatalf("%q: %v in %q", o.args, err, o.stdout)
	}
	return v
}

func (h host) wantListed(want []string, args ...string) {
	h.t.Helper()
	var got []string
	for _, l := range decode[[]lockJSON](h.run(append([]string{"list", "--json"}, args...)...)) {
		got = append(got, l.Name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		h.t.Errorf("list %q (-want +got):\n%s", args, diff)
	}
}

// storeLock writes a Hash with a lease, as another client would.
func storeLock(t *testing.T, redis *redistest.Server, name string, fields ...string) {
	t.Helper()
	redis.Must(t, append([]string{"HSET", name}, fields...)...)
	redis.Must(t, "PEXPIRE", name, "600000")
}

func TestStatus(t *testing.T) {
	h, redis := setUp(t)
	h.run("status", "job").want(0, "Name:   job\nState:  free\n")

	client := harness.Dial(t, redis.URL())
	ctx, mutex := lock.WithOwner(t.Context()), client.Mutex("job", lock.Fenced())
	held := harness.Take(ctx, t, mutex)
	harness.Take(ctx, t, mutex)
	token := harness.Token(t, held)
	hostname, _ := os.Hostname()
	h.run("status", "job").says(0, "State: held Kind: mutex Time left:", fmt.Sprint("Last token: ", token),
		fmt.Sprintf("HOST PID COUNT HOLDER %s %d 2 %s", hostname, os.Getpid(), held.ID()))

	got := decode[lockJSON](h.run("status", "job", "--json"))
	if got.TTL == nil || *got.TTL <= 0 || *got.TTL > 30000 {
		t.Errorf("got ttl_ms %v, want at most 30000", got.TTL)
	}
	want := lockJSON{
		Waiters: []string{}, Name: "job", Locked: true, State: "held", Kind: "mutex", TTL: got.TTL, Token: token,
		Holders: []holderJSON{{ID: held.ID(), Host: hostname, PID: os.Getpid(), Count: 2, State: "held"}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("status (-want +got):\n%s", diff)
	}

	harness.Take(t.Context(), t, client.Semaphore("pool", 3))
	h.run("status", "pool").says(0, "Kind: semaphore", "Permits: 1 of 3 taken")
}

func TestJavaHolders(t *testing.T) {
	h, redis := setUp(t)
	storeLock(t, redis, "rw", "mode", "write", javaHolder+":write", "1")
	h.run("status", "rw").says(0, "Kind: write", "- - 1 "+javaHolder, "(writer)")

	redis.Must(t, "HSET", "stuck", javaHolder, "3")
	h.run("status", "stuck").says(0, "Time left: forever", "- - 3 "+javaHolder)
	h.run("list", "st*").want(0, ""+
		"KIND   HOST  PID  COUNT  LEFT     TOKEN  QUEUE  HOLDER                                   STATE  AGE  NOTE  NAME\n"+
		"mutex  -     -    3      forever  -      0      "+javaHolder+"  held   -    -     stuck\n")
	h.run("run", "-nv", "stuck", "true").says(1, javaHolder)
	h.run("unlock", "stuck").says(125, "Java", "--force")
	h.run("unlock", "--force", "stuck").want(0, "broke the mutex lock stuck, held by "+javaHolder+"\n")
}

func TestOrdinaryKeysAreNotLocks(t *testing.T) {
	h, redis := setUp(t)
	storeLock(t, redis, "lock", javaHolder, "1")
	redis.Must(t, "SET", "string", "1")
	redis.Must(t, "HSET", "user", "name", "Ada", "age", "36")
	redis.Must(t, "HSET", "counter", "visits", "1")
	redis.Must(t, "HSET", "", "visits", "1")
	storeLock(t, redis, "cart", "sku:42", "1")
	storeLock(t, redis, "hits", "10.0.0.1:80", "1")
	storeLock(t, redis, "settings", "mode", "read", "volume", "3")
	storeLock(t, redis, "mode", "mode", "write")

	h.wantListed([]string{"lock"})
	for _, key := range []string{"string", "user", "counter", "cart", "hits", "settings"} {
		h.run("status", key).says(125, key)
		h.run("unlock", "--force", key).says(125, key)
		for _, subcommand := range []string{"unlock", "wait", "watch"} {
			h.run(subcommand, key).says(125, key)
		}
		if !redis.Exists(t, key) {
			t.Errorf("unlock deleted %s", key)
		}
	}
}

func TestListReadsEveryPage(t *testing.T) {
	h, redis := setUp(t)
	h.run("list", "--json").want(0, "[]\n")
	redis.Must(t, "EVAL", `
		for i = 1000, 2199 do redis.call('HSET', 'job:' .. i, ARGV[1], 1) end
		redis.call('HSET', 'other', ARGV[1], 1)`, "0", javaHolder)
	var want []string
	for i := 1000; i < 2200; i++ {
		want = append(want, "job:"+strconv.Itoa(i))
	}
	h.wantListed(want, "job:*")
}

func TestListUnderAnACL(t *testing.T) {
	h, redis := setUp(t, "user app on >secret ~app:* ~*{app:* +@all")
	storeLock(t, redis, "app:job", javaHolder, "1")
	storeLock(t, redis, "foreign", javaHolder, "1")
	h.run("list", "--url", "redis://app:secret@"+redis.Addr).omits("foreign").says(0, "app:job")
}

func TestForcedUnlock(t *testing.T) {
	h, redis := setUp(t)
	client := harness.Dial(t, redis.URL())
	held := harness.Take(t.Context(), t, client.Mutex("job"))
	h.run("unlock", "job", "--force").says(0, "broke the mutex lock job", fmt.Sprintf("(pid %d)", os.Getpid()))
	harness.WantErr(t, harness.AwaitEnd(t, held), lock.ErrLost)
	h.run("unlock", "-f", "job").want(0, "job was not locked\n")

	for range 2 {
		harness.Take(t.Context(), t, client.RWMutex("rw").Reader())
	}
	if broken := decode[lockJSON](h.run("unlock", "-f", "--json", "rw")); broken.Kind != "read" || len(broken.Holders) != 2 {
		t.Errorf("broke %+v, want two readers", broken)
	}
}

func TestOddBytesAreEscaped(t *testing.T) {
	h, redis := setUp(t)
	const (
		name   = "锁 \x1b[2J\n\t\x7f\u009b\u202e\xff"
		shown  = `"锁 \x1b[2J\n\t\x7f\u009b\u202e\xff"`
		holder = "ho\x1b]0;st\a/12/0123456789abcdef:1"
	)
	raw := []string{"\x1b", "\a", "\t", "\x7f", "\u009b", "\u202e", "\xff"}
	storeLock(t, redis, name, holder, "1")

	h.run("status", name).omits(raw...).says(0, shown, `ho\x1b]0;st\a`)
	h.run("list").omits(raw...).says(0, shown)
	h.run("run", "-nv", name, "true").omits(raw...).says(1, `ho\x1b]0;st\a`)
	got := decode[lockJSON](h.run("status", "--json", name).omits(raw...))
	if got.Name != strings.ToValidUTF8(name, "\uFFFD") || string(got.NameBase64) != name || got.Holders[0].ID != holder {
		t.Errorf("JSON gave back %+v", got)
	}
	h.run("unlock", "--force", name).omits(raw...).says(0, shown)
	redis.Must(t, "SET", name, "data")
	h.run("status", name).omits(raw...).says(125)
}

func TestOddBytesInANoteAreEscaped(t *testing.T) {
	h, _ := setUp(t)
	const (
		name  = "job\x1b[2J\xff"
		note  = "é \x1b]0;x\a\n\t\x7f\u009b\u202e\xff"
		shown = `"é \x1b]0;x\a\n\t\x7f\u009b\u202e\xff"`
	)
	raw := []string{"\x1b", "\a", "\t", "\x7f", "\u009b", "\u202e", "\xff"}
	holder := h.hold("--note", note, name)
	h.run("status", name).omits(raw...).says(0, shown)
	h.run("list").omits(raw...).says(0, shown)
	h.run("run", "-nv", name, "true").omits(raw...).says(1, shown)
	got := decode[[]lockJSON](h.run("list", "--json").omits(raw...))[0].Holders[0]
	if got.Note != strings.ToValidUTF8(note, "\uFFFD") || string(got.NoteBase64) != note {
		t.Errorf("JSON gave back %+v", got)
	}

	text, lines := h.start("watch", name), h.start("watch", "--json", name)
	text.await(shown)
	lines.await("note_base64")
	h.run("unlock", name).omits(raw...).says(0, "revoked")
	holder.wait().omits(raw...).says(124)
	for _, watch := range []*process{text, lines} {
		watch.signal(os.Interrupt)
		watch.wait().omits(raw...)
	}
}

func TestNoteAndAge(t *testing.T) {
	h, _ := setUp(t)
	start := time.Now().Truncate(time.Millisecond)
	long := strings.Repeat("long", 1024)
	h.hold("--note", long, "job")
	got := decode[lockJSON](h.run("status", "--json", "job")).Holders[0]
	if got.Note != long || got.Since.Before(start) || got.Since.After(time.Now()) {
		t.Errorf("got %+v, want the note, held since %v", got, start)
	}
	h.run("status", "job").says(0, "HOLDER AGE NOTE", "s "+long)
	h.run("list").says(0, "s "+long[:37]+"... job")
	h.run("run", "--note", long+"!", "other", "echo", "ran").omits("ran").says(125, "note")
}

func TestDefaultNoteNeverHasArguments(t *testing.T) {
	h, _ := setUp(t)
	const status = "holdfast status --json job"
	for want, args := range map[string][]string{
		"holdfast": {"job", binary, "status", "--json", "job"},
		"env":      {"job", "-c", " env TOKEN=secret " + status},
		"sh":       {"job", "-c", "TOKEN=secret " + status},
		"":         {"--note=", "job", "-c", status},
	} {
		if got := decode[lockJSON](h.run(append([]string{"run"}, args...)...)).Holders[0].Note; got != want {
			t.Errorf("run %q: got the note %q, want %q", args, got, want)
		}
	}
}

func TestDefaultNoteNeverFailsARun(t *testing.T) {
	t.Parallel()
	// A note that was asked for is not dropped in silence.
	check := func(h host, name, refusal string) {
		h.t.Helper()
		for _, flag := range []string{"-n", "-w5", "--lease=30", "--min-hold=1m"} {
			h.run("run", flag, name, "echo", "ran").want(0, "ran\n")
		}
		h.run("status", name).says(0, "State: finished")
		h.run("unlock", name).says(0)
		h.run("run", "--note=why", name, "echo", "ran").omits("ran").says(125, refusal)
		h.run("status", name).says(0, "State: free")
	}
	for name, rights := range map[string]string{
		"its key is denied": "~app:* &* +@all", "SET is denied": "~* &* +@all -set", "TIME is denied": "~* &* +@all -time",
	} {
		t.Run(name, func(t *testing.T) {
			h, redis := setUp(t, "user app on >secret "+rights)
			check(h.with("HOLDFAST_URL=redis://app:secret@"+redis.Addr), "app:job", "app:job")
		})
	}
	t.Run("its key is in another slot", func(t *testing.T) {
		slow(t)
		t.Parallel()
		h := newHost(t, redistest.ClusterConfig{}.Start(t).URL())
		for _, name := range []string{"a{b", "a}b", "a{}b"} {
			check(h, name, "slot")
		}
		h.run("run", "{eu}:job", "holdfast", "list").says(0, "holdfast {eu}:job")
	})
}

func TestStatusShowsWaiters(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"--lease=30", "-x", "--permits=1", "--fair"} {
		t.Run(kind, func(t *testing.T) {
			h, _ := setUp(t)
			h.hold(kind, "job")
			h.run("status", "job").omits("Waiting")
			for range 2 {
				h.start("run", kind, "job", "true")
			}
			redistest.Eventually(t, "two waiters", func() bool { return decode[lockJSON](h.run("status", "--json", "job")).Waiting == 2 })
			h.run("status", "job").says(0, "Waiting: at least 2")
			h.run("list").says(0, " - 2 ")
		})
	}
}

func TestFinishedJob(t *testing.T) {
	h, _ := setUp(t)
	h.run("run", "--min-hold", "5m", "nightly", "true").want(0, "")
	h.run("status", "nightly").says(0, "State: finished", "(finished)", "s true")
	h.run("list").says(0, " finished ")
	if got := decode[lockJSON](h.run("status", "--json", "nightly")); !got.Locked || got.State != "finished" || got.Holders[0].State != "finished" {
		t.Errorf("got %+v, want a finished lock that is still taken", got)
	}
	h.run("unlock", "nightly").omits("waiting").says(0, "freed the mutex lock nightly")
	h.run("run", "-n", "nightly", "true").want(0, "")
}

func TestListUnderAPrefix(t *testing.T) {
	// A server that evicts has every side key.
	h, redis := setUp(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")
	const prefix = `a*[\?:`
	h.hold("--prefix", prefix, "--fence", "-s", "job")
	h.hold("--prefix", prefix, "--fair", "other")
	h.hold("--prefix", "ab", "job")
	if keys := redis.Strings(t, "KEYS", "holdfast_leases:*"); len(keys) == 0 {
		t.Fatal("the server has no record keys")
	}
	h.wantListed([]string{"job", "other"}, "--prefix", prefix)
	h.with("HOLDFAST_PREFIX="+prefix).wantListed([]string{"job"}, "j*")
	h.wantListed([]string{prefix + "job", prefix + "other", "abjob"})
	h.wantListed(nil, "--prefix", "a?")
}

func TestEvictedLock(t *testing.T) {
	h, redis := setUp(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")
	// Holders that are cut off cannot give the name back.
	link := proxy.Start(t, redis.Addr)
	for range 2 {
		h.hold("--url", link.URL(), "--permits=2", "--lease=5m", "job")
	}
	link.Blackhole()
	redis.Must(t, "DEL", "job") // which, like eviction, leaves the record
	h.run("status", "job").says(0, "State: held", "deleted or evicted", "unlock --force")
	h.run("list").says(0, " job")
	h.wantListed([]string{"job"}, "j*")
	h.wantListed([]string{"b"}, "--prefix", "jo")
	h.wantListed(nil, "other*")
	h.run("run", "-nv", "job", "true").says(1, "deleted or evicted")
	h.run("unlock", "--force", "job").says(0, "broke the lock job")
	h.run("run", "-n", "job", "true").want(0, "")
}

func TestDetachedHold(t *testing.T) {
	h, redis := setUp(t)
	m := harness.Dial(t, redis.URL()).Mutex("job", lock.Lease(10*time.Minute))
	ticket, err := harness.Take(t.Context(), t, m).Detach(t.Context())
	harness.Must(t, err)
	h.run("status", "job").says(0, "State: detached", "no process is at work")
	h.run("list").says(0, " detached ")
	harness.Equal(t, "the state", "detached", decode[lockJSON](h.run("status", "--json", "job")).Holders[0].State)

	h.run("unlock", "job").omits("waiting").says(0, "freed the mutex lock job, detached by")
	_, err = m.Resume(t.Context(), ticket)
	harness.WantErr(t, err, lock.ErrTicket)
	h.run("run", "-n", "job", "true").want(0, "")
}

func TestStatusShowsAPause(t *testing.T) {
	h, redis := setUp(t)
	witness := harness.Dial(t, redis.URL())
	harness.Take(t.Context(), t, witness.Mutex("other"))
	harness.Must(t, redis.Restart())
	var pause *lock.QuarantineError
	redistest.Eventually(t, "the quarantine", func() bool { return errors.As(witness.Ping(t.Context()), &pause) })

	h.run("status", "job").says(0, "State: free", "Paused: until ", "restart")
	got := decode[lockJSON](h.run("status", "--json", "job")).Quarantine
	if got == nil || !strings.Contains(got.Reason, "restart") || got.Until.Sub(pause.Until).Abs() > 5*time.Second {
		t.Errorf("got %+v, want %+v", got, pause)
	}
}

func TestStatusShowsWaitersInOrder(t *testing.T) {
	h, _ := setUp(t)
	h.hold("job")
	var pids []string
	for place := range 3 {
		pids = append(pids, fmt.Sprintf("/%d/", h.start("run", "job", "true").pid()))
		redistest.Eventually(t, "the waiter to be listed", func() bool { return len(decode[lockJSON](h.run("status", "--json", "job")).Waiters) > place })
	}
	got := decode[lockJSON](h.run("status", "--json", "job"))
	for place, pid := range pids {
		harness.Equal(t, "whether "+got.Waiters[place]+" is process "+pid, true, strings.Contains(got.Waiters[place], pid))
	}
	harness.Equal(t, "the count", 3, got.Waiting)
	h.run("status", "job").says(0, fmt.Sprintf("PLACE WAITER 1 %s 2 %s 3 %s", got.Waiters[0], got.Waiters[1], got.Waiters[2]))
}
