package contract

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

var revokeCalls = []clause{
	{"is revoked", isRevokedSafely},
	{"is freed of a MinHold", dropsMinHold},
	{"is revoked only from the given holder", revokesOnlyHolder},
}

var revokeFaults = []clause{
	{"is revoked through a lost reply", revokesThroughLostReply},
	{"is revoked from a holder that is cut off", revokesCutOffHolder},
	{"stays revoked when cancelled", staysRevoked},
}

func revoke(ctx context.Context, m *lock.Mutex) error {
	_, err := m.Revoke(ctx)
	return err
}

func isRevoked(leaf lock.Status) bool { return len(leaf.Holders) == 1 && leaf.Holders[0].Revoked }

// renewOften is for sites without tracking, where a holder is told by its renewal.
var renewOften = lock.Renewal(func(watchdog.Progress) (time.Duration, bool) { return 200 * time.Millisecond, false })

func isRevokedSafely(s *harness.Scene, k kind) {
	m := k.own(s.Party(), s.Key)
	status, err := m.Revoke(s.Context())
	s.Must(err)
	harness.Equal(s, "revoked a free lock", false, status.Locked())

	h := s.Take(k.own(s.Party(), s.Key, renewOften, lock.Note("n")))
	awaitCount(s, m, 1)
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	var returned time.Time
	result := inBackground(s, func() (err error) {
		status, err = m.Revoke(s.Context())
		returned = time.Now()
		return err
	})
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, lock.ErrRevoked, watchdog.Deleted)
	time.Sleep(50 * time.Millisecond) // the holder is slow to stop

	stopped := time.Now()
	harness.WantErr(s, h.Unlock(), lock.ErrLost, lock.ErrRevoked)
	s.Must(result())
	harness.Equal(s, "Revoke returned before the holder stopped", false, returned.Before(stopped))
	harness.Equal(s, "the waiter entered before the holder stopped", false, waiter.GrantedAt(s).Before(stopped))
	harness.Equal(s, "it returned the holder", true, everyLeaf(status, heldWith("n")))
	s.Unlock(waiter.Held(s)) // which fails if that hold was revoked too
	s.WantNothingLeft()
}

func dropsMinHold(s *harness.Scene, k kind) {
	m := k.own(s.Party(), s.Key, lock.MinHold(time.Hour), lock.Note("n"))
	finished := func(leaf lock.Status) bool { return len(leaf.Holders) == 1 && leaf.Holders[0].Finished }
	h := s.Take(m)
	awaitCount(s, m, 1)
	s.Unlock(h)
	// A quorum gives back a vote that it had not heard by the Unlock, with no MinHold.
	redistest.Eventually(s, "the hold to be finished", func() bool { return enoughLeaves(k, s.Status(m), finished) })
	s.Must(revoke(s.Context(), m))
	s.WantNothingLeft()

	// A revoked holder's Unlock leaves none either.
	h = s.Take(k.own(s.Party(), s.Key, lock.MinHold(time.Hour)))
	awaitCount(s, m, 1)
	result := inBackground(s, func() error { return revoke(s.Context(), m) })
	watch(s, m).await(isRevoked)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.Must(result())
	s.WantNothingLeft()
}

func revokesOnlyHolder(s *harness.Scene, k kind) {
	p := s.Party()
	h := s.Take(k.own(s.Party(), s.Key))
	awaitCount(s, k.own(p, s.Key), 1)
	for _, id := range []string{"", h.ID() + "0", awkward} {
		m := k.own(p, s.Key, lock.OnlyHolder(id))
		harness.WantErr(s, revoke(s.Context(), m), lock.ErrNotHeld)
		_, err := m.ForceUnlock(s.Context())
		harness.WantErr(s, err, lock.ErrNotHeld)
	}
	if k.set { // each member has an ID of its own
		s.Unlock(h)
		return
	}
	m := k.own(p, s.Key, lock.OnlyHolder(h.ID()))
	result := inBackground(s, func() error { return revoke(s.Context(), m) })
	watch(s, m).await(isRevoked)
	harness.WantErr(s, h.Unlock(), lock.ErrRevoked)
	s.Must(result())
	harness.WantErr(s, revoke(s.Context(), m), lock.ErrNotHeld)
	s.WantNothingLeft()
}

