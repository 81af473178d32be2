package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// startWithUser starts a server with an ACL user, and returns that user's URL.
func startWithUser(t *testing.T, rights string, lines ...string) (*redistest.Server, string) {
	t.Helper()
	redis := redistest.Start(t, append(lines, "user app on >s3cret "+rights)...)
	return redis, "redis://app:s3cret@" + redis.Addr
}

// wantWorkingAt is WantWorking with two new clients.
func wantWorkingAt(t *testing.T, config lock.Config, url string) {
	t.Helper()
	harness.WantWorking(t, harness.DialWith(t, config, url), harness.DialWith(t, config, url))
}

// dialError returns the error of a Dial, closing the client if there is one.
func dialError(t *testing.T, config lock.Config, url string) error {
	c, err := config.Dial(t.Context(), url)
	if err == nil {
		return c.Close()
	}
	return err
}

func TestPasswordIsCheckedAtDialAndNeverShown(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{Password: "s3cret"}.Start(t)
	for userinfo, code := range map[string]string{
		"":               "NOAUTH",
		":s3cret-typo@":  "WRONGPASS",
		"nobody:s3cret@": "WRONGPASS",
	} {
		err := dialError(t, lock.Config{}, "redis://"+userinfo+redis.Addr)
		wantCode(t, err, code)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the password is in %q", err)
		}
	}
	harness.WantWorking(t, harness.Dial(t, "redis://:s3cret@"+redis.Addr), harness.Dial(t, "redis://s3cret@"+redis.Addr))
}

// only returns a Config that can reach addr and nothing else.
func only(addr string) lock.Config {
	return lock.Config{Dialer: func(ctx context.Context, network, to string) (net.Conn, error) {
		if to != addr {
			return nil, fmt.Errorf("asked to dial %s", to)
		}
		return new(net.Dialer).DialContext(ctx, network, to)
	}}
}

func TestPasswordsWithPunctuation(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for _, mark := range []string{"+", "=", "/", "@", "#", "%", "?", ":", " ", "%41", "+=/@#%?"} {
		password := "1234" + mark + "s3cret"
		redis.Must(t, "ACL", "SETUSER", "app", "reset", "on", ">"+password, "~*", "+@all")

		escaped := url.URL{Scheme: "redis", User: url.UserPassword("app", password), Host: redis.Addr}
		if err := dialError(t, only(redis.Addr), escaped.String()); err != nil {
			t.Errorf("%q escaped: %v", password, err)
		}
		err := dialError(t, only(redis.Addr), "redis://app:"+password+"@"+redis.Addr)
		if err == nil {
			continue
		}
		text := strings.ReplaceAll(err.Error(), redis.Addr, "")
		if !strings.Contains(text, "password") || strings.Contains(text, "s3cret") || strings.Contains(text, "1234") {
			t.Errorf("%q raw: %q must name the cause and omit the secret", password, err)
		}
	}
}

func TestCredentialsReplaceThoseInTheURL(t *testing.T) {
	t.Parallel()
	redis, _ := startWithUser(t, "~* &* +@all", "requirepass other")
	config := lock.Config{Credentials: func(context.Context) (string, string, error) { return "app", "s3cret", nil }}
	wantWorkingAt(t, config, "redis://stale:stale@"+redis.Addr)

	errVault := errors.New("the vault is sealed")
	config.Credentials = func(context.Context) (string, string, error) { return "", "", errVault }
	harness.WantErr(t, dialError(t, config, redis.URL()), errVault)
}

func TestDatabasesHaveSeparateLocks(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.B.Take() // in database 0
	third := harness.Dial(s, s.A.Net.URL()+"/3")
	harness.WantWorking(s, third, harness.Dial(s, s.A.Net.URL()+"?db=3"))

	s.A.Net.Cut() // new connections select it too
	h := s.Take(third.Mutex(name))
	stored, err := s.Redis.Session([]string{"SELECT", "3"}, []string{"HEXISTS", name, h.ID()})
	if err != nil || stored.Int != 1 {
		s.Errorf("the lock is not in database 3 (%v)", err)
	}
	harness.WantFailure(s, dialError(t, lock.Config{}, s.Redis.URL()+"/99"), "out of range")
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{Unix: true, Password: "s3cret"}.Start(t)
	harness.WantWorking(t,
		harness.Dial(t, "unix://:s3cret@"+redis.Socket+"?db=2"),
		harness.Dial(t, redis.URL()+"/2"))
}

