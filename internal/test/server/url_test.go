package server

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestURLNamesTheConnectionsIfItMay(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "user app on >pw ~* &* +@all -client")
	harness.Take(t.Context(), t, harness.Dial(t, redis.URL()+"?client_name=api&family=0").Mutex("a"))
	if list := redis.Must(t, "CLIENT", "LIST").Str; !strings.Contains(list, " name=api ") {
		t.Errorf("no connection is named api:\n%s", list)
	}
	harness.Take(t.Context(), t, harness.Dial(t, redis.Addr+",user=app,password=pw,name=api").Mutex("b"))
}

func TestUserFromTheURLGoesWithAPasswordFromCredentials(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{Password: "other", Lines: []string{"user app on >pw ~* &* +@all"}}.Start(t)
	config := lock.Config{Credentials: func(context.Context) (string, string, error) { return "", "pw", nil }}
	for _, url := range []string{"app@" + redis.Addr, "app:@" + redis.Addr, "app:stale@" + redis.Addr, redis.Addr + "?username=app"} {
		harness.Take(t.Context(), t, harness.DialWith(t, config, "redis://"+url).Mutex(url))
	}
}

func TestTimeoutsComeFromTheConfigAndThenTheURL(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	const h = time.Hour
	for _, test := range []struct {
		query                  string
		config, dial, exchange time.Duration
	}{
		{"?dial_timeout=1h", 0, h, conn.DefaultTimeout},
		{"?read_timeout=2h", 0, 2 * h, 2 * h},
		{"?dial_timeout=1h&read_timeout=2h", 0, h, 2 * h},
		{"?dial_timeout=1h&read_timeout=2h", 3 * h, 3 * h, 3 * h},
	} {
		deadlines := make(chan time.Time, 1)
		c, err := conn.Config{Timeout: test.config, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			deadline, _ := ctx.Deadline()
			select {
			case deadlines <- deadline:
			default:
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}}.Dial(t.Context(), redis.URL()+test.query)
		harness.Must(t, err)
		c.Close()
		harness.Equal(t, "the bound on an exchange", test.exchange, c.Timeout())
		harness.WantWithin(t, "the bound on a dial", time.Until(<-deadlines), test.dial-time.Minute, test.dial)
	}
}
