package harness

import (
	"context"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Party stands for one process. It has a client for each deployment of its site.
type Party struct {
	*lock.Client // the first of Clients
	Clients      []*lock.Client
	Net          *proxy.Proxy // the first of Proxies
	Proxies      []*proxy.Proxy

	scene *Scene
}

// Party returns a party that reaches the site directly.
func (s *Scene) Party() *Party {
	s.Helper()
	return s.PartyWith(lock.Config{})
}

// PartyWith is Party with a Config.
func (s *Scene) PartyWith(config lock.Config) *Party {
	s.Helper()
	return s.dial(config, s.URLs)
}

// Proxied returns a party that reaches each server through a proxy of its own.
func (s *Scene) Proxied() *Party {
	s.Helper()
	return s.ProxiedWith(lock.Config{})
}

// ProxiedWith is Proxied with a Config.
func (s *Scene) ProxiedWith(config lock.Config) *Party {
	s.Helper()
	var urls []string
	var proxies []*proxy.Proxy
	for _, server := range s.Primaries {
		link := proxy.Start(s, server.Addr)
		urls, proxies = append(urls, link.URL()), append(proxies, link)
	}
	p := s.dial(config, urls)
	p.Net, p.Proxies = proxies[0], proxies
	return p
}

func (s *Scene) dial(config lock.Config, urls []string) *Party {
	s.Helper()
	clients := dialAll(s, config, urls)
	return &Party{Client: clients[0], Clients: clients, scene: s}
}

// Take locks the scene's mutex, which must be free, for a new owner.
func (p *Party) Take(opts ...lock.Option) *lock.Held {
	p.scene.Helper()
	return p.scene.Take(p.Mutex(p.scene.Key, opts...))
}

// Wait starts the only waiter for the scene's mutex: see [Scene.Wait].
func (p *Party) Wait(opts ...lock.Option) *Waiter {
	p.scene.Helper()
	return p.scene.Wait(p.Mutex(p.scene.Key, opts...))
}

// Queue starts a waiter for the scene's mutex, and returns once its Lock is under
// way. It may not have its place yet, so tests of order belong in the simulation.
func (p *Party) Queue(ctx context.Context, opts ...lock.Option) *Waiter {
	p.scene.Helper()
	before := p.Stats().Waiters
	w := Wait(ctx, p.Mutex(p.scene.Key, opts...))
	redistest.Eventually(p.scene, "Lock to wait", func() bool { return p.Stats().Waiters > before })
	return w
}

// Die is, to the servers, the same as being killed: every connection closes and
// nothing more is heard.
func (p *Party) Die() {
	for _, link := range p.Proxies {
		link.Refuse()
	}
}

// Heal ends every fault of the party's proxies.
func (p *Party) Heal() {
	p.scene.Helper()
	for _, link := range p.Proxies {
		p.scene.Must(link.Heal())
	}
}

// Once sets a fault on each proxy. It returns the rule on the way to the first
// server, which every kind of lock uses.
func (p *Party) Once(match proxy.Match, action proxy.Action) *proxy.Rule {
	for _, link := range p.Proxies[1:] {
		link.Once(match, action)
	}
	return p.Net.Once(match, action)
}

// Count counts the party's requests to the first server that contain text.
func (p *Party) Count(text string) *proxy.Rule { return p.Net.On(proxy.Request(text), proxy.Pass) }
