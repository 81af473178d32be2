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
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/watchdog"
)

// NoReplicas is the [Config.Replicas] that turns replica confirmation off.
const NoReplicas = -1

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Prefix goes before every name to make its key, as with Redisson's NameMapper.
	Prefix string
	// Timeout bounds a dial, and one exchange with Redis. The default is the
	// URL's, or else 3 s.
	Timeout time.Duration
	// Retries is how often a request is sent again during an outage, up to
	// 1.5 s apart. The default is 3; a negative number means never. Renewals,
	// releases, and waiters that Redis has answered, go on regardless.
	Retries int
	// Replicas is how many replicas must confirm each grant and renewal. By
	// default, every one that could replace the primary must.
	Replicas int
	// Quarantine is the longest that grants pause after Redis may have lost
	// writes, as in a restart. The pause is about the asking lock's lease, so
	// that earlier holders have stopped; set this to cover your longest lease.
	// The default is 30 s; a negative value means no pause.
	Quarantine time.Duration

	// Credentials gives the login for each new connection, in place of the
	// URL's, so that it can rotate. SentinelCredentials does so for sentinels.
	Credentials, SentinelCredentials func(context.Context) (user, password string, err error)
	// Dialer opens connections. TLS is added on top of them.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)
	// TLS is a *tls.Config. Setting it turns TLS on, whatever the URL's scheme.
	TLS *conn.TLSConfig
	// Lazy lets Dial succeed while the server is unreachable, as a member of a
	// [Quorum] may be.
	Lazy bool

	// Logger gets warnings, sampled. The default is slog.Default().
	Logger *slog.Logger
	// Listeners hear of each acquire, renewal, retry, loss and release.
	Listeners []watchdog.Listener
	// Trace hears of each wait and each hold, on the caller's goroutine.
	Trace Trace
	// Defaults apply to every lock, before its own options.
	Defaults []Option
}

// Client takes locks on one deployment. A program needs only one.
type Client struct {
	conn     *conn.Client
	dog      *watchdog.Watchdog
	id       string // how each of its fields begins
	prefix   string
	timeout  time.Duration
	retries  int
	trace    Trace
	defaults []Option
	epoch    time.Time
	serial   atomic.Uint64

	lifecycle
	spareAttempts, spareQueues sync.Pool
	retrier                    retrier
	sweeper                    sweeper
	held                       tracker // keys that it holds
	awaited                    tracker // keys that it waits for or watches

	quorums atomic.Int64 // awaited or held, with a member on this client

	recordsAgainAt atomic.Int64 // by now
	recordWarning  sync.Once

	// mu guards what follows, and each queue's machine. The loss signal never
	// takes it.
	mu       sync.Mutex
	queues   map[queueKey]*queue
	waitTime watchdog.Histogram
	failed   Failures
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
//
// Its error matches [ErrUnavailable] if trying again may help.
func (config Config) Dial(ctx context.Context, url string) (*Client, error) {
	host, _ := os.Hostname()        // only for people to read
	target, _ := conn.ParseURL(url) // Dial, below, reports a bad one
	c := &Client{
		dog:      watchdog.New(cmp.Or(config.Logger, slog.Default()), config.Listeners...),
		id:       fmt.Sprintf("%s/%d/%016x:", host, os.Getpid(), rand.Uint64()),
		prefix:   cmp.Or(config.Prefix, target.KeyPrefix),
		retries:  max(0, cmp.Or(config.Retries, 3)),
		trace:    config.Trace,
		defaults: slices.Clone(config.Defaults),
		epoch:    time.Now(),
		queues:   map[queueKey]*queue{},
	}
	c.spareAttempts.New = func() any { return &attempt{} }
	c.startLifecycle()
	var err error
	c.conn, err = conn.Config{
		Timeout:             config.Timeout,
		Replicas:            config.Replicas,
		Quarantine:          config.Quarantine,
		Credentials:         config.Credentials,
		SentinelCredentials: config.SentinelCredentials,
		Dialer:              config.Dialer,
		TLS:                 config.TLS,
		Lazy:                config.Lazy,
		Warn:                func(msg string, err error) { c.dog.Warn("holdfast: "+msg, "err", err) },
		InUse:               c.inUse,
		Disrupted:           c.disrupted,
		Changed:             c.keyChanged,
	}.Dial(ctx, url)
	if err != nil {
		c.dog.Close(ErrClosed)
		c.dog.Wait()
		return nil, fmt.Errorf("holdfast: %w", classify(err))
	}
	c.timeout = c.conn.Timeout()
	return c, nil
}

// Ping returns nil if Redis answers, and could grant a lock with the client's
// default lease now. It is for readiness probes. During an outage or a
// quarantine, the error matches [ErrUnavailable].
func (c *Client) Ping(ctx context.Context) error {
	if !c.dialled() {
		return errZeroClient
	}
	err := context.Cause(c.accepting)
	if err == nil {
		err = c.conn.Ping(ctx, c.Mutex("ping").terms.Length)
	}
	if err != nil {
		return fmt.Errorf("holdfast: %w", classify(err))
	}
	return nil
}

func (c *Client) dialled() bool { return c != nil && c.conn != nil }

// inUse reports whether the client holds, awaits or watches anything.
func (c *Client) inUse() bool {
	return c.attempts.Load()+c.holds.Load()+c.quorums.Load() > 0 || !c.awaited.empty()
}

// disrupted renews at once the leases whose connections broke or moved.
func (c *Client) disrupted(affected func(key string) bool) {
	c.dog.Hurry(func(name string) bool { return affected(c.prefix + name) })
	c.awaited.notify("") // a waiter that relies on tracking would not learn of the outage
}

// now is the time as the machines count it.
func (c *Client) now() time.Duration { return time.Since(c.epoch) }

// grace is how long to wait for something that is usually quick, and that the
// caller can do without.
func (c *Client) grace() time.Duration { return min(c.timeout, conn.DefaultTimeout) / 10 }
