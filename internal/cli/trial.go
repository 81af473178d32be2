package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

const errTwoHolders = misbehaviour("two clients were granted one lock")

// trialLease is short, so that a renewal comes soon and a quarantine ends soon.
func (c *checkup) trialLease() time.Duration { return max(3*time.Second, 20*c.rtt) }

func (c *checkup) mutex(client *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
	return client.Mutex(name, append(opts, lock.Lease(c.trialLease()))...)
}

// take locks a free m, once any quarantine for its short lease is over.
func take(ctx context.Context, m *lock.Mutex) (*lock.Held, error) {
	for tries := 1; ; tries++ {
		held, err := m.TryLock(ctx)
		quarantine := new(lock.QuarantineError)
		if tries == 5 || !errors.As(err, &quarantine) {
			return held, err
		}
		time.Sleep(time.Until(quarantine.Until))
	}
}

// refused returns nil if m is busy.
func refused(ctx context.Context, m *lock.Mutex) error {
	switch held, err := m.TryLock(ctx); {
	case err == nil:
		_ = held.Unlock() // the finding is the grant
		return errTwoHolders
	case !errors.Is(err, lock.ErrBusy):
		return err
	}
	return nil
}

// passOn unlocks held, and has next take the lock and unlock it in turn.
func passOn(ctx context.Context, held *lock.Held, next *lock.Mutex) (*lock.Held, error) {
	if err := held.Unlock(); err != nil {
		return nil, err
	}
	heir, err := next.TryLock(ctx)
	if errors.Is(err, lock.ErrBusy) {
		return nil, misbehaviour("a lock stays taken after its unlock, as where the server keeps the TTL of an emptied Hash")
	}
	if err != nil {
		return nil, err
	}
	return heir, heir.Unlock()
}