func revokesThroughLostReply(s *harness.Scene, k kind) {
	p := s.Proxied()
	h, m := s.Take(k.own(s.Party(), s.Key)), k.own(p, s.Key)
	awaitCount(s, m, 1)
	fault := p.Once(replyTo("revoke"), proxy.Cut)
	result := inBackground(s, func() error { return revoke(s.Context(), m) })
	s.Await(fault)
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrRevoked)
	harness.WantErr(s, h.Unlock(), lock.ErrRevoked)
	s.Must(result())
	s.WantNothingLeft()
}

func revokesCutOffHolder(s *harness.Scene, k kind) {
	p := s.Proxied()
	h := s.Take(k.own(p, s.Key, lock.Lease(lease), lock.Note("n")))
	p.Die()
	s.Must(revoke(s.Context(), k.own(s.Party(), s.Key)))
	harness.WantErr(s, h.Err(), lock.ErrLost)
	s.WantNothingLeft()
}

func staysRevoked(s *harness.Scene, k kind) {
	h, m := s.Take(k.own(s.Party(), s.Key)), k.own(s.Party(), s.Key)
	awaitCount(s, m, 1)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	result := inBackground(s, func() error { return revoke(ctx, m) })
	watch(s, m).await(isRevoked)
	cancel()
	harness.WantErr(s, result(), context.Canceled)
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrRevoked)
	harness.WantBusy(s, k.rival(s.Party(), s.Key))
	harness.WantErr(s, h.Unlock(), lock.ErrRevoked)
	s.WantNothingLeft()
}

func TestOneOfSeveralHoldersIsSingledOut(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for label, sharer := range sharers {
		for verb, call := range map[string]func(*lock.Mutex, context.Context) (lock.Status, error){
			"revoked": (*lock.Mutex).Revoke, "forced": (*lock.Mutex).ForceUnlock,
		} {
			site.Run(t, label+" "+verb, func(s *harness.Scene) {
				p := s.Party()
				chosen, other := s.Take(sharer(p, s.Key, lock.Note("chosen"))), s.Take(sharer(p, s.Key))
				context.AfterFunc(chosen.Context(), func() { _ = chosen.Unlock() })
				status, err := call(sharer(s.Party(), s.Key, lock.OnlyHolder(chosen.ID())), s.Context())
				s.Must(err)
				harness.Equal(s, "it returned that holder alone", true, heldWith("chosen")(status))
				s.WantLost(chosen)
				s.Unlock(other)
				s.WantNothingLeft()
			})
		}
	}
}

func TestForcingTheOnlyReaderSparesOneThatHasJustJoined(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	chosen := s.Take(reader(s.B, name))
	breaking := s.A.Net.On(proxy.Request(proxy.Word(chosen.ID())), proxy.Hold)
	result := inBackground(s, func() error {
		_, err := reader(s.A, name, lock.OnlyHolder(chosen.ID())).ForceUnlock(s.Context())
		return err
	})
	s.Await(breaking)
	later := s.Take(reader(s.B, name))
	breaking.Remove()
	s.Must(result())
	s.WantLost(chosen)
	s.Unlock(later)
}

func TestEverySharerIsRevokedAndNoLaterOne(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for label, sharer := range sharers {
		site.Run(t, label, func(s *harness.Scene) {
			m := sharer(s.Party(), s.Key)
			first := []*lock.Held{s.Take(m), s.Take(m)}
			result := inBackground(s, func() error { return revoke(s.Context(), m) })
			s.WantLost(first[0])
			s.WantLost(first[1])
			later := s.Take(m)
			for _, h := range first {
				harness.WantErr(s, h.Unlock(), lock.ErrRevoked)
			}
			s.Must(result())
			s.Unlock(later)
			s.WantNothingLeft()
		})
	}
}

func TestForcingAFinishedHoldLeavesNoNote(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		s.Unlock(s.A.Take(lock.MinHold(time.Hour), lock.Note("n")))
		_, err := s.B.Mutex(name).ForceUnlock(s.Context())
		s.Must(err)
		s.WantNothingLeft()
	})
}

