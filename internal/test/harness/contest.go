package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// retryPause is the time between two tries for a lock.
const retryPause = 100 * time.Millisecond

// Rival is how a second client goes after a held lock.
type Rival string

// The rivals.
const (
	Waiting Rival = "waits"       // in Lock since before the fault
	Trying  Rival = "tries"       // repeats TryLock since before the fault
	Late    Rival = "dials later" // has no client until after the fault
)

// Reach is what becomes of a holder's network at the fault.
type Reach string

// The reaches.
const (
	Connected Reach = "connected"
	CutOff    Reach = "cut off"
)

// Maker makes a lock of some kind, as [lock.Client.Mutex] does.
type Maker func(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex

// Pairing is two kinds of lock that exclude each other.
type Pairing struct {
	Name          string
	Holder, Rival Maker
}

// Pairings has every kind of lock as the holder. The first is the plain mutex.
var Pairings = []Pairing{
	{"mutex", (*lock.Client).Mutex, (*lock.Client).Mutex},
	{"fenced", mutexWith(lock.Fenced()), mutexWith(lock.Fenced())},
	{"fair", mutexWith(lock.Fair()), mutexWith(lock.Fair())},
	{"reader and writer", readSide, writeSide},
	{"writer and reader", writeSide, readSide},
	{"semaphore", onePermit, onePermit},
}

func mutexWith(option lock.Option) Maker {
	return func(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
		return c.Mutex(name, append(opts, option)...)
	}
}

func readSide(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
	return c.RWMutex(name, opts...).Reader()
}

func writeSide(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
	return c.RWMutex(name, opts...).Writer()
}

func onePermit(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
	return c.Semaphore(name, 1, opts...)
}

// Entry is one lock, its holder and its rival. Holders of one reach share a
// client, and so do rivals of one sort.
type Entry struct {
	Pairing Pairing
	Reach   Reach
	Rival   Rival
}

// Name returns the name of the entry's lock. All are in the slot of "a".
func (e Entry) Name() string {
	return fmt.Sprintf("{a}%s, holder %s, rival %s", e.Pairing.Name, e.Reach, e.Rival)
}

// Entries returns each reach with each rival, for each pairing. With no
// pairing, it is for a plain mutex.
func Entries(pairings ...Pairing) (entries []Entry) {
	if len(pairings) == 0 {
		pairings = Pairings[:1]
	}
	for _, pairing := range pairings {
		for _, reach := range []Reach{Connected, CutOff} {
			for _, rival := range []Rival{Waiting, Trying, Late} {
				entries = append(entries, Entry{pairing, reach, rival})
			}
		}
	}
	return entries
}

// Contest sets holders against rivals across one fault. It fails its test if a
// rival is granted a lock whose holder has not been told to stop, or if nobody
// has the lock afterwards. The steps are:
//
//	c := NewContest(t, lease, Entries())
//	c.Dial(url)
//	c.Begin()
//	c.Strike(fault)
//	c.Judge()
//
// Clients have default settings but for the lease.
type Contest struct {
	// Holders carries the holders that stay Connected, and Rivals every rival.
	Holders, Rivals *Network

	t       testing.TB
	lease   time.Duration
	urls    []string
	cutOff  *Network
	bouts   []*bout
	referee Referee[*lock.Held]

	ctx       context.Context // ends with the test
	rivals    sync.WaitGroup
	struck    chan struct{} // closed once the fault is over
	witnessed chan struct{} // closed once a Trying rival has had an answer since
	witness   func()

	holderSides map[Reach]*side
	rivalSides  map[Rival]*side
}

// side is a program with a client for each of the contest's URLs.
type side struct {
	network *Network

	mu      sync.Mutex
	clients []*lock.Client
}

// bout is the state of one entry.
type bout struct {
	Entry
	holder  *lock.Mutex
	held    *lock.Held
	rival   atomic.Pointer[lock.Mutex]
	refusal atomic.Pointer[error] // the rival's last
	won     atomic.Pointer[lock.Held]
}

// NewContest prepares a contest. Names that its URLs have can then be pointed.
func NewContest(t testing.TB, lease time.Duration, entries []Entry) *Contest {
	c := &Contest{
		Holders: NewNetwork(t), Rivals: NewNetwork(t), cutOff: NewNetwork(t),
		t: t, lease: lease, ctx: t.Context(),
		struck: make(chan struct{}), witnessed: make(chan struct{}),
	}
	c.holderSides = map[Reach]*side{Connected: {network: c.Holders}, CutOff: {network: c.cutOff}}
	c.rivalSides = map[Rival]*side{Waiting: {network: c.Rivals}, Trying: {network: c.Rivals}, Late: {network: c.Rivals}}
	c.witness = sync.OnceFunc(func() { close(c.witnessed) })
	for _, e := range entries {
		c.bouts = append(c.bouts, &bout{Entry: e})
	}
	if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Rival == Trying }) {
		c.witness()
	}
	t.Cleanup(c.close)
	return c
}

