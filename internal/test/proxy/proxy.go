// Package proxy is a loopback TCP proxy that injects faults.
//
// Some faults strike the whole proxy: [Proxy.Cut], [Proxy.Refuse] and
// [Proxy.Blackhole]. The rest are rules, each a [Match] and an [Action]:
//
//	p.Once(proxy.ReplyTo(proxy.Word("acquire")), proxy.Cut)
//	late := p.On(proxy.Request("SUBSCRIBE"), proxy.Hold) // until late.Remove()
//
// The proxy knows no protocol, so it also carries TLS and replication. Rules
// see what one read returned, which on loopback is what one write sent unless
// that was very large. Everything is safe for concurrent use.
package proxy

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/test/redistest/port"
)

// Proxy forwards connections to a target.
type Proxy struct {
	port    *port.Port
	workers sync.WaitGroup

	mu       sync.Mutex
	listener *net.TCPListener // nil while refusing
	target   string
	conns    map[*Conn]struct{}
	accepted int
	rules    []*Rule
}

// T is the part of testing.TB that [Start] needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Start runs a proxy to target, a host:port, for the length of a test.
func Start(t T, target string) *Proxy {
	t.Helper()
	p, err := Launch(target)
	if err != nil {
		t.Fatalf("starting a proxy: %v", err)
	}
	t.Cleanup(p.Close)
	return p
}

// Launch runs a proxy to target. The caller must Close it.
func Launch(target string) (*Proxy, error) {
	reserved, err := port.Reserve()
	if err != nil {
		return nil, err
	}
	p := &Proxy{port: reserved, target: target, conns: map[*Conn]struct{}{}}
	if err := p.Heal(); err != nil {
		reserved.Release()
		return nil, err
	}
	return p, nil
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.port.Addr() }

// URL returns the proxy's address as a redis:// URL.
func (p *Proxy) URL() string { return "redis://" + p.Addr() }

// Retarget sends new connections elsewhere. Open ones stay where they are.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Conns returns the open connections.
func (p *Proxy) Conns() []*Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

// Accepted returns the number of connections there have ever been.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Cut closes every open connection.
func (p *Proxy) Cut() {
	for _, c := range p.Conns() {
		c.Cut()
	}
}

// Refuse closes every open connection and refuses new ones until Heal.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	if p.listener != nil {
		stopListening(p.listener)
		p.listener = nil
	}
	p.mu.Unlock()
	p.Cut()
}

// Blackhole lets nothing through, not even a FIN, on old or new connections.
// After Heal what was sent arrives late, as TCP would have it; call Cut first
// to lose it instead.
func (p *Proxy) Blackhole() *Rule { return p.On(Any, Hold) }

// Heal removes every rule and accepts connections again.
func (p *Proxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		r.Remove()
	}
	p.rules = nil
	if p.listener != nil {
		return nil
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(p.Addr())))
	if err != nil {
		return err
	}
	p.listener = listener
	p.workers.Go(func() { p.accept(listener) })
	return nil
}

// Close ends the proxy and waits for its goroutines.
func (p *Proxy) Close() {
	p.Refuse()
	p.workers.Wait()
	p.port.Release()
}

func (p *Proxy) accept(listener *net.TCPListener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.serve(listener, client) })
	}
}

func (p *Proxy) serve(listener *net.TCPListener, client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	c := newConn(client, server)
	defer c.Cut()

	p.mu.Lock()
	if p.listener != listener { // Refuse came first
		p.mu.Unlock()
		return
	}
	p.conns[c] = struct{}{}
	p.accepted++
	p.mu.Unlock()

	c.relay(p.apply)

	p.mu.Lock()
	delete(p.conns, c)
	p.mu.Unlock()
}
