package simulation

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// use is a lock's claim on one name.
type use struct {
	name    string
	reader  bool
	permits int // 0 unless it is a semaphore
	weight  int // how many of them it takes, if not one
}

func (u use) claim() harness.Claim {
	if u.reader {
		return harness.Claim{Name: u.name, Limit: harness.Shared}
	}
	return harness.Claim{Name: u.name, Limit: max(harness.Exclusive, u.permits), Weight: u.weight}
}

// opener makes a process's handle on a lock.
type opener func(p *process, opts ...lock.Option) *lock.Mutex

// kind is one way to lock.
type kind struct {
	label string
	open  opener
	uses  []use
	rival string // the label of a kind that it excludes, if not its own
	set   bool
	polls bool // its waiters do not subscribe
}

func mutex(name string, own ...lock.Option) opener {
	return func(p *process, opts ...lock.Option) *lock.Mutex { return p.Mutex(name, slices.Concat(opts, own)...) }
}

func reader(p *process, opts ...lock.Option) *lock.Mutex { return p.RWMutex("rw", opts...).Reader() }
func writer(p *process, opts ...lock.Option) *lock.Mutex { return p.RWMutex("rw", opts...).Writer() }

func semaphore(name string, permits int, own ...lock.Option) opener {
	return func(p *process, opts ...lock.Option) *lock.Mutex {
		return p.Semaphore(name, permits, slices.Concat(opts, own)...)
	}
}

func all(p *process, opts ...lock.Option) *lock.Mutex {
	return lock.All(p.Mutex("plain", opts...), writer(p, opts...), p.Semaphore("permit", 1, opts...))
}

func quorum(p *process, opts ...lock.Option) *lock.Mutex {
	var members []*lock.Mutex
	for _, c := range p.clients {
		members = append(members, c.Mutex("quorum", opts...))
	}
	return lock.Quorum(members...)
}

var kinds = []kind{
	{label: "mutex", open: mutex("plain"), uses: []use{{name: "plain"}}},
	{label: "fenced", open: mutex("fenced", lock.Fenced()), uses: []use{{name: "fenced"}}},
	{label: "fair", open: mutex("fair", lock.Fair()), uses: []use{{name: "fair"}}},
	{label: "reader", open: reader, uses: []use{{name: "rw", reader: true}}, rival: "writer"},
	{label: "writer", open: writer, uses: []use{{name: "rw"}}, rival: "reader"},
	{label: "permit", open: semaphore("permit", 1), uses: []use{{name: "permit", permits: 1}}},
	{label: "all", open: all, uses: []use{{name: "plain"}, {name: "rw"}, {name: "permit", permits: 1}}, set: true},
	{label: "quorum", open: quorum, uses: []use{{name: "quorum"}}, set: true, polls: true},
}

func (k kind) openRival(p *process) *lock.Mutex {
	i := slices.IndexFunc(kinds, func(other kind) bool { return other.label == cmp.Or(k.rival, k.label) })
	return kinds[i].open(p)
}

// eachKind runs a test for every kind, in a world of three servers.
func eachKind(t *testing.T, test func(*world, kind)) {
	for _, k := range kinds {
		t.Run(k.label, func(t *testing.T) { simulate(t, 3, func(w *world) { test(w, k) }) })
	}
}

// reaction is how long a waiter of this kind may take to enter a lock that has
// just become free.
func (k kind) reaction() time.Duration {
	if k.polls {
		return 250*time.Millisecond + moment
	}
	return moment
}
