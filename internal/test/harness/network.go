package harness

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/resp"
)

// Network is the network as some clients see it. Its Dial is a Config.Dialer
// that stands in for DNS and balancers, and puts a proxy before each server.
type Network struct {
	t        testing.TB
	allowed  atomic.Pointer[[]string] // the only servers in reach; nil means all
	refusing atomic.Bool

	mu     sync.Mutex
	names  map[string][]string // the servers behind a name; the first is next
	routes map[string]*proxy.Proxy
	sent   map[string]int // commands, by name
	dials  int
	closed bool
}

// NewNetwork returns a network in which every server is in reach.
func NewNetwork(t testing.TB) *Network {
	n := &Network{t: t, names: map[string][]string{}, routes: map[string]*proxy.Proxy{}, sent: map[string]int{}}
	t.Cleanup(n.close)
	return n
}

// Point sends new connections for name, a host:port, to these servers in turn.
// Open connections stay where they are.
func (n *Network) Point(name string, servers ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[name] = slices.Clone(servers)
}

// Dial connects to a name that was given to Point, or to a loopback address.
func (n *Network) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p, err := n.route(n.resolve(addr))
	if err != nil {
		return nil, err
	}
	if n.refusing.Load() {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	return new(net.Dialer).DialContext(ctx, network, p.Addr())
}

func (n *Network) resolve(name string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dials++
	servers := n.names[name]
	if len(servers) == 0 {
		return name
	}
	n.names[name] = append(servers[1:], servers[0])
	return servers[0]
}

// Route returns the proxy that carries the connections to a server.
func (n *Network) Route(server string) *proxy.Proxy {
	n.t.Helper()
	p, err := n.route(server)
	if err != nil {
		n.t.Fatal(err)
	}
	return p
}

func (n *Network) route(server string) (*proxy.Proxy, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || !strings.HasPrefix(server, "127.0.0.1:") {
		return nil, fmt.Errorf("no route to %s", server)
	}
	if p := n.routes[server]; p != nil {
		return p, nil
	}
	p, err := proxy.Launch(server)
	if err != nil {
		return nil, err
	}
	p.On(func(*proxy.Packet) bool { return !n.reaches(server) }, proxy.Blackhole)
	p.On(proxy.Request(""), n.count)
	n.routes[server] = p
	return p, nil
}

func (n *Network) count(pk *proxy.Packet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, name := range CommandsIn(pk) {
		n.sent[name]++
		n.sent[""]++
	}
}

// CommandsIn returns the names of the commands in a request.
func CommandsIn(pk *proxy.Packet) (names []string) {
	for in := resp.NewReader(bytes.NewReader(pk.Data)); ; {
		command, err := in.Read()
		if err != nil {
			return names
		}
		names = append(names, command.At(0).Str)
	}
}

// Commands returns how often a command has been sent. The empty name is any.
func (n *Network) Commands(name string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sent[name]
}

// Dials returns how often Dial has been called.
func (n *Network) Dials() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials
}

func (n *Network) reaches(server string) bool {
	allowed := n.allowed.Load()
	return allowed == nil || slices.Contains(*allowed, server)
}

// Confine silences old and new connections to every server but these.
func (n *Network) Confine(servers ...string) { n.allowed.Store(&servers) }

// Refuse closes every connection, and fails every Dial.
func (n *Network) Refuse() {
	n.refusing.Store(true)
	n.cut()
}

// Reset puts every server in reach again, and closes every connection.
func (n *Network) Reset() {
	n.allowed.Store(nil)
	n.refusing.Store(false)
	n.cut()
}

func (n *Network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.routes {
		p.Cut()
	}
}

func (n *Network) close() {
	n.mu.Lock()
	n.closed = true // so routes no longer changes
	n.mu.Unlock()
	for _, p := range n.routes {
		p.Close()
	}
}
