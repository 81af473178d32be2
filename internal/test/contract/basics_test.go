package contract

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// basics need nothing but a working deployment, so they run on every site.
var basics = []clause{
	{"excludes", excludes},
	{"takes a tagged name", takesTaggedName},
	{"serves every contender", servesEveryContender},
	{"serves clients in order", servesInOrder},
	{"renews", renews},
	{"re-enters", reenters},
	{"stops waiting when cancelled", stopsWaiting},
	{"reports its status", reportsStatus},
	{"can be forced", canBeForced},
}

// options are checked on one site only.
var options = []clause{
	{"refuses to wait for itself", refusesDeadlock},
	{"FixedLease", runsOut},
	{"Extend", extends},
	{"MinHold", staysTaken},
	{"Fenced", fences},
	{"Close", outlastsClose},
}

func excludes(s *harness.Scene, k kind) {
	own, rival := k.own(s.Party(), s.Key), k.rival(s.Party(), s.Key)
	first := s.Take(own)
	harness.WantBusy(s, rival)
	waiter := s.Wait(rival)
	s.Unlock(first)
	harness.WantErr(s, context.Cause(first.Context()), lock.ErrNotHeld)

	second := waiter.Held(s)
	harness.WantErr(s, first.Unlock(), lock.ErrNotHeld)
	harness.WantBusy(s, own)
	s.Unlock(second)
	s.Unlock(s.Start(own).Held(s))
	s.WantNothingLeft()
}

func takesTaggedName(s *harness.Scene, k kind) {
	s.Key = "{tenant:7}:订单 " + s.Key
	excludes(s, k)
}

func servesEveryContender(s *harness.Scene, k kind) {
	var own, rivals atomic.Int32 // callers inside
	var workers sync.WaitGroup
	contend := func(m *lock.Mutex, mine, theirs *atomic.Int32, shared bool) {
		for range 8 {
			err := m.Do(s.Context(), func(context.Context) error {
				defer mine.Add(-1)
				if n := mine.Add(1); n > 1 && !shared || theirs.Load() > 0 {
					return errors.New("two conflicting holders at once")
				}
				time.Sleep(time.Millisecond)
				return nil
			})
			if err != nil {
				s.Error(err)
			}
		}
	}
	for range 2 {
		p := s.Party()
		for range 2 {
			workers.Go(func() { contend(k.own(p, s.Key), &own, &rivals, k.label == "reader") })
			workers.Go(func() { contend(k.rival(p, s.Key), &rivals, &own, k.label == "writer") })
		}
	}
	workers.Wait()
	s.WantNothingLeft()
}

func renews(s *harness.Scene, k kind) {
	h := s.Take(k.own(s.Party(), s.Key, lock.Lease(lease)))
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	time.Sleep(lease + lease/2)
	s.Must(h.Err())
	harness.WantWithin(s, "time to Expiry", time.Until(h.Expiry()), 0, lease)
	s.Unlock(s.HandOver(h, waiter))
	s.WantNothingLeft()
}

func reenters(s *harness.Scene, k kind) {
	own, rival := k.own(s.Party(), s.Key), k.rival(s.Party(), s.Key)
	owner := lock.WithOwner(s.Context())
	outer := harness.Take(owner, s, own)
	awaitCount(s, own, 1)
	middle := harness.Take(outer.Context(), s, own)
	awaitCount(s, own, 2)
	inner := harness.Take(owner, s, own)
	awaitCount(s, own, 3)

	s.Unlock(outer) // any order will do
	awaitCount(s, own, 2)
	s.Unlock(inner)
	awaitCount(s, own, 1)
	s.Must(middle.Err())
	harness.WantBusy(s, rival)
	s.Unlock(middle)
	s.WantNothingLeft()
}

// leaves returns a lock's status, or those of a set's members.
func leaves(status lock.Status) []lock.Status {
	if len(status.Members) > 0 {
		return status.Members
	}
	return []lock.Status{status}
}

// awaitCount waits for one holder with this count on every member. A quorum's
// calls may return before its slowest server has heard them.
func awaitCount(s *harness.Scene, m *lock.Mutex, count int) {
	s.Helper()
	if !redistest.Poll(slack, func() bool { return everyLeaf(s.Status(m), heldWithCount(count)) }) {
		s.Fatalf("Status = %+v, want one holder with the count %d", s.Status(m), count)
	}
}

func stopsWaiting(s *harness.Scene, k kind) {
	rival := k.rival(s.Party(), s.Key)
	h := s.Take(rival)
	s.Wait(k.own(s.Party(), s.Key)).Abandon(s)
	s.Unlock(h)
	s.WantNothingLeft()
	s.Unlock(s.Take(rival))
}

