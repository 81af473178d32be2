package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast/holdfast/watchdog"
)

// Mutex is a lock that can be taken: a plain or fair mutex, one side of a
// read-write lock, a semaphore's permit, or a set of those. It is only a name
// and options, so it is cheap to make and holds no state.
type Mutex struct {
	options
	client  *Client
	kind    *kind
	permits int
	group   *group // for All and Quorum, in place of the above
	err     error  // why it cannot be used
}

// Mutex returns the mutex called name, which is its key in Redis.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	return c.newMutex(mutexKind, name, opts)
}

// Semaphore returns a lock that up to so many owners hold at once. Each permit
// is a lease of its own. All who use the name must agree on the number.
func (c *Client) Semaphore(name string, permits int, opts ...Option) *Mutex {
	m := c.newMutex(semaphoreKind, name, opts)
	if m.permits = permits; permits < 1 {
		m.err = m.explain(fmt.Errorf("a semaphore has 1 permit or more, not %d", permits))
	}
	return m
}

// RWMutex is a lock for many readers or one writer. A waiting writer holds new
// readers back. An owner that writes may read too, and downgrades by unlocking
// the write first. An upgrade is [ErrDeadlock].
type RWMutex struct{ reader, writer *Mutex }

// RWMutex returns the read-write lock called name.
func (c *Client) RWMutex(name string, opts ...Option) *RWMutex {
	return &RWMutex{c.newMutex(readKind, name, opts), c.newMutex(writeKind, name, opts)}
}

// Reader returns the shared side.
func (rw *RWMutex) Reader() *Mutex { return rw.reader }

// Writer returns the exclusive side.
func (rw *RWMutex) Writer() *Mutex { return rw.writer }

func (c *Client) newMutex(k *kind, name string, opts []Option) *Mutex {
	m := &Mutex{client: c, kind: k}
	m.terms, m.wait = watchdog.Terms{Name: name, Length: defaultLease}, forever
	for _, apply := range c.defaults {
		apply(&m.options)
	}
	m.fair = m.fair && k == mutexKind // as a default, it is for mutexes
	for _, apply := range opts {
		apply(&m.options)
	}
	m.err = m.explain(m.check())
	if m.fair && k != mutexKind {
		m.err = m.explain(errors.New("only a mutex can be Fair"))
	} else if m.fair {
		m.kind = fairKind
	}
	return m
}

// Lock waits for the lock. ctx bounds only that: the hold lasts until Unlock,
// and [Held.Context] says when the work must stop.
//
// If Redis never answers, Lock fails after the retries. Once it has been told
// that the lock is busy, it waits through outages. After an error there is
// nothing to unlock.
func (m *Mutex) Lock(ctx context.Context) (*Held, error) { return m.lock(ctx, m.wait) }

// TryLock is Lock, but gives [ErrBusy] in place of waiting.
func (m *Mutex) TryLock(ctx context.Context) (*Held, error) { return m.lock(ctx, 0) }

func (m *Mutex) lock(ctx context.Context, wait time.Duration) (*Held, error) {
	switch {
	case m.err != nil:
		return nil, m.err
	case ctx.Err() != nil:
		return nil, m.explain(ctx.Err())
	case m.group != nil:
		return m.lockGroup(ctx, wait)
	}
	return m.enter(ctx, wait)
}

// Do runs fn under the lock, and unlocks once fn has returned or panicked. fn's
// context ends with ctx, or when the lock is lost. Do returns the errors of
// both fn and Unlock, so it reports [ErrLost] even if fn returned nil.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context) error) (err error) {
	h, err := m.Lock(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if unlockErr := h.Unlock(); err == nil || unlockErr == nil || errors.Is(err, unlockErr) {
			err = cmp.Or(err, unlockErr)
		} else {
			err = errors.Join(err, unlockErr)
		}
	}()
	return fn(h.context(func(ctx context.Context) context.Context { return ctx }))
}

const (
	defaultLease = 30 * time.Second
	minLease     = 10 * time.Millisecond
	maxLease     = 365 * 24 * time.Hour
	maxName      = 4096

	forever = time.Duration(math.MaxInt64)
)

// Option sets something about a lock. Of two that conflict, the later wins. A
// bad value is an error from Lock, before anything is sent.
type Option func(*options)

type options struct {
	terms         watchdog.Terms
	wait, minHold time.Duration
	fenced, fair  bool
}

// Lease sets how long the lock outlives a holder that has died: 10 ms to a
// year, and 30 s by default. The watchdog renews it every third of that.
func Lease(d time.Duration) Option {
	return func(o *options) { o.terms.Length, o.terms.Fixed = d, false }
}

// FixedLease sets a lease that is not renewed. [Held.Extend] prolongs it.
func FixedLease(d time.Duration) Option {
	return func(o *options) { o.terms.Length, o.terms.Fixed = d, true }
}

// Renewal lets a strategy choose when to renew, and whether to go on.
func Renewal(strategy watchdog.Strategy) Option {
	return func(o *options) { o.terms.Strategy = strategy }
}

// Fenced gives each hold a token that is greater than every earlier one for
// the name. The name's counter stays in Redis for good.
func Fenced() Option {
	return func(o *options) { o.fenced = true }
}

// Fair serves a mutex's waiters in order of arrival, across all clients that
// ask for that. It is an error on other kinds of lock.
func Fair() Option {
	return func(o *options) { o.fair = true }
}

// MaxWait bounds the wait for a busy lock, after which the error is [ErrBusy].
// Unlike a context's deadline, it does not bound the function given to Do. At 0
// or less, Lock is TryLock. Only Redis can say that a lock is busy, so until it
// has answered once, the retries go on past d.
func MaxWait(d time.Duration) Option {
	return func(o *options) { o.wait = max(0, d) }
}

// MinHold keeps the name taken for at least d from the grant, even after Unlock
// or a crash. So a short cron job runs once across hosts whose clocks differ.
func MinHold(d time.Duration) Option {
	return func(o *options) { o.minHold = d }
}

func (o *options) check() error {
	switch name, lease := o.terms.Name, o.terms.Length; {
	case name == "" || len(name) > maxName:
		return fmt.Errorf("a name has 1 to %d bytes, not %d", maxName, len(name))
	case o.minHold < 0 || o.minHold > maxLease:
		return fmt.Errorf("MinHold is 0 to 365 days, not %v", o.minHold)
	default:
		return checkLease(lease)
	}
}

func checkLease(d time.Duration) error {
	if d < minLease || d > maxLease {
		return fmt.Errorf("a lease is %v to 365 days, not %v", minLease, d)
	}
	return nil
}
