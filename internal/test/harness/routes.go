package harness

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// Routes has a proxy for each server's address, for deployments whose servers
// announce their own addresses.
type Routes map[string]*proxy.Proxy

// StartRoutes starts a proxy for each server.
func StartRoutes(t testing.TB, servers ...*redistest.Server) Routes {
	r := Routes{}
	for _, s := range servers {
		r[s.Addr] = proxy.Start(t, s.Addr)
	}
	return r
}

// Dial is a Config.Dialer that goes through the proxies.
func (r Routes) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p, ok := r[addr]
	if !ok {
		return nil, fmt.Errorf("no route to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, p.Addr())
}
