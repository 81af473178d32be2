package contract

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var watchCalls = []clause{
	{"is watched", isWatched},
	{"is waited for", isWaitedFor},
}

var watchFaults = []clause{
	{"is watched through an outage", isWatchedThroughOutage},
	{"is watched through a lost reply", isWatchedThroughLostReply},
	{"is seen to run out", isSeenToRunOut},
}

// feed is a Watch in the background.
type feed struct {
	*harness.Scene
	statuses chan lock.Status
	cancel   context.CancelFunc
	result   func() error // the error that ended it
}

func watch(s *harness.Scene, m *lock.Mutex) *feed {
	ctx, cancel := context.WithCancel(s.Context())
	f := &feed{Scene: s, statuses: make(chan lock.Status, 1000), cancel: cancel}
	f.result = inBackground(s, func() (last error) {
		for status, err := range m.Watch(ctx) {
			if last = err; err == nil {
				f.statuses <- status
			}
		}
		return last
	})
	return f
}

func (f *feed) next() lock.Status {
	f.Helper()
	return redistest.Receive(f, "Watch to yield", f.statuses)
}

// await passes over the statuses of a group whose members change one by one.
func (f *feed) await(wanted func(lock.Status) bool) {
	f.Helper()
	for status := f.next(); !everyLeaf(status, wanted); {
		status = f.next()
	}
}

func everyLeaf(status lock.Status, holds func(lock.Status) bool) bool {
	return !slices.ContainsFunc(leaves(status), func(leaf lock.Status) bool { return !holds(leaf) })
}

// enoughLeaves is everyLeaf, but of a quorum it asks only what that promises: a majority.
func enoughLeaves(k kind, status lock.Status, holds func(lock.Status) bool) bool {
	if k.label != "quorum" {
		return everyLeaf(status, holds)
	}
	others := slices.DeleteFunc(slices.Clone(status.Members), holds)
	return 2*len(others) < len(status.Members)
}

func free(leaf lock.Status) bool { return !leaf.Locked() }

func heldWithCount(count int) func(lock.Status) bool {
	return func(leaf lock.Status) bool { return len(leaf.Holders) == 1 && leaf.Holders[0].Count == count }
}

func heldWith(note string) func(lock.Status) bool {
	return func(leaf lock.Status) bool { return len(leaf.Holders) == 1 && leaf.Holders[0].Note == note }
}

// Leases are the default, so within the test's patience nothing is seen by expiry.
func isWatched(s *harness.Scene, k kind) {
	p := s.Party()
	f := watch(s, k.rival(s.Party(), s.Key))
	harness.Equal(s, "locked at first", false, f.next().Locked())
	for _, note := range []string{"first", awkward} {
		h := s.Take(k.own(p, s.Key, lock.Note(note)))
		f.await(heldWith(note))
		s.Unlock(h)
		f.await(free)
	}
	f.cancel()
	harness.WantErr(s, f.result(), context.Canceled)
	s.WantNothingLeft()
}

func isWaitedFor(s *harness.Scene, k kind) {
	p := s.Party()
	m := k.own(p, s.Key)
	s.Must(m.WaitFree(s.Context()))
	h := s.Take(k.own(s.Party(), s.Key))

	var returned time.Time
	result := inBackground(s, func() error {
		defer func() { returned = time.Now() }()
		return m.WaitFree(s.Context())
	})
	redistest.Eventually(s, "WaitFree to give up on a busy lock", func() bool {
		ctx, cancel := context.WithTimeout(s.Context(), 50*time.Millisecond)
		defer cancel()
		err := m.WaitFree(ctx)
		harness.WantErr(s, err, context.DeadlineExceeded)
		return errors.Is(err, lock.ErrBusy) // unless it was too slow to ask
	})
	unlocked := time.Now()
	s.Unlock(h)
	s.Must(result())
	harness.Equal(s, "returned before the unlock", false, returned.Before(unlocked))
	harness.Equal(s, "grants", 0, p.Stats().Acquired)
	s.WantNothingLeft()
}

func isWatchedThroughOutage(s *harness.Scene, k kind) {
	p, other := s.ProxiedWith(lock.Config{Retries: -1}), s.Party()
	m := k.own(p, s.Key)
	h := s.Take(k.own(other, s.Key, lock.Note("first")))
	f := watch(s, m)
	f.await(heldWith("first"))

	p.Die()
	freed := inBackground(s, func() error { return m.WaitFree(s.Context()) })
	_, err := m.Status(s.Context())
	harness.WantErr(s, err, lock.ErrUnavailable)
	s.Unlock(h)
	h = s.Start(k.own(other, s.Key, lock.Note("second"))).Held(s)
	p.Heal()
	for status := f.next(); !slices.ContainsFunc(leaves(status), heldWith("second")); { // a quorum may lack a member
		status = f.next()
	}
	s.Unlock(h)
	s.Must(freed())
}

func isWatchedThroughLostReply(s *harness.Scene, k kind) {
	p := s.Proxied()
	f := watch(s, k.own(p, s.Key))
	f.await(free)
	look, read := p.Once(replyTo("status"), proxy.Cut), p.Once(proxy.ReplyTo("holdfast_note"), proxy.Cut)
	h := s.Take(k.own(s.Party(), s.Key, lock.Note("n")))
	f.await(heldWith("n"))
	s.Await(look)
	s.Await(read)
	s.Unlock(h)
	f.await(free)
}

