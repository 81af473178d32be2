package lock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/monitor"
	"github.com/holdfast/holdfast/lock/internal/single"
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
	// Quarantine is the longest that a holder goes on without hearing from Redis. So
	// it also bounds the pause in grants after a restart or failover, which lasts for
	// the asking lock's lease if that is shorter. All clients of a deployment must use
	// the same. The default is the URL's, or else 2 minutes. A negative value means no
	// pause and no bound, and so allows a second holder.
	Quarantine time.Duration
	// TrustReplicas skips the pause after a failover to a replica, as Redisson does. If
	// the replica lacked a lock, there can be two holders. Restarts still pause.
	TrustReplicas bool
	// Strict pauses grants on a server that has just started, or whose past is unknown,
	// even if no client has seen an earlier one.
	Strict bool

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
	core     *single.Client
	prefix   string
	trace    Trace
	defaults []Option
	waiters  atomic.Int64
	failed   struct{ cancelled, busy, unavailable, other atomic.Uint64 }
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
	core, err := single.Dial(ctx, url, conn.Config{
		Timeout:             config.Timeout,
		Replicas:            config.Replicas,
		Quarantine:          config.Quarantine,
		TrustReplicas:       config.TrustReplicas,
		Strict:              config.Strict,
		Credentials:         config.Credentials,
		SentinelCredentials: config.SentinelCredentials,
		Dialer:              config.Dialer,
		TLS:                 config.TLS,
		Lazy:                config.Lazy,
	}, single.Settings{
		Retries:   max(0, cmp.Or(config.Retries, 3)),
		Log:       monitor.NewLog(cmp.Or(config.Logger, slog.Default())),
		Listeners: config.Listeners,
	})
	if err != nil {
		return nil, fmt.Errorf("holdfast: %w", fault.Classify(err))
	}
	if quarantine := core.Conn.Quarantine(); quarantine > 0 && quarantine < minLease {
		<-core.Close()
		return nil, fmt.Errorf("holdfast: a Quarantine is at least %v, or negative to turn it off, not %v", minLease, quarantine)
	}
	target, _ := conn.ParseURL(url) // Dial has checked it
	return &Client{core: core, prefix: cmp.Or(config.Prefix, target.KeyPrefix), trace: config.Trace, defaults: slices.Clone(config.Defaults)}, nil
}

// Ping returns nil if Redis answers, and could grant a lock with the client's
// default lease now. It is for readiness probes. During an outage or a
// quarantine, the error matches [ErrUnavailable].
func (c *Client) Ping(ctx context.Context) error {
	if !c.dialled() {
		return errZeroClient
	}
	err := ErrClosed
	if !c.core.Room.Closed() {
		err = c.core.Conn.Ping(ctx, c.Mutex("ping").lock.Length)
	}
	if err != nil {
		return fmt.Errorf("holdfast: %w", fault.Classify(err))
	}
	return nil
}

func (c *Client) dialled() bool { return c != nil && c.core != nil }
