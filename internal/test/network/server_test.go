package network

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
	"github.com/holdfast/holdfast/watchdog"
)

// wantCode fails unless err is the server's refusal with this code.
func wantCode(t testing.TB, err error, code string) {
	t.Helper()
	harness.WantFailure(t, err)
	if got := conn.Code(err); got != code || !errors.As(err, new(resp.Error)) {
		t.Errorf("got %v (code %q), want the server's %s", err, got, code)
	}
}

func TestScriptCacheIsFlushedBeforeEveryStep(t *testing.T) {
	s := newScene(t, lock.Config{})
	s.net.On(proxy.Request("EVALSHA"), func(*proxy.Packet) {
		if _, err := s.redis.Do("SCRIPT", "FLUSH"); err != nil {
			s.Error(err)
		}
	})
	wantWorking(s.T, s.a, s.b)
	if retried := s.a.Stats().Retried; retried > 0 {
		s.Errorf("%d renewals failed", retried)
	}
}

func TestEmptyRestartTellsTheHolderAndAdmitsTheWaiter(t *testing.T) {
	s := newScene(t, lock.Config{})
	// Past its first check, nothing is due for this hold for twenty minutes.
	checked := s.net.On(proxy.ReplyTo(proxy.Word("HEXISTS")), proxy.Pass)
	h := s.take(s.a, lock.Fenced(), lock.Lease(time.Hour))
	s.await(checked)
	w := s.wait(s.b, lock.Fenced())
	harness.WantErr(s, s.redis.Restart(), nil)
	back := time.Now()

	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Deleted)
	next := w.Held(s)
	harness.WantWithin(s, "the time to recover", time.Since(back), 0, slack)
	if before, after := harness.Token(s, h), harness.Token(s, next); after <= before {
		s.Errorf("token %d came after %d", after, before)
	}
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.Release(s, next)
	wantWorking(s.T, s.a, s.b)
}

func TestHoldSurvivesARestartThatKeepsItsKey(t *testing.T) {
	s := newScene(t, lock.Config{})
	h := s.take(s.a, lock.Lease(3*lease))
	s.redis.Must(s, "SAVE")
	harness.WantErr(s, s.redis.Restart(), nil)

	awaitRenewal(s, s.a)
	harness.Release(s, h)
	s.wantFree()
}

func TestStoppedServerIsAnErrorAndNotBusy(t *testing.T) {
	s := newScene(t, lock.Config{})
	s.redis.Kill()
	_, dialErr := lock.Dial(s.ctx, s.redis.URL())
	harness.WantFailure(s, dialErr, s.redis.Addr, "refused")

	w := harness.Wait(s.ctx, s.b.Mutex("waited for"))
	_, tryErr := s.b.Mutex(name).TryLock(s.ctx)
	harness.WantFailure(s, tryErr, name, "refused")
	harness.WantFailure(s, w.Err(s), "waited for", "refused")
}

func TestLazyClientWorksOnceTheServerIsUp(t *testing.T) {
	s := newScene(t, lock.Config{})
	s.net.Refuse()
	lazy := harness.DialWith(s, lock.Config{Lazy: true}, s.net.URL())
	s.heal()
	wantWorking(s.T, lazy, s.b)
}

func TestFullMemoryStopsAcquiresOnly(t *testing.T) {
	s := newScene(t, lock.Config{})
	m, owner := s.a.Mutex(name, lock.Lease(lease)), lock.WithOwner(s.ctx)
	outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
	s.redis.Must(s, "CONFIG", "SET", "maxmemory", "1")

	for _, opts := range [][]lock.Option{nil, {lock.Fenced()}} {
		_, err := s.b.Mutex("another name", opts...).Lock(s.ctx)
		wantCode(s, err, "OOM")
	}
	harness.WantHeldFor(s, lease, outer)
	harness.Release(s, inner)
	s.wantCount(outer, 1)
	harness.Release(s, outer)
	if keys := s.redis.Strings(s, "KEYS", "*"); len(keys) > 0 {
		s.Errorf("left behind: %q", keys)
	}
}