func reportsStatus(s *harness.Scene, k kind) {
	observer := k.own(s.Party(), s.Key)
	harness.Equal(s, "Locked before the hold", false, s.Status(observer).Locked())
	h := s.Take(k.own(s.Party(), s.Key))
	awaitCount(s, observer, 1)

	status := s.Status(observer)
	harness.Equal(s, "Locked", true, status.Locked())
	var stored []lock.Kind
	for _, leaf := range leaves(status) {
		stored = append(stored, leaf.Kind)
		harness.WantWithin(s, "TTL", leaf.TTL, 20*time.Second, 30*time.Second)
		harness.Equal(s, "the holder's process", os.Getpid(), leaf.Holders[0].PID)
		harness.Equal(s, "Writer", leaf.Kind == lock.KindWrite, leaf.Holders[0].Writer)
	}
	slices.Sort(stored)
	harness.Equal(s, "kinds", k.stored, slices.Compact(stored))
	if !k.set {
		harness.Equal(s, "Name", s.Key, status.Name)
		harness.Equal(s, "the holder's ID", h.ID(), status.Holders[0].ID)
	}

	s.Unlock(h)
	s.WantNothingLeft()
	harness.Equal(s, "Locked after the hold", false, s.Status(observer).Locked())
}

func canBeForced(s *harness.Scene, k kind) {
	own, operator := k.own(s.Party(), s.Key, lock.Lease(3*lease)), k.own(s.Party(), s.Key)
	broken, err := operator.ForceUnlock(s.Context())
	s.Must(err)
	harness.Equal(s, "Locked, of a free lock that was forced", false, broken.Locked())

	owner := lock.WithOwner(s.Context())
	h := harness.Take(owner, s, own)
	awaitCount(s, own, 1)
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	broken, err = operator.ForceUnlock(s.Context())
	s.Must(err)
	harness.Equal(s, "Locked, of what was broken", true, broken.Locked())

	next := waiter.Held(s)
	s.WantLost(h)
	_, err = own.TryLock(owner)
	harness.WantErr(s, err, lock.ErrLost)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, own)
	s.Unlock(next)
	s.WantNothingLeft()
}

func refusesDeadlock(s *harness.Scene, k kind) {
	p := s.Party()
	h := s.Take(k.own(p, s.Key))
	ctx, cancel := context.WithTimeout(h.Context(), redistest.Patience)
	defer cancel()
	_, err := k.rival(p, s.Key).Lock(ctx)
	harness.WantErr(s, err, lock.ErrDeadlock)
	s.Unlock(h)
	s.WantNothingLeft()
}

func runsOut(s *harness.Scene, k kind) {
	own, rival := k.own(s.Party(), s.Key, lock.FixedLease(lease)), k.rival(s.Party(), s.Key)
	began := time.Now()
	h := s.Take(own)
	next := s.Start(rival).Held(s)
	harness.WantErr(s, h.Err(), lock.ErrLost, watchdog.Expired)
	harness.WantNoSooner(s, "the next hold", time.Now(), began.Add(lease))
	harness.WantErr(s, h.Extend(s.Context(), time.Minute), lock.ErrLost)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, own)
	s.Unlock(next)
	s.WantNothingLeft()
}

func extends(s *harness.Scene, k kind) {
	h := s.Take(k.own(s.Party(), s.Key, lock.FixedLease(lease)))
	s.Must(h.Extend(s.Context(), time.Minute))
	s.Must(h.Extend(s.Context(), lease/10)) // nothing shortens a lease
	time.Sleep(lease)
	s.Must(h.Err())
	harness.WantBusy(s, k.rival(s.Party(), s.Key))
	s.Unlock(h)
	s.WantNothingLeft()
}

func staysTaken(s *harness.Scene, k kind) {
	own, rival := k.own(s.Party(), s.Key, lock.MinHold(lease)), k.rival(s.Party(), s.Key)
	began := time.Now()
	s.Unlock(s.Take(own))
	s.Unlock(s.Start(rival).Held(s))
	harness.WantNoSooner(s, "the next hold", time.Now(), began.Add(lease))
	s.WantNothingLeft()
}

func fences(s *harness.Scene, k kind) {
	if k.set {
		s.Skip("a set has no token of its own")
	}
	var last int64
	for _, mk := range []maker{k.own, k.rival, k.own} {
		p, owner := s.Party(), lock.WithOwner(s.Context())
		m := mk(p, s.Key, lock.Fenced())
		outer, inner, unfenced := harness.Take(owner, s, m), harness.Take(owner, s, m), harness.Take(owner, s, mk(p, s.Key))
		token := harness.Token(s, outer)
		if token <= last {
			s.Fatalf("the token %d came after %d", token, last)
		}
		last = harness.Token(s, inner)
		harness.Equal(s, "the token after re-entry", token, last)
		harness.Equal(s, "the token after an unfenced re-entry", token, harness.Token(s, unfenced))
		harness.Equal(s, "the token in Status", token, s.Status(m).Token)
		s.Unlock(unfenced, inner, outer)
	}
	harness.Equal(s, "keys left", []string{"redisson_lock_token:{" + s.Key + "}"}, s.Keys())
}

func outlastsClose(s *harness.Scene, k kind) {
	p, rival := s.Party(), k.rival(s.Party(), s.Key)
	h := s.Take(k.own(p, s.Key, lock.Lease(lease)))
	expiry := h.Expiry()
	for _, c := range p.Clients {
		s.Must(c.Close())
	}
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrClosed)
	s.Unlock(s.Start(rival).Held(s))
	harness.WantNoSooner(s, "the next hold", time.Now(), expiry)
	s.WantNothingLeft()
}