// Point is [Network.Point] for every client.
func (c *Contest) Point(name string, servers ...string) {
	c.PointHolders(name, servers...)
	c.Rivals.Point(name, servers...)
}

// PointHolders is [Network.Point] for every holder.
func (c *Contest) PointHolders(name string, servers ...string) {
	c.Holders.Point(name, servers...)
	c.cutOff.Point(name, servers...)
}

// Dial connects all but the Late rivals. With several URLs, each lock is a
// Quorum of them.
func (c *Contest) Dial(urls ...string) {
	c.t.Helper()
	c.urls = urls
	c.each(func(b *bout) (err error) {
		if b.holder, err = c.open(c.holderSides[b.Reach], b.Pairing.Holder, b.Name()); err != nil || b.Rival == Late {
			return err
		}
		return c.openRival(b)
	})
}

func (c *Contest) openRival(b *bout) error {
	m, err := c.open(c.rivalSides[b.Rival], b.Pairing.Rival, b.Name())
	b.rival.Store(m)
	return err
}

// open returns a side's lock, and first dials if the side has not.
func (c *Contest) open(s *side, kind Maker, name string) (*lock.Mutex, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := lock.Config{Dialer: s.network.Dial, Lazy: len(c.urls) > 1, Logger: slog.New(slog.DiscardHandler)}
	for _, url := range c.urls[len(s.clients):] {
		client, err := config.Dial(c.ctx, url)
		if err != nil {
			return nil, err
		}
		s.clients = append(s.clients, client)
	}
	var members []*lock.Mutex
	for _, client := range s.clients {
		members = append(members, kind(client, name, lock.Lease(c.lease)))
	}
	if len(members) == 1 {
		return members[0], nil
	}
	return lock.Quorum(members...), nil
}

// Begin has the holders lock, and starts the rivals once all holds are live at
// once. Some clients may take longer than a lease to get there.
func (c *Contest) Begin() {
	c.t.Helper()
	redistest.Eventually(c.t, "every hold to be live", func() bool {
		c.each(c.prepare)
		return !slices.ContainsFunc(c.bouts, func(b *bout) bool { return b.held.Err() != nil })
	})
	for _, b := range c.bouts {
		c.rivals.Go(func() { c.contend(b) })
	}
}

// prepare has the holder lock, and its rival be refused.
func (c *Contest) prepare(b *bout) (err error) {
	if b.held != nil && b.held.Err() == nil {
		return nil
	}
	if !redistest.Poll(redistest.Patience, func() bool {
		b.held, err = b.holder.TryLock(c.ctx)
		return err == nil
	}) {
		return fmt.Errorf("the holder cannot lock: %w", err)
	}
	if err := c.granted(b, b.held); err != nil {
		return err
	}
	if b.Rival == Late {
		return nil
	}
	var won *lock.Held
	redistest.Poll(redistest.Patience, func() bool {
		won, err = b.rival.Load().TryLock(c.ctx)
		return err == nil || errors.Is(err, lock.ErrBusy)
	})
	switch {
	case errors.Is(err, lock.ErrBusy):
		return nil
	case err != nil:
		return fmt.Errorf("the rival is not told that the lock is busy: %w", err)
	}
	if err := c.granted(b, won); err != nil {
		return fmt.Errorf("before the fault: %w", err)
	}
	return won.Unlock()
}

// granted shows a new hold to the referee. A loss is final, so an earlier hold
// that is live now was live at the grant.
func (c *Contest) granted(b *bout, held *lock.Held) error {
	overlaps := c.referee.Grant(time.Now(), Hold[*lock.Held]{
		Record: held,
		Claims: []Claim{{Name: b.Name(), Limit: Exclusive}},
		LiveAt: func(time.Time) bool { return held.Err() == nil },
	})
	if len(overlaps) > 0 {
		return fmt.Errorf("two holders, and the first has %v of its lease left", time.Until(overlaps[0].Beside[0].Expiry()).Round(time.Millisecond))
	}
	return nil
}