func TestOtherPeoplesDataIsNeverTouched(t *testing.T) {
	s := newScene(t, lock.Config{})
	for _, create := range [][]string{
		{"SET", "string", "precious"},
		{"RPUSH", "list", "precious"},
		{"HSET", "profile", "name", "Ada", "visits", "3"},
		{"HSET", "stock", "apples", "3"},
	} {
		key, m := create[1], s.a.Mutex(create[1])
		s.redis.Must(s, create...)
		before := s.redis.Must(s, "DUMP", key).Str

		_, statusErr := m.Status(s.ctx)
		_, forceErr := m.ForceUnlock(s.ctx)
		errs := []error{statusErr, forceErr}
		if _, err := m.TryLock(s.ctx); create[0] != "HSET" {
			errs = append(errs, err)
		} else if err == nil { // any Hash may count as busy, as it does in Redisson
			s.Errorf("%s was locked", key)
		}
		for _, err := range errs {
			harness.WantErr(s, err, lock.ErrNotLock)
			harness.WantFailure(s, err, key)
		}
		if s.redis.Must(s, "DUMP", key).Str != before || s.redis.TTL(s, key) >= 0 {
			s.Errorf("%s was changed", key)
		}
	}
}

func TestOverwrittenLockFailsAloneInItsBatch(t *testing.T) {
	s := newScene(t, lock.Config{})
	before := harness.Take(s.ctx, s, s.a.Mutex("before", lock.Lease(lease)))
	h := s.take(s.a, lock.Lease(lease))
	after := harness.Take(s.ctx, s, s.a.Mutex("after", lock.Lease(lease)))
	s.redis.Must(s, "SET", name, "precious")

	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost)
	harness.WantHeldFor(s, lease, before, after)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	if s.redis.Must(s, "GET", name).Str != "precious" || s.redis.TTL(s, name) >= 0 {
		s.Error("the String was changed")
	}
}

func TestEvictionPolicyThatCanDropLocksIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	for policy, warnings := range map[string]int{"noeviction": 0, "volatile-lru": 1, "allkeys-lfu": 1} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t, "maxmemory 100mb", "maxmemory-policy "+policy)
			var logged harness.Log
			c := harness.DialWith(t, lock.Config{Logger: logged.Logger()}, redis.URL())
			wantWorking(t, c, c)
			if all := logged.Lines(""); len(all) != warnings || len(logged.Lines(policy)) != warnings {
				t.Errorf("want %d warnings that name the policy, got %q", warnings, all)
			}
		})
	}
}

func TestSlowRepliesWork(t *testing.T) {
	s := newScene(t, lock.Config{})
	s.net.On(proxy.ReplyTo(""), proxy.Delay(200*time.Millisecond))
	h := s.take(s.a, lock.Lease(lease))
	harness.WantHeldFor(s, 2*lease, h)
	harness.Release(s, h)
	wantWorking(s.T, s.b, s.a)
}

func TestMalformedReplyIsAnErrorAndEndsItsConnection(t *testing.T) {
	s := newSerialScene(t, lock.Config{Timeout: time.Minute, Retries: -1})
	for _, reply := range []string{
		"HTTP/1.1 400 Bad Request\r\n\r\n",
		"\x00\xff\x15\x03",
		"$2147483648\r\n",
		"*2147483648\r\n",
		strings.Repeat("*1\r\n", 10000),
		"+" + strings.Repeat("x", 100000),
	} {
		struck := make(chan *proxy.Conn, 1)
		s.net.Once(proxy.Request(acquire), func(pk *proxy.Packet) {
			struck <- pk.Conn
			proxy.Answer(reply)(pk)
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := harness.Wait(s.ctx, s.a.Mutex(name)).Err(s)
		runtime.ReadMemStats(&after)

		harness.WantErr(s, err, resp.ErrProtocol)
		if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20 {
			s.Errorf("%.20q cost %d bytes", reply, used)
		}
		c := <-struck
		redistest.Eventually(s, "the connection to end", func() bool { return !slices.Contains(s.net.Conns(), c) })
	}
	s.wantCount(harness.Wait(s.ctx, s.a.Mutex(name)).Held(s), 1)
}

func TestReplyOfTheWrongShapeGrantsNothing(t *testing.T) {
	s := newScene(t, lock.Config{Retries: -1})
	for _, reply := range []string{"+OK\r\n", ":1\r\n", "$-1\r\n", "*0\r\n", "*1\r\n$-1\r\n", "*1\r\n*0\r\n", "*1\r\n+OK\r\n"} {
		s.net.Once(proxy.Request(acquire), proxy.Answer(reply))
		if _, err := s.a.Mutex(reply).TryLock(s.ctx); err == nil || errors.Is(err, lock.ErrBusy) {
			s.Errorf("%q gave %v, want a failure", reply, err)
		}
	}
}