func TestCustomDialerMakesEveryConnection(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	// The URL's own address refuses, so nothing else can have dialled it.
	s.A.Net.Refuse()
	var asked atomic.Pointer[string]
	config := lock.Config{Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		asked.Store(&addr)
		return new(net.Dialer).DialContext(ctx, network, s.Redis.Addr)
	}}
	wantWorkingAt(t, config, s.A.Net.URL())
	if got := *asked.Load(); got != s.A.Net.Addr() {
		s.Errorf("the dialer was asked for %s, want %s", got, s.A.Net.Addr())
	}
}

func TestUserConfinedToAPrefixWithNoChannels(t *testing.T) {
	t.Parallel()
	_, url := startWithUser(t, "~app:* resetchannels +@all -@dangerous")
	wantWorkingAt(t, lock.Config{}, url)

	_, err := harness.Dial(t, url).Mutex("other:x").Lock(t.Context())
	wantCode(t, err, "NOPERM")
}

func TestLossIsReportedThoughTheSuccessorIsDenied(t *testing.T) {
	t.Parallel()
	server, url := startWithUser(t, "~app:* &* +@all") // which leaves out the fencing counter
	front := proxy.Start(t, server.Addr)
	tried := front.On(proxy.Request(proxy.Word("replace")), proxy.Pass)
	rival, c := harness.Dial(t, url), harness.Dial(t, strings.Replace(url, server.Addr, front.Addr(), 1))
	m := c.Mutex("app:x")
	// A successor is tried only within a few milliseconds of the holder's grant.
	redistest.Eventually(t, "a replacement to be denied", func() bool {
		other := harness.TakeEventually(t, rival.Mutex("app:x"))
		harness.AwaitNoChannels(t, server.Endpoint)
		holder := harness.Wait(t.Context(), m)
		harness.AwaitWaiter(t, server.Endpoint, "app:x")
		successor := harness.Wait(t.Context(), c.Mutex("app:x", lock.Fenced()))
		redistest.Eventually(t, "the successor to queue", func() bool { return c.Stats().Waiters == 2 })
		harness.Release(t, other)
		h := holder.Held(t)
		server.Must(t, "DEL", "app:x")
		harness.WantErr(t, h.Unlock(), lock.ErrLost)
		wantCode(t, successor.Err(t), "NOPERM")
		return tried.Fired()
	})
}

func TestUserWhoMayNotRunScriptsIsToldSo(t *testing.T) {
	t.Parallel()
	_, url := startWithUser(t, "~* &* +@all -evalsha -eval")
	_, err := harness.Dial(t, url).Mutex(name).Lock(t.Context())
	wantCode(t, err, "NOPERM")
}

func TestLocksWorkWithoutEachOptionalCommand(t *testing.T) {
	t.Parallel()
	optional := []string{"PUBLISH", "SUBSCRIBE", "CLIENT", "INFO", "SCRIPT", "HELLO", "TIME", "WAIT", "PING"}
	var removals []string
	for _, command := range optional {
		removals = append(removals, "rename-command "+command+` ""`)
		t.Run(command+" denied", func(t *testing.T) {
			t.Parallel()
			_, url := startWithUser(t, "~* &* +@all -"+command)
			wantWorkingAt(t, lock.Config{}, url)
		})
	}
	t.Run("all denied", func(t *testing.T) {
		t.Parallel()
		_, url := startWithUser(t, "~* &* +@all -"+strings.Join(optional, " -"))
		wantWorkingAt(t, lock.Config{}, url)
	})
	t.Run("all unknown", func(t *testing.T) {
		t.Parallel()
		wantWorkingAt(t, lock.Config{}, redistest.Start(t, removals...).URL())
	})
}

func TestFencedLockWithoutTheClockFailsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	redis, url := startWithUser(t, "~* &* +@all -TIME")
	_, err := harness.Dial(t, url).Mutex(name, lock.Fenced()).Lock(t.Context())
	harness.WantFailure(t, err, name)
	if keys := redis.Keys(t); len(keys) > 0 {
		t.Errorf("left behind: %q", keys)
	}
}
