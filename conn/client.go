// Package conn reaches Redis: one server, a primary behind sentinels, or a
// cluster. It knows no locks; programs use it through package lock.
//
// Concurrent calls share connections, writes and script runs. A reply reaches
// only the call that asked for it, since a connection is dropped at its first
// error. Every call ends within about two timeouts. A call is sent again only
// if the server said that it did not run; other retries are the caller's.
// Calls are not kept in order.
//
// A grant or a renewal is sent only under a permit, and ends without an error only
// if it counts. Package term has the rules for that, and says why they are safe.
// guard.go, beat.go, marker.go and handover.go get the permits, and admit.go
// applies them. The rest of the package cannot make a write count.
//
// The client's mutex is taken before a pool's. Neither is held across I/O or a
// callback.
//
// A [Client] is safe for concurrent use.
package conn

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// The defaults of [Config.Timeout] and [Config.Quarantine].
const (
	DefaultTimeout    = 3 * time.Second
	DefaultQuarantine = 2 * time.Minute
)

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Timeout bounds a dial, and one exchange with the server.
	Timeout time.Duration
	// Replicas is how many replicas must confirm a write: as many as the
	// primary has if it is 0, and none if it is negative.
	Replicas int
	// Quarantine is the longest lease that a quarantine waits for: two minutes if
	// it is 0. If it is negative, there is no quarantine.
	Quarantine time.Duration
	// TrustReplicas skips the quarantine on a promoted replica that continues
	// its predecessor's history, at the risk of a second holder.
	TrustReplicas bool
	// Strict assumes nothing of a server that is met for the first time.
	Strict bool
	// Credentials and SentinelCredentials are asked for each new connection,
	// in place of the URL's login.
	Credentials, SentinelCredentials func(context.Context) (user, password string, err error)
	// Dialer opens connections. TLS is added on top of them.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)
	// TLS turns TLS on, whatever the URL's scheme.
	TLS *TLSConfig
	// Lazy lets Dial succeed while the server is away.
	Lazy bool

	// InUse reports whether anything depends on the deployment between calls. If
	// so the client watches it closely; if not, or if InUse is nil, it is quiet.
	InUse func() bool
	// Warn hears of each quarantine, and once of each condition that weakens a
	// guarantee. It must not block.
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
	rules  term.Rules
	epoch  time.Time // from which package term's times count

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	view      atomic.Pointer[view] // never nil
	refreshes chan struct{}        // asks for an early one
	splitKeys atomic.Bool          // a server has refused a script run with unrelated keys
	calls     sync.Pool            // of *Call; a client's own, as their channels belong to its synctest bubble
	pauses    pauses
	warned    sync.Map // of messages

	mu     sync.Mutex // guards changes of the view, the maps, and each node's subscriber
	nodes  map[endpoint]*node
	topics map[string]*topic
}

// Dial connects to the deployment at url and learns its layout. On a server
// that has just started, it also waits briefly for word that this
// was a restart.
func (config Config) Dial(ctx context.Context, url string) (*Client, error) {
	target, err := ParseURL(url)
	if err != nil {
		return nil, err
	}
	if err := config.apply(&target); err != nil {
		return nil, err
	}
	config.fillCallbacks()
	c := &Client{
		config:    config,
		target:    target,
		rules:     config.rules(),
		epoch:     time.Now(),
		refreshes: make(chan struct{}, 1),
		nodes:     map[endpoint]*node{},
		topics:    map[string]*topic{},
	}
	c.calls.New = func() any { return &Call{client: c, done: make(chan bool, 2)} }
	c.ctx, c.cancel = context.WithCancel(context.Background())
	start := &topology.View{Seeds: target.Addrs}
	if target.Master != "" {
		start.Mode = Sentinel
	}
	c.view.Store(&view{View: start, replaced: make(chan struct{})})

	ready := make(chan error, 1)
	c.goroutines.Go(func() { c.keepRefreshing(ready) })
	select {
	case err = <-ready:
	case <-ctx.Done():
		if len(c.view.Load().Primaries) == 0 { // or else calls can do the rest of the waiting
			err = context.Cause(ctx)
		}
	}
	if err = dialError(err, config.TLS != nil); err != nil && (!config.Lazy || !Transient(err)) {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (config *Config) fillCallbacks() {
	if config.Dialer == nil {
		config.Dialer = new(net.Dialer).DialContext // has TCP keepalive on
	}
	if config.InUse == nil {
		config.InUse = func() bool { return false }
	}
	if config.Warn == nil {
		config.Warn = func(string, error) {}
	}
	if config.Disrupted == nil {
		config.Disrupted = func(func(string) bool) {}
	}
	if config.Changed == nil {
		config.Changed = func(string) {}
	}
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
// goroutine switches. So it may block, until ctx ends.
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
	v := c.view.Load()
	i, err := v.owner(call.key)
	if err != nil {
		c.requestRefresh()
		call.end(resp.Value{}, err)
		return nil
	}
	return v.pool(i, call.class)
}

// Ping returns nil if every primary answers, and could grant a lease of that
// length now.
func (c *Client) Ping(ctx context.Context, lease time.Duration) error {
	v := c.view.Load()
	if _, err := v.owner(""); len(v.Primaries) == 0 {
		return err
	}
	var calls []*Call
	for i := range v.Primaries {
		if v.Serves(&v.Primaries[i]) {
			call := c.NewCommand(Plain, "", "PING")
			call.Lease = lease
			v.pool(i, Plain).push(call)
			calls = append(calls, call)
		}
	}
	for _, call := range calls {
		if !call.Wait(ctx) {
			return context.Cause(ctx)
		}
		if Transient(call.Err) || errors.Is(call.Err, ErrClosed) { // a refusal of PING is an answer
			return call.Err
		}
	}
	return nil
}

// Command runs one command on the primary at addr. An error reply is its error.
func (c *Client) Command(ctx context.Context, addr string, args ...string) (resp.Value, error) {
	v := c.view.Load()
	i := v.indexAt(addr)
	if i < 0 {
		return resp.Value{}, errors.New("no primary at " + addr)
	}
	call := c.NewCommand(Plain, "", args...)
	v.pool(i, Plain).push(call)
	if !call.Wait(ctx) {
		return resp.Value{}, context.Cause(ctx)
	}
	defer call.Free()
	return call.Reply, call.Err
}

// Quarantine returns the setting in force: the Config's, or else the URL's, or
// else [DefaultQuarantine]. It is negative if there is no quarantine.
func (c *Client) Quarantine() time.Duration { return c.config.Quarantine }

func (c *Client) warnOnce(msg string, err error) {
	if _, again := c.warned.LoadOrStore(msg, true); !again {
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
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
