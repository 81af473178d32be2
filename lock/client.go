package lock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/watchdog"
)

// NoReplicas is the [Config.Replicas] that turns replica confirmation off.
const NoReplicas = -1

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Timeout bounds a dial, and one exchange with Redis. The default is 3 s.
	Timeout time.Duration
	// Retries is how often a request is sent again during an outage, up to
	// 1.5 s apart. The default is 3; a negative number means never. Renewals,
	// and waiters that were told busy, go on regardless.
	Retries int
	// Replicas is how many replicas must confirm each grant and renewal. By
	// default, all that are in touch with the primary must.
	Replicas int

	// Credentials gives the login for each new connection, in place of the
	// URL's, so that it can rotate. SentinelCredentials does so for sentinels.
	Credentials, SentinelCredentials func(context.Context) (user, password string, err error)
	// Dialer opens connections. TLS is added on top of them.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)
	// TLS is a *tls.Config. Setting it turns TLS on, whatever the URL's scheme.
	TLS *conn.TLSConfig
	// Lazy lets Dial succeed while the server is away, as a member of a
	// [Quorum] may be.
	Lazy bool

	// Logger gets warnings, sampled. The default is slog.Default().
	Logger *slog.Logger
	// Listeners hear of each acquire, renewal, retry, loss and release.
	Listeners []watchdog.Listener
	// Defaults apply to every lock, before its own options.
	Defaults []Option
}

// Client takes locks on one deployment. A program needs only one.
type Client struct {
	conn     *conn.Client
	dog      *watchdog.Watchdog
	id       string // how each of its fields begins
	timeout  time.Duration
	retries  int
	defaults []Option

	open context.Context // ends at Close
	shut context.CancelFunc

	// mu guards what follows, and every queue, waiter and hold. It is never
	// held across I/O, or a call of the watchdog.
	mu       sync.Mutex
	changed  sync.Cond // a count below fell
	closing  bool      // no more waiters may join
	attempts int       // calls of Lock under way
	holds    int
	releases int // under way, with or without a caller
	serial   uint64
	queues   map[queueKey]*queue
	owned    map[ownedKey]*hold
	claims   map[ownedKey]chan struct{} // attempts at one; closed as each ends
	watched  map[string][]*hold
	waitTime watchdog.Histogram
}

// Dial connects with the default settings.
func Dial(ctx context.Context, url string) (*Client, error) {
	return Config{}.Dial(ctx, url)
}

// Dial connects to a server, a cluster or sentinels, such as:
//
//	redis://user:password@host:6379/0
//	rediss://seed1,seed2
//	redis+sentinel://:password@host1,host2,host3/name
//	unix:///run/redis.sock
func (config Config) Dial(ctx context.Context, url string) (*Client, error) {
	logger := cmp.Or(config.Logger, slog.Default())
	host, _ := os.Hostname() // only for people to read
	c := &Client{
		id:       fmt.Sprintf("%s/%d/%016x:", host, os.Getpid(), rand.Uint64()),
		timeout:  cmp.Or(config.Timeout, conn.DefaultTimeout),
		retries:  max(0, cmp.Or(config.Retries, 3)),
		defaults: slices.Clone(config.Defaults),
		queues:   map[queueKey]*queue{},
		owned:    map[ownedKey]*hold{},
		claims:   map[ownedKey]chan struct{}{},
		watched:  map[string][]*hold{},
	}
	c.changed.L = &c.mu
	c.open, c.shut = context.WithCancel(context.Background())
	c.dog = watchdog.New(c.timeout, logger, config.Listeners...)
	var err error
	c.conn, err = conn.Config{
		Timeout:             c.timeout,
		Replicas:            config.Replicas,
		Credentials:         config.Credentials,
		SentinelCredentials: config.SentinelCredentials,
		Dialer:              config.Dialer,
		TLS:                 config.TLS,
		Lazy:                config.Lazy,
		Warn:                func(msg string, err error) { logger.Warn("holdfast: "+msg, "err", err) },
		Disrupted:           c.dog.Hurry,
		Changed:             c.recheck,
	}.Dial(ctx, url)
	if err != nil {
		c.dog.Close(ErrClosed)
		return nil, fmt.Errorf("holdfast: %w", err)
	}
	return c, nil
}

// Shutdown fails all waiters, goes on renewing until every holder has unlocked,
// and then closes the client. If ctx ends first, it closes the client at once
// and returns ctx's error.
func (c *Client) Shutdown(ctx context.Context) error {
	c.failWaiters()
	err := c.await(ctx, func() bool { return c.attempts+c.holds == 0 })
	return cmp.Or(err, c.Close())
}

// Close fails all waiters and ends every hold's context, with [ErrClosed]. It
// gives releases that are under way one timeout to finish. Locks still held are
// left to run out, since their code may still be running. It returns nil.
func (c *Client) Close() error {
	c.failWaiters()
	c.shut()
	c.dog.Close(ErrClosed)
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	_ = c.await(ctx, func() bool { return c.attempts+c.releases == 0 })
	c.conn.Close()
	return nil
}

func (c *Client) failWaiters() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = true
	for _, q := range c.queues {
		q.failLocked(ErrClosed, true)
	}
}

// await waits until done, which reads the counts, is true.
func (c *Client) await(ctx context.Context, done func() bool) error {
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	c.mu.Lock()
	defer c.mu.Unlock()
	for !done() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		c.changed.Wait()
	}
	return nil
}

// grace is how long to wait for something that is usually quick, and that the
// caller can do without.
func (c *Client) grace() time.Duration { return c.timeout / 10 }