// until reports whether done came true within d.
func until(d time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(d); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// tryMutex follows one lock from its grant to the next holder, and reports
// whether locks work.
func (c *checkup) tryMutex(ctx context.Context) bool {
	rival := c.mutex(c.rival, c.name)
	held, err := take(ctx, c.mutex(c.holder, c.name))
	if err == nil {
		err = cmp.Or(c.seenEverywhere(held), refused(ctx, rival))
	}
	if err != nil {
		c.fail("lock", err)
		return false
	}
	c.add(proven, exclusion, "lock", "taken, seen by new connections, and refused to a second client", "")

	expiry := held.Expiry().Add(c.trialLease() / 10) // two readings of one expiry differ a little
	if !until(c.trialLease(), func() bool { return held.Expiry().After(expiry) }) {
		c.fail("renewal", cmp.Or(held.Err(), errors.New("the lock was not renewed")))
		return false
	}
	c.add(proven, exclusion, "renewal", "confirmed", "")

	// A waiter that missed the message would get the lock anyway, by polling, and
	// a holder would learn at its renewal. So listen for the messages themselves.
	published, changed := newNudge(), newNudge()
	defer c.nodes.Subscribe(c.subjects()["CHANNEL"].name, published.send)()
	subscribed := c.refusals["SUBSCRIBE"] == nil && published.within(c.replyTimeout())
	tracked := c.track(ctx, changed)
	if _, err := passOn(ctx, held, rival); err != nil {
		c.fail("unlock", err)
		return false
	}
	c.add(proven, exclusion, "unlock", "the second client could enter at once", "")

	if subscribed && published.within(c.replyTimeout()) {
		c.add(proven, promptHandOver, "wakeup", "the unlock's message arrived", "")
	} else {
		c.add(weakened, promptHandOver, "wakeup", "no message came, so waiters poll about once a second",
			"allow PUBLISH and SUBSCRIBE on the channels redisson_*, in the ACL and any proxy")
	}
	if tracked && changed.within(c.replyTimeout()) {
		c.add(proven, promptNotice, "tracking", "the server reported a change to the lock's key", "")
	} else {
		c.add(weakened, promptNotice, "tracking", "no change was reported, so a holder learns of a deleted or revoked lock only at its next check, within a third of its lease",
			"allow CLIENT ID, CLIENT TRACKING and SUBSCRIBE on __redis__:invalidate, in the ACL and any proxy")
	}
	return true
}

// seenEverywhere looks for held on new connections, since one address can lead
// to several servers. Clients pass over a replica.
func (c *checkup) seenEverywhere(held *lock.Held) error {
	s := c.nodes.Session(c.addr, false)
	defer s.Close()
	for range 8 {
		s.Close()
		reply, err := s.Do("HEXISTS", c.prefix+c.name, held.ID())
		if err == nil && reply.Int == 0 && readInfo(s)["role"] != "slave" {
			return cmp.Or[error](held.Err(), misbehaviour("the address leads to several servers, and one does not have the lock that another granted"))
		}
	}
	return nil
}

// track asks the server to report the next change to the trial lock's key.
func (c *checkup) track(ctx context.Context, changed nudge) bool {
	key := c.prefix + c.name
	c.changes.Store(key, changed)
	return c.refusals["CLIENT ID"] == nil && c.refusals["CLIENT TRACKING"] == nil && until(c.replyTimeout(), func() bool {
		call := c.nodes.NewCommand(conn.Tracked, key, "PTTL", key)
		c.nodes.Send(call, nil)
		return call.Wait(ctx) && call.Tracking
	})
}

// tryExpiry leaves a lock as a dead holder would, and shortens its TTL. The key
// must go on time. To clients that looks like an eviction, so where the server
// can evict, the name must stay taken. It reports whether locks work.
func (c *checkup) tryExpiry(ctx context.Context) bool {
	const ttl = 200 * time.Millisecond
	key, rival := c.prefix+c.name, c.mutex(c.rival, c.name)
	held, err := take(ctx, c.holder.Mutex(c.name, lock.FixedLease(c.trialLease())))
	if err == nil {
		defer func() { _, _ = rival.ForceUnlock(ctx) }() // or else it ends with its lease
		err = held.Extend(ctx, time.Minute)
	}
	if err == nil {
		_, err = held.Detach(ctx)
	}
	start := time.Now()
	if err == nil {
		_, err = c.session.Do("PEXPIRE", key, strconv.FormatInt(ttl.Milliseconds(), 10))
	}
	gone := func() bool {
		reply, _ := c.session.Do("PTTL", key)
		return reply.Int == -2
	}
	switch {
	case err != nil:
	case !until(ttl+c.replyTimeout(), gone):
		err = misbehaviour("a key outlived its TTL, so a dead holder's lock would never pass on")
	case time.Since(start) < ttl*9/10:
		err = misbehaviour("a key went before its TTL was over, so a lock can end before its holder is told")
	}
	if err != nil {
		c.fail("expiry", err)
		return false
	}
	c.add(proven, exclusion, "expiry", "a dead holder's key expired, and not early", "")
	c.judgeEviction(func() error { return refused(ctx, rival) })
	return true
}

// judgeEviction is given a trial of a lock whose key is gone.
func (c *checkup) judgeEviction(stillTaken func() error) {
	const fix = "set maxmemory-policy to noeviction, or keep locks on a server of their own"
	add := func(g grade, saw, fix string) { c.add(g, underEviction, "eviction", saw, fix) }
	switch policy := c.info["maxmemory_policy"]; {
	case policy == "" && c.primary().Evicts && stillTaken() == nil:
		add(doubtful, "unknown: INFO does not show the policy; locks are guarded unless it is one of allkeys-*", "allow INFO, or make sure of the policy")
	case policy == "":
		add(doubtful, "unknown: INFO does not show the policy, so an evicted lock would not be guarded", "allow INFO, or make sure that the server never evicts")
	case policy == "noeviction":
		add(proven, policy, "")
	case !c.primary().Evicts:
		add(proven, policy+", but there is no maxmemory, so nothing is evicted", "")
	case !strings.HasPrefix(policy, "volatile-"):
		add(weakened, policy+" can evict a held lock, and the record that guards it", fix)
	default:
		if err := stillTaken(); err != nil {
			add(weakened, policy+" can evict a held lock, and with its key gone, "+message(err), "allow the keys holdfast_leases:* and TIME, or "+fix)
		} else {
			add(proven, policy+" can evict a held lock, which ends the hold; with its key gone, the name stayed taken", "")
		}
	}
}

// tryKinds has each kind of lock keep out a second client, and then let it in.
func (c *checkup) tryKinds(ctx context.Context) {
	with := func(opt lock.Option) func(*lock.Client, string) *lock.Mutex {
		return func(client *lock.Client, name string) *lock.Mutex { return c.mutex(client, name, opt) }
	}
	lease := lock.Lease(c.trialLease())
	reader := func(client *lock.Client, name string) *lock.Mutex { return client.RWMutex(name, lease).Reader() }
	writer := func(client *lock.Client, name string) *lock.Mutex { return client.RWMutex(name, lease).Writer() }
	permit := func(client *lock.Client, name string) *lock.Mutex { return client.Semaphore(name, 1, lease) }

	before := len(c.findings)
	for _, kind := range []struct {
		name          string
		holder, rival func(*lock.Client, string) *lock.Mutex
	}{
		{"fencing tokens", with(lock.Fenced()), with(lock.Fenced())},
		{"notes", with(lock.Note("doctor")), with(lock.Note("doctor"))},
		{"fair locks", with(lock.Fair()), with(lock.Fair())},
		{"read-write locks", reader, writer},
		{"semaphores", permit, permit},
	} {
		name, _ := c.nameOn(c.addr)
		err := tryKind(ctx, kind.holder(c.holder, name), kind.rival(c.rival, name))
		_, _ = c.session.Do("PEXPIRE", "redisson_lock_token:"+tagged(c.prefix+name), "0") // there is none if this is refused
		if errors.Is(err, errTwoHolders) {
			c.add(failed, everyKind, "kinds", kind.name+": "+message(err), fixFor(err))
		} else if err != nil {
			c.add(weakened, everyKind, "kinds", kind.name+" fail: "+message(err), fixFor(err))
		}
	}
	if len(c.findings) == before {
		c.add(proven, everyKind, "kinds", "each kept out a second client, and then let it in; tokens grew", "")
	}
}

func tryKind(ctx context.Context, holder, rival *lock.Mutex) error {
	held, err := take(ctx, holder)
	if err != nil {
		return err
	}
	_, err = rival.Status(ctx)
	if err = cmp.Or(refused(ctx, rival), err); err != nil {
		_ = held.Unlock() // the finding is err
		return err
	}
	heir, err := passOn(ctx, held, rival)
	if err != nil {
		return err
	}
	first, fenced := held.Token()
	if second, _ := heir.Token(); fenced && second <= first {
		return misbehaviour(fmt.Sprintf("token %d came after %d", second, first))
	}
	return nil
}