func isSeenToRunOut(s *harness.Scene, k kind) {
	p := s.Proxied()
	h := s.Take(k.own(p, s.Key, lock.Lease(lease)))
	f := watch(s, k.own(s.Party(), s.Key))
	f.await(lock.Status.Locked)
	p.Die()
	f.await(free)
	harness.WantErr(s, h.Err(), lock.ErrLost)
}

func TestWatchYieldsOnlyChangesOfHolders(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	m, owner := s.B.Mutex(name, lock.Lease(lease), lock.MinHold(time.Minute)), lock.WithOwner(s.Context())
	h := harness.Take(owner, s, m)
	f := watch(s, s.A.Mutex(name))
	harness.Equal(s, "the holder", h.ID(), f.next().Holders[0].ID)

	looks, reads := s.A.Count(proxy.Word("status")), s.A.Count("holdfast_note")
	s.Unlock(harness.Take(owner, s, m))
	harness.AwaitRenewal(s, h, lease)
	s.Await(looks)
	harness.Equal(s, "notes read while nothing changed", 0, reads.Hits())
	s.Unlock(h)
	holder := f.next().Holders[0]
	harness.Equal(s, "the same holder, finished", true, holder.ID == h.ID() && holder.Finished)
}

func TestWatchSeesOneOfSeveralHoldersDie(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for label, sharer := range sharers {
		site.Run(t, label, func(s *harness.Scene) {
			dying := s.Proxied()
			s.Take(sharer(dying, s.Key, lock.Lease(lease)))
			s.Take(sharer(s.Party(), s.Key, lock.Lease(time.Hour), lock.Note("survivor")))
			f := watch(s, sharer(s.Party(), s.Key))
			harness.Equal(s, "holders", 2, len(f.next().Holders))
			dying.Die()
			f.await(heldWith("survivor"))
		})
	}
}

// sharers are the kinds that several can hold.
var sharers = map[string]maker{
	"readers": reader,
	"permits": func(p *harness.Party, name string, opts ...lock.Option) *lock.Mutex {
		return p.Semaphore(name, 3, opts...)
	},
}

func TestWhatEndsAWatch(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		for _, err := range s.A.Mutex(name).Watch(s.Context()) {
			s.Must(err)
			break // a second yield would panic
		}
		harness.WantFailure(s, watch(s, s.A.Mutex("")).result(), "name")
		harness.WantFailure(s, watch(s, nil).result(), "nil")

		f := watch(s, s.A.Mutex(name))
		f.next()
		s.Redis.Must(s, "SET", name, "precious")
		harness.WantErr(s, f.result(), lock.ErrNotLock)
		harness.WantErr(s, s.A.Mutex(name).WaitFree(s.Context()), lock.ErrNotLock)

		f = watch(s, s.B.Mutex("other"))
		f.next()
		s.Must(s.B.Close())
		harness.WantErr(s, f.result(), lock.ErrClosed)
		harness.WantErr(s, s.B.Mutex("other").WaitFree(s.Context()), lock.ErrClosed)
	})
}

func TestWaitFreeSaysThatRedisIsAway(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.B.Take()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	// The second look to be cut proves that the client has seen the first fail.
	looks := s.A.Net.On(proxy.Request(proxy.Word("status")), proxy.Cut)
	result := inBackground(s, func() error { return s.A.Mutex(name).WaitFree(ctx) })
	redistest.Eventually(s, "a second look", func() bool { return looks.Hits() > 1 })
	cancel()
	harness.WantErr(s, result(), context.Canceled, lock.ErrUnavailable)
}

// After a restart the key is gone, but its holder may not know yet.
func TestAKeyLostInARestartIsNotFreeUntilTheQuarantineEnds(t *testing.T) {
	harness.Slow(t)
	s := harness.Pair(t, lock.Config{})
	h := s.A.Take(lock.Lease(2 * lease))
	m := s.B.Mutex(name, lock.Lease(2*lease))
	stopped := func(err error) error {
		if h.Err() == nil {
			return errors.Join(err, errors.New("returned while the holder was at work"))
		}
		return err
	}
	s.A.Net.Blackhole()
	freed := inBackground(s, func() error { return stopped(m.WaitFree(s.Context())) })
	revoked := inBackground(s, func() error { return stopped(revoke(s.Context(), m)) })
	watch(s, m).await(isRevoked)
	s.Must(s.Server.Restart())
	s.Must(freed())
	s.Must(revoked())
}

func TestAQuorumIsWatchedWithAMemberDown(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 3)
	// With so many retries, a call that waited for the dead member would never end.
	p := s.ProxiedWith(lock.Config{Retries: 1000})
	m := quorum(p, name)
	h := s.Take(quorum(s.Party(), name))
	awaitCount(s, m, 1)
	p.Proxies[2].Refuse()
	f := watch(s, m)
	harness.Equal(s, "locked", true, f.next().Locked())
	s.Unlock(h)
	s.Must(m.WaitFree(s.Context()))
	for status := f.next(); status.Locked(); {
		status = f.next()
	}
}

func TestWatchReturnsToAMemberThatDidNotAnswer(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 3)
	p := s.Proxied()
	s.Take(quorum(s.Party(), name, lock.Note("n"), lock.FixedLease(time.Hour)))
	awaitCount(s, quorum(p, name), 1)
	slow := p.Net.On(proxy.ReplyTo("holdfast_note"), proxy.Hold)
	f := watch(s, quorum(p, name))
	harness.Equal(s, "the slow member is shown as locked", false, f.next().Members[0].Locked())
	slow.Remove()
	f.await(heldWith("n"))
}
