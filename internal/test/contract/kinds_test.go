package contract

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// maker makes a party's handle on a name.
type maker func(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex

func mutex(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return p.Mutex(name, opts...)
}

func fair(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return p.Mutex(name, append(opts, lock.Fair())...)
}

func reader(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return p.RWMutex(name, opts...).Reader()
}

func writer(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return p.RWMutex(name, opts...).Writer()
}

func semaphore(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return p.Semaphore(name, 1, opts...)
}

func all(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	return lock.All(mutex(p, name+"a", opts...), writer(p, name+"b", opts...), semaphore(p, name+"c", opts...))
}

func quorum(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
	var members []*lock.Mutex
	for _, c := range p.Clients {
		members = append(members, c.Mutex(name, opts...))
	}
	return lock.Quorum(members...)
}

// kind is one member of the family.
type kind struct {
	label  string
	own    maker
	rival  maker       // a lock that own excludes, and that excludes own
	stored []lock.Kind // what Status calls it, or a set's members
	set    bool
}

var kinds = []kind{
	{label: "mutex", own: mutex, rival: mutex, stored: []lock.Kind{lock.KindMutex}},
	{label: "fair", own: fair, rival: fair, stored: []lock.Kind{lock.KindMutex}},
	{label: "reader", own: reader, rival: writer, stored: []lock.Kind{lock.KindRead}},
	{label: "writer", own: writer, rival: reader, stored: []lock.Kind{lock.KindWrite}},
	{label: "semaphore", own: semaphore, rival: semaphore, stored: []lock.Kind{lock.KindSemaphore}},
	{label: "all", own: all, rival: all, stored: []lock.Kind{lock.KindMutex, lock.KindSemaphore, lock.KindWrite}, set: true},
	{label: "quorum", own: quorum, rival: quorum, stored: []lock.Kind{lock.KindMutex}, set: true},
}

// clause is one promise that every kind makes.
type clause struct {
	label string
	test  func(*harness.Scene, kind)
}

func check(t *testing.T, site harness.Site, clauses []clause) {
	for _, c := range clauses {
		for _, k := range kinds {
			site.Run(t, c.label+"/"+k.label, func(s *harness.Scene) {
				s.Polls = k.label == "quorum"
				c.test(s, k)
			})
		}
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	s := harness.Servers(t, 3)
	check(t, s, basics)
	check(t, s, faults)
	if !testing.Short() {
		check(t, s, options)
	}
}

// On the sites below a quorum has two members, so it needs both.

func TestContractOnMiniredis(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	var s harness.Site
	s.Add(redistest.StartMini(t).Endpoint)
	s.Add(redistest.StartMini(t).Endpoint)
	check(t, s, basics)
}

func TestContractOnSentinel(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	sentinel := redistest.SentinelConfig{DownAfter: redistest.Patience}.Start(t)
	s := harness.Site{URLs: []string{sentinel.URL()}, Primaries: []redistest.Endpoint{sentinel.Nodes[0].Endpoint}}
	s.Add(redistest.Start(t).Endpoint)
	check(t, s, basics)
}

func TestContractOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.ClusterConfig{Replicas: 1, NodeTimeout: redistest.Patience}.Start(t)
	s := harness.Site{URLs: []string{cluster.URL()}}
	for _, node := range cluster.Primaries() {
		s.Primaries = append(s.Primaries, node.Endpoint)
	}
	s.Add(redistest.Start(t).Endpoint)
	check(t, s, basics)
}
