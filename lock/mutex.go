package lock

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Mutex is a lock that can be taken: a plain or fair mutex, one side of a
// read-write lock, a semaphore's permit, or a group of those. It is only a name
// and options, so it is cheap to make and holds no state.
type Mutex struct {
	options // for a group, a copy of its first member's
	client  *Client
	group   *group.Group // for All, Any and Quorum
	err     error        // why it cannot be used
}

// Mutex returns the mutex called name, which is its key in Redis.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	return c.newMutex(script.Mutex, name, opts)
}

// Semaphore returns a lock that has so many permits. Each hold takes one, or as many as
// its [Weight], and is a lease of its own. All who use the name must agree on the number.
func (c *Client) Semaphore(name string, permits int, opts ...Option) *Mutex {
	m := c.newMutex(script.Semaphore, name, opts)
	if m.err != nil {
		return m
	}
	m.ownDetails().Permits = permits
	if most := min(permits, script.MaxWeight); permits < 1 {
		m.err = m.lock.WrapErr(fmt.Errorf("a semaphore has 1 permit or more, not %d", permits))
	} else if m.lock.Weight < 1 || m.lock.Weight > most {
		m.err = m.lock.WrapErr(fmt.Errorf("a Weight on this semaphore is 1 to %d, not %d", most, m.lock.Weight))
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
	m := &Mutex{client: c}
	m.lock.Client, m.maxWait = c.core, wait.Forever
	m.lock.Terms = lease.Terms{Kind: kind, Key: c.prefix + name, Prefix: int32(len(c.prefix)), Length: defaultLease, Details: noDetails}

	// As defaults, Fair and Weight are for the kinds of lock that can have them.
	defaultsErr := m.apply(c.defaults)
	if kind != script.Mutex {
		m.lock.Kind = kind
	}
	if kind != script.Semaphore && m.lock.Weight != 1 {
		m.lock.Weight = 1
	}
	optsErr := m.apply(opts)

	err := cmp.Or(defaultsErr, optsErr, m.check())
	switch {
	case m.lock.Kind != kind && kind != script.Mutex:
		err = errors.New("only a mutex can be Fair")
	case m.lock.Weight != 1 && kind != script.Semaphore:
		err = errors.New("only a semaphore can have a Weight")
	}
	if err != nil {
		m.err = m.lock.WrapErr(err)
	}
	return m
}

// Name returns the lock's name, without the client's prefix. For [All], [Any]
// and [Quorum], it is the first member's.
func (m *Mutex) Name() string {
	if m == nil {
		return ""
	}
	return m.lock.Name()
}

// unusable returns why m cannot be used, or nil.
func (m *Mutex) unusable() error {
	if m == nil || m.client == nil && m.err == nil {
		return errZeroMutex
	}
	return m.err
}

func (m *Mutex) member() group.Member { return group.Member{Lock: &m.lock, Group: m.group} }
