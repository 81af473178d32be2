// Package conn reaches Redis: one server, a primary behind sentinels, or a
// cluster. It knows no locks; programs use it through package lock.
//
// Concurrent calls share connections, writes and script runs. A reply reaches
// only the call that asked for it, since a connection is dropped at its first
// error. Every call ends within about two timeouts. A call is sent again only
// if the server said that it did not run; other retries are the caller's.
// Calls are not kept in order.
//
// A [Client] is safe for concurrent use.
package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// DefaultTimeout is the default of [Config.Timeout].
const DefaultTimeout = 3 * time.Second

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Timeout bounds a dial, and one exchange with the server.
	Timeout time.Duration
	// Replicas is how many replicas must confirm a write: as many as the
	// primary has if it is 0, and none if it is negative.
	Replicas int
	// Quarantine is the longest quarantine: 30 s if it is 0, and none if it is
	// negative.
	Quarantine time.Duration
	// Credentials and SentinelCredentials are asked for each new connection,
	// in place of the URL's login.
	Credentials, SentinelCredentials func(context.Context) (user, password string, err error)
	// Dialer opens connections. TLS is added on top of them.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)
	// TLS turns TLS on, whatever the URL's scheme.
	TLS *TLSConfig
	// Lazy lets Dial succeed while the server is away.
	Lazy bool

	// Warn hears, once each, of conditions that weaken a lock.
	Warn func(msg string, err error)
	// Disrupted hears that the connections for some keys broke, or that those
	// keys moved to another primary. It must not block.
	Disrupted func(affected func(key string) bool)
	// Changed hears that a key read on the Tracked pool may have changed since.
	// The empty key stands for all of them. It must not block.
	Changed func(key string)

	dialTimeout time.Duration // bounds a dial and its login; see apply
}

// Client is a pool of connections to one deployment.
type Client struct {
	config Config
	target Target

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	view    atomic.Pointer[view] // never nil
	refresh chan struct{}        // asks for an early survey
	mixKeys atomic.Bool          // one script run may take unrelated keys
	noWait  atomic.Bool          // WAIT is denied
	calls   sync.Pool            // of *Call; a client's own, as their channels belong to its synctest bubble
	warned  sync.Map             // of messages

	mu     sync.Mutex // guards the maps, and each node's subscriber
	nodes  map[string]*node
	topics map[string]*topic
}

// Dial connects to the deployment at url and learns its layout.
func (config Config) Dial(ctx context.Context, url string) (*Client, error) {
	target, err := ParseURL(url)
	if err != nil {
		return nil, err
	}
	if err := config.apply(&target); err != nil {
		return nil, err
	}
	if config.Dialer == nil {
		config.Dialer = new(net.Dialer).DialContext // has TCP keepalive on
	}
	if config.Disrupted == nil {
		config.Disrupted = func(func(string) bool) {}
	}
	if config.Changed == nil {
		config.Changed = func(string) {}
	}
	c := &Client{
		config:  config,
		target:  target,
		refresh: make(chan struct{}, 1),
		nodes:   map[string]*node{},
		topics:  map[string]*topic{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.view.Store(&view{})

	first := make(chan error, 1)
	c.spawn("topology", func() { c.follow(first) })
	select {
	case err = <-first:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if away := Transient(err) && Code(err) == ""; err != nil && (!config.Lazy || !away) {
		c.Close()
		if op := new(net.OpError); away && (!errors.As(err, &op) || op.Op != "dial") {
			err = fmt.Errorf("%w (use rediss:// if the server has TLS, and redis:// if not)", err)
		}
		return nil, err
	}
	return c, nil
}

// Close drops every connection. Calls still under way end soon, with an error.
func (c *Client) Close() {
	c.mu.Lock() // so that no subscriber starts after this
	c.cancel()
	c.mu.Unlock()
	c.goroutines.Wait()
}

// Start sends a call. Learn its outcome by [Call.Wait].
//
// On an idle connection, Start does the exchange itself, which saves two
// goroutine switches. So it may block, though only briefly if ctx can end.
func (c *Client) Start(ctx context.Context, call *Call) {
	if p := c.route(call); p != nil && !p.sendInline(ctx, call) {
		p.push(call)
	}
}

// Send is Start without blocking. The outcome goes to receiver, as with
// [Call.Then], perhaps before Send returns. If receiver is nil, use Wait.
func (c *Client) Send(call *Call, receiver func(*Call)) {
	if receiver != nil {
		call.Then(receiver)
	}
	if p := c.route(call); p != nil {
		p.push(call)
	}
}

// route returns the pool for call. If there is none, it ends the call.
func (c *Client) route(call *Call) *pool {
	p, err := c.view.Load().owner(call.key)
	if err != nil {
		c.resurvey()
		call.end(resp.Value{}, err)
		return nil
	}
	return p.pool([]*Call{call})
}

// Unreachable returns for how long calls to key's primary have had no answer.
// It is 0 if the last one had.
func (c *Client) Unreachable(key string) time.Duration {
	if n := c.view.Load().nodeOf(key); n != nil {
		if since := n.silentSince.Load(); since != nil {
			return time.Since(*since)
		}
	}
	return 0
}

// Ping returns nil if every primary answers, and could grant a lease of that
// length now.
func (c *Client) Ping(ctx context.Context, lease time.Duration) error {
	v := c.view.Load()
	if len(v.primaries) == 0 {
		_, err := v.owner("")
		return err
	}
	for _, p := range v.primaries {
		call := c.NewCommand(Plain, "", "PING")
		call.Lease = lease
		p.node.pools[Plain].push(call)
		if !call.Wait(ctx) {
			return context.Cause(ctx)
		}
		if call.Err != nil && Code(call.Err) != "NOPERM" {
			return call.Err
		}
	}
	return nil
}

// Command runs one command on the primary at addr. An error reply is its error.
func (c *Client) Command(ctx context.Context, addr string, args ...string) (resp.Value, error) {
	p := c.view.Load().primaryAt(addr)
	if p == nil {
		return resp.Value{}, errors.New("no primary at " + addr)
	}
	return p.node.command(ctx, args...)
}

// spawn runs f in a goroutine that Close waits for, and that profiles show by
// its role.
func (c *Client) spawn(role string, f func()) {
	c.goroutines.Go(func() {
		pprof.Do(c.ctx, pprof.Labels("holdfast", role), func(context.Context) { f() })
	})
}

func (c *Client) warnOnce(msg string, err error) {
	if _, again := c.warned.LoadOrStore(msg, true); !again && c.config.Warn != nil {
		c.config.Warn(msg, err)
	}
}

// signal wakes the reader of a channel that has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