func TestAFairWaiterIsWokenWhenAMinHoldIsDropped(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.Unlock(s.B.Take(lock.Fair(), lock.MinHold(time.Hour)))
	waiter := s.A.Wait(lock.Fair())
	woken := s.A.Net.On(func(pk *proxy.Packet) bool {
		return pk.Reply && bytes.Contains(pk.Data, []byte(proxy.Word("message")+"$")) && bytes.Contains(pk.Data, []byte("redisson_lock__channel"))
	}, proxy.Pass)
	s.Must(revoke(s.Context(), s.B.Mutex(name)))
	s.Await(woken)
	s.Unlock(waiter.Held(s))
}

func TestRevokeTouchesNothingIfAnyHolderIsJava(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		const java = "8743c9c0-0795-4907-87fd-6c719a6b4586:1"
		s.Redis.Must(s, "HSET", "java", java, "1")
		h := s.A.Take()
		ctx, cancel := context.WithTimeout(s.Context(), redistest.Patience)
		defer cancel()
		err := revoke(ctx, lock.All(s.B.Mutex(name), s.B.Mutex("java")))
		harness.WantErr(s, err, errors.ErrUnsupported)
		harness.WantFailure(s, err, java)
		harness.Equal(s, "Java's Hash", map[string]string{java: "1"}, s.Redis.Hash(s, "java"))
		s.Unlock(h)
	})
}

func TestRevokeOfAQuorumOutlastsAMember(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 3)
	p := s.Proxied()
	h, m := s.Take(quorum(s.Party(), name)), quorum(p, name)
	awaitCount(s, m, 1)
	result := inBackground(s, func() error { return revoke(s.Context(), m) })
	watch(s, quorum(s.Party(), name)).await(isRevoked)
	p.Proxies[2].Refuse()
	harness.WantErr(s, h.Unlock(), lock.ErrRevoked)
	s.Must(result())
}

// The holder was never seen on that member, so it cannot be seen to leave it.
func TestRevokeOfAQuorumDoesNotCountAMemberThatItCouldNotRead(t *testing.T) {
	harness.Slow(t)
	s := harness.Alone(t, 3)
	p, observer := s.Proxied(), quorum(s.Party(), name)
	h := s.Take(quorum(s.Party(), name))
	awaitCount(s, observer, 1)
	slow := p.Net.On(replyTo("status"), proxy.Hold)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	result := inBackground(s, func() error { return revoke(ctx, quorum(p, name)) })
	s.WantLost(h)
	slow.Remove()

	looks := p.Proxies[1].On(replyTo("status"), proxy.Pass)
	s.Primaries[1].Must(s, "DEL", name)
	redistest.Poll(slack, func() bool { return looks.Hits() > 1 }) // a Revoke that has returned looks no more
	cancel()
	err := result()
	harness.WantErr(s, err, context.Canceled)
	harness.Equal(s, "both busy and unavailable", false, errors.Is(err, lock.ErrBusy) && errors.Is(err, lock.ErrUnavailable))
}

func TestAnEvictedLockIsNeitherFreeNorRevokedUntilItsHolderStops(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Evicting("volatile-lru")...)
	var site harness.Site
	site.Add(server.Endpoint)
	s := site.Scene(t)
	h, m := s.Party().Take(), s.Party().Mutex(name)
	f := watch(s, m)
	f.next()
	server.Evict(t)
	s.WantLost(h)

	var unlocking atomic.Bool
	early := func(err error) error {
		if !unlocking.Load() {
			return errors.Join(err, errors.New("returned before the Unlock"))
		}
		return err
	}
	freed := inBackground(s, func() error { return early(m.WaitFree(s.Context())) })
	revoked := inBackground(s, func() error { return early(revoke(s.Context(), m)) })
	harness.Equal(s, "evicted", true, s.Status(m).Evicted)
	harness.WantBusy(s, m)
	unlocking.Store(true)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.Must(freed())
	s.Must(revoked())
	f.await(free)
	s.WantKeys()
}
