package lock

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// Mutex is a lock that can be taken: a plain or fair mutex, one side of a
// read-write lock, a semaphore's permit, or a group of those. It is only a name
// and options, so it is cheap to make and holds no state.
type Mutex struct {
	options
	client *Client
	key    string // the name, after the client's prefix
	kind   *script.Kind
	group  *group // for All, Any and Quorum, in place of a kind
	err    error  // why it cannot be used
}

// Mutex returns the mutex called name, which is its key in Redis.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	return c.newMutex(script.Mutex, name, opts)
}

// Semaphore returns a lock that up to so many owners hold at once. Each permit
// is a lease of its own. All who use the name must agree on the number.
func (c *Client) Semaphore(name string, permits int, opts ...Option) *Mutex {
	m := c.newMutex(script.Semaphore, name, opts)
	if permits < 1 {
		m.err = m.explain(fmt.Errorf("a semaphore has 1 permit or more, not %d", permits))
	} else if m.err == nil {
		m.ownDetails().permits = permits
	}
	return m
}

// RWMutex is a lock for many readers or one writer. When both wait, they take
// turns. An owner that writes may read too, and downgrades by unlocking the write
// first. An upgrade is [ErrDeadlock].
type RWMutex struct{ reader, writer *Mutex }

// RWMutex returns the read-write lock called name.
func (c *Client) RWMutex(name string, opts ...Option) *RWMutex {
	return &RWMutex{c.newMutex(script.Read, name, opts), c.newMutex(script.Write, name, opts)}
}

// Reader returns the shared side.
func (rw *RWMutex) Reader() *Mutex { return rw.reader }

// Writer returns the exclusive side.
func (rw *RWMutex) Writer() *Mutex { return rw.writer }

func (c *Client) newMutex(kind *script.Kind, name string, opts []Option) *Mutex {
	if !c.dialled() {
		return &Mutex{err: errZeroClient}
	}
	m := &Mutex{client: c, key: c.prefix + name, kind: kind}
	m.terms, m.wait = watchdog.Terms{Name: name, Length: defaultLease}, forever
	m.details = noDetails
	err := m.apply(c.defaults)
	m.fair = m.fair && kind.Fairly() != nil // as a default, it is for those that can be
	err = cmp.Or(err, m.apply(opts), m.check())
	if m.fair && kind.Fairly() == nil {
		err = errors.New("only a mutex can be Fair")
	} else if m.fair {
		m.kind = kind.Fairly()
	}
	m.err = m.explain(err)
	return m
}

// Name returns the lock's name, without the client's prefix. For [All], [Any]
// and [Quorum], it is the first member's.
func (m *Mutex) Name() string {
	if m == nil {
		return ""
	}
	return m.terms.Name
}

// unusable returns why m cannot be used, or nil.
func (m *Mutex) unusable() error {
	if m == nil || m.client == nil && m.err == nil {
		return errZeroMutex
	}
	return m.err
}

func (m *Mutex) server() conn.Primary { return m.client.conn.Owner(m.key) }

func (m *Mutex) evicts() bool { return m.client.conn.Evicts(m.key) }

// outage returns for how long m's server has not answered.
func (m *Mutex) outage() time.Duration { return m.client.conn.Unreachable(m.key) }

// is reports whether m and other are one name on one client, of whatever kinds.
func (m *Mutex) is(other *Mutex) bool { return m.client == other.client && m.key == other.key }

// replaceable returns the length of m's lease if one local holder may take the
// place of another in Redis, and otherwise 0. The first must leave nothing there.
func (m *Mutex) replaceable() time.Duration {
	if !m.kind.Bare || m.note != "" || m.minHold > 0 {
		return 0
	}
	return m.terms.Length
}

// passable is replaceable, if the lease itself may pass from one to the next.
// Nothing in it may belong to one hold.
func (m *Mutex) passable() time.Duration {
	if m.fenced || m.terms.Fixed || m.terms.Strategy != nil {
		return 0
	}
	return m.replaceable()
}
