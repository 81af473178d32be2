package harness

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Site is where locks are kept.
type Site struct {
	URLs      []string             // independent deployments; only sets use more than the first
	Primaries []redistest.Endpoint // of them all
	Server    *redistest.Server    // the first of those that Servers started
}

// Servers starts a site of n independent real servers.
func Servers(t *testing.T, n int) (site Site) {
	t.Helper()
	for range n {
		server := redistest.Start(t)
		if site.Server == nil {
			site.Server = server
		}
		site.Add(server.Endpoint)
	}
	return site
}

// Add adds a deployment of one server.
func (site *Site) Add(server redistest.Endpoint) {
	site.URLs = append(site.URLs, server.URL())
	site.Primaries = append(site.Primaries, server)
}

// Scene starts a scene that has the site to itself. Its lock is called [Name].
func (site Site) Scene(t *testing.T) *Scene {
	return &Scene{T: t, Site: site, Redis: site.Primaries[0], Key: Name}
}

var scenes atomic.Int64

// Run runs a parallel subtest, with a lock name that is part of no other.
func (site Site) Run(t *testing.T, label string, test func(*Scene)) {
	t.Run(label, func(t *testing.T) {
		t.Parallel()
		s := site.Scene(t)
		s.Key = fmt.Sprintf("<%d>", scenes.Add(1))
		test(s)
	})
}

// Alone starts a parallel test on n real servers of its own.
func Alone(t *testing.T, n int) *Scene {
	t.Helper()
	t.Parallel()
	return Servers(t, n).Scene(t)
}

// Pair starts a parallel test on a real server of its own. A has the config,
// and reaches the server through A.Net. B reaches it directly.
func Pair(t *testing.T, config lock.Config) *Scene {
	t.Helper()
	t.Parallel()
	return SerialPair(t, config)
}

// SerialPair is Pair for tests that measure the whole process or keep it busy.
func SerialPair(t *testing.T, config lock.Config) *Scene {
	t.Helper()
	s := Servers(t, 1).Scene(t)
	s.A, s.B = s.ProxiedWith(config), s.Party()
	// With the scripts cached, a request that is held back runs when it arrives.
	s.Unlock(s.B.Take())
	return s
}

// OnRealServer runs a parallel test on a real server of its own, which A and B
// reach directly.
func OnRealServer(t *testing.T, test func(*Scene)) {
	test(Alone(t, 1).withTwoParties())
}

// OnBothServers is OnRealServer, and the same again on miniredis. It is for
// tests that do not depend on when keys expire.
func OnBothServers(t *testing.T, test func(*Scene)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) { OnRealServer(t, test) })
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		var site Site
		site.Add(redistest.StartNonEvictingMini(t).Endpoint)
		test(site.Scene(t).withTwoParties())
	})
}

func (s *Scene) withTwoParties() *Scene {
	s.A, s.B = s.Party(), s.Party()
	return s
}
