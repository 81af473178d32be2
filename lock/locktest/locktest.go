// Package locktest is for unit tests of code that takes locks. It gives each test
// a real [lock.Client] on an embedded miniredis of its own, whose keys expire in
// real time, and one call for each thing that can go wrong.
//
//	c := locktest.New(t)
//	c.Busy("orders:42")
//	err := ship(ctx, c.Client, 42)
//
// It is the only part of holdfast that imports anything but the standard library.
// Under testing/synctest, call [New] inside the bubble. Leases then follow its clock.
package locktest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/mini"
	"github.com/holdfast/holdfast/lock"
)

// patience bounds each wait for something that is sure to happen.
const patience = 20 * time.Second

// Client is a [lock.Client] whose server the test controls. Its methods may be
// called from any goroutine, and fail the test if they cannot do their job.
type Client struct {
	*lock.Client

	t      testing.TB
	url    func() string
	other  *lock.Client // stands for other processes, so no outage reaches it
	link   link
	census census
}

// New returns a client with default settings. It and its server are closed when
// the test ends.
func New(t testing.TB) *Client {
	t.Helper()
	return NewWith(t, lock.Config{})
}

// NewWith is New with a Config, whose Dialer it replaces. By default, warnings go
// to the test's log, and there are no retries, so that an outage shows at once.
// Quarantine is off by default, since this server never restarts.
func NewWith(t testing.TB, config lock.Config) *Client {
	t.Helper()
	redis, err := mini.RunInMemory(new(tracking).hook)
	if err != nil {
		t.Fatalf("locktest: %v", err)
	}
	t.Cleanup(redis.Close)

	c := &Client{t: t, link: link{server: redis.Server()}}
	c.url = sync.OnceValue(c.listen)
	direct := &link{server: redis.Server()}
	config.Quarantine = cmp.Or(config.Quarantine, -1)
	c.other = c.dial(lock.Config{Prefix: config.Prefix, Quarantine: -1, Dialer: direct.dial, Logger: slog.New(slog.DiscardHandler)})
	config.Dialer = c.link.dial
	config.Listeners = append(slices.Clip(config.Listeners), c.census.count)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	config.Retries = cmp.Or(config.Retries, -1)
	c.Client = c.dial(config)
	return c
}

func (c *Client) dial(config lock.Config) *lock.Client {
	c.t.Helper()
	client, err := config.Dial(c.t.Context(), "redis://locktest")
	if err != nil {
		c.t.Fatalf("locktest: %v", err)
	}
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// URL returns the server's address, for code that dials by itself.
// [Client.Outage] does not reach such clients. Under testing/synctest it fails
// the test, since a socket would stop the bubble's clock.
func (c *Client) URL() string { return c.url() }

// listen opens a loopback port to the server, and returns its URL.
func (c *Client) listen() string {
	// Only a bubble's time has no monotonic reading for Round to drop.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal would ignore that reading
		c.t.Errorf("locktest: URL needs a socket, which does not work under testing/synctest")
		return ""
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Errorf("locktest: %v", err)
		return ""
	}
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			c.link.server.ServeConn(socket)
		}
	})
	c.t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
	})
	return "redis://" + listener.Addr().String()
}

// Busy has another process hold name, which must be free, until free is called or
// the test ends. That keeps out every kind of lock. The options are the holder's,
// such as a [lock.Note].
func (c *Client) Busy(name string, opts ...lock.Option) (free func()) {
	c.t.Helper()
	h, err := c.other.Mutex(name, opts...).TryLock(context.Background())
	if err != nil {
		c.t.Errorf("locktest: Busy: %v", err)
	}
	return func() { _ = h.Unlock() } // it may have been lost or revoked
}

// Lose deletes the lock called name, which must be held, and returns once this
// client's holders have been told: their contexts end with [lock.ErrLost]. It
// cannot tell them during an outage.
func (c *Client) Lose(name string) {
	c.t.Helper()
	granted := c.Stats().Acquired
	c.await("the client's events", func() bool { return c.census.total() >= granted })
	begun, _ := c.census.of(name)

	status, err := c.other.Mutex(name).ForceUnlock(context.Background())
	if err != nil {
		c.t.Errorf("locktest: Lose: %v", err)
	} else if !status.Locked() {
		c.t.Errorf("locktest: Lose: nobody holds %q", name)
	}
	c.await("the holders to be told", func() bool {
		_, ended := c.census.of(name)
		return ended >= begun
	})
}

// Outage cuts the client off from its server until end is called. Meanwhile its
// calls give [lock.ErrUnavailable], and a hold is lost if most of its lease
// passes. end returns once the client has reached the server again.
func (c *Client) Outage() (end func()) {
	c.link.cut()
	return sync.OnceFunc(func() {
		if c.link.mend() {
			c.await("the client to reconnect", c.connected)
		}
	})
}

func (c *Client) connected() bool {
	return !errors.Is(c.Ping(context.Background()), lock.ErrUnavailable)
}

func (c *Client) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Errorf("locktest: waited %v for %s", patience, what)
			return
		}
	}
}