// contend goes after the lock until the rival has it or the test ends.
func (c *Contest) contend(b *bout) {
	if b.Rival == Late {
		// A newcomer can learn of lost writes only from a client that saw them lost.
		if !c.await(c.struck) || !c.await(c.witnessed) {
			return
		}
	}
	for ; c.ctx.Err() == nil; time.Sleep(retryPause) {
		afterFault := isClosed(c.struck)
		won, err := c.attempt(b)
		var quarantine *lock.QuarantineError
		if b.Rival == Trying && (err == nil || errors.As(err, &quarantine) || afterFault && errors.Is(err, lock.ErrBusy)) {
			c.witness()
		}
		if err != nil {
			b.refusal.Store(&err)
			continue
		}
		if err := c.granted(b, won); err != nil {
			c.t.Errorf("%s: %v", b.Name(), err)
		}
		b.won.Store(won)
		return
	}
}

func (c *Contest) attempt(b *bout) (*lock.Held, error) {
	if b.rival.Load() == nil {
		if err := c.openRival(b); err != nil {
			return nil, err
		}
	}
	if b.Rival == Waiting {
		return b.rival.Load().Lock(c.ctx)
	}
	return b.rival.Load().TryLock(c.ctx)
}

func (c *Contest) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// Strike cuts off the CutOff holders, runs the fault, and then lets the Late
// rivals in. Every hold must have lasted until then.
func (c *Contest) Strike(fault func()) {
	c.t.Helper()
	for _, b := range c.bouts {
		if err := b.held.Err(); err != nil {
			c.t.Fatalf("the hold ended before the fault: %v", err)
		}
	}
	c.cutOff.Confine()
	fault()
	close(c.struck)
}

// Judge waits until each lock has passed to its rival. A holder may keep its
// lock instead: if the rival still sees it there after more than a lease, it
// unlocks. Judge returns how many holders kept theirs.
func (c *Contest) Judge() (kept int) {
	c.t.Helper()
	var keepers atomic.Int64
	renewed := time.Now().Add(c.lease + c.lease/4)
	c.each(func(b *bout) error {
		if redistest.Poll(redistest.Patience+c.lease, func() bool {
			if time.Now().After(renewed) && c.rivalSeesHolder(b) && b.held.Unlock() == nil {
				keepers.Add(1)
			}
			return b.won.Load() != nil
		}) {
			return nil
		}
		return fmt.Errorf("the lock did not pass on: the holder has error %q, and the rival %q",
			fmt.Sprint(b.held.Err()), fmt.Sprint(*cmp.Or(b.refusal.Load(), new(error))))
	})
	return int(keepers.Load())
}

func (c *Contest) rivalSeesHolder(b *bout) bool {
	m := b.rival.Load()
	if m == nil || b.won.Load() != nil || b.held.Err() != nil {
		return false
	}
	status, err := m.Status(c.ctx)
	return err == nil && status.Locked()
}

// WantNoComeback has the Connected holders try for their locks again for d,
// after Judge. None may be granted one that its rival holds.
func (c *Contest) WantNoComeback(d time.Duration) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, d)
	defer cancel()
	c.each(func(b *bout) error {
		for ; b.Reach == Connected && ctx.Err() == nil; time.Sleep(retryPause) {
			held, err := b.holder.TryLock(ctx)
			if err != nil {
				continue
			}
			if err := c.granted(b, held); err != nil {
				return fmt.Errorf("the old holder came back: %w", err)
			}
		}
		return nil
	})
}

// each runs a step for all entries at once, and ends the test if any fails.
func (c *Contest) each(step func(*bout) error) {
	c.t.Helper()
	errs := make([]error, len(c.bouts))
	var steps sync.WaitGroup
	for i, b := range c.bouts {
		steps.Go(func() {
			if err := step(b); err != nil {
				errs[i] = fmt.Errorf("%s: %w", b.Name(), err)
			}
		})
	}
	steps.Wait()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

// close ends the clients together, since each may wait for its releases.
func (c *Contest) close() {
	for _, n := range []*Network{c.Holders, c.Rivals, c.cutOff} {
		n.Reset()
	}
	c.rivals.Wait()
	var closing sync.WaitGroup
	for _, s := range slices.AppendSeq(slices.Collect(maps.Values(c.holderSides)), maps.Values(c.rivalSides)) {
		for _, client := range s.clients {
			closing.Go(func() { _ = client.Close() })
		}
	}
	closing.Wait()
}
