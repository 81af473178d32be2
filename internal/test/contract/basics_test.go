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
)

// basics need nothing but a working deployment, so they run on every site.
var basics = []clause{
	{"excludes", excludes},
	{"takes a tagged name", takesTaggedName},
	{"serves every contender", servesEveryContender},
	{"renews", renews},
	{"re-enters", reenters},
	{"stops waiting when cancelled", stopsWaiting},
	{"reports its status", reportsStatus},
	{"can be forced", canBeForced},
}

// options are checked on one site only.
var options = []clause{
	{"wakes by message", wakesByMessage},
	{"refuses to wait for itself", refusesDeadlock},
	{"MaxWait", boundsTheWait},
	{"FixedLease", runsOut},
	{"Extend", extends},
	{"MinHold", staysTaken},
	{"Fenced", fences},
	{"Close", outlastsClose},
}

func excludes(s *scene, k kind) {
	own, rival := k.own(s.party(), s.name), k.rival(s.party(), s.name)
	first := s.take(own)
	harness.WantBusy(s, rival)
	waiter := s.wait(rival)
	s.unlock(first)
	harness.WantErr(s, context.Cause(first.Context()), lock.ErrNotHeld)

	second := waiter.Held(s)
	harness.WantErr(s, first.Unlock(), lock.ErrNotHeld)
	harness.WantBusy(s, own)
	s.unlock(second)
	s.unlock(s.start(own).Held(s))
	s.wantNothingLeft()
}

func takesTaggedName(s *scene, k kind) {
	s.name = "{tenant:7}:订单 " + s.name
	excludes(s, k)
}

func servesEveryContender(s *scene, k kind) {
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
		p := s.party()
		for range 2 {
			workers.Go(func() { contend(k.own(p, s.name), &own, &rivals, k.label == "reader") })
			workers.Go(func() { contend(k.rival(p, s.name), &rivals, &own, k.label == "writer") })
		}
	}
	workers.Wait()
	s.wantNothingLeft()
}

func renews(s *scene, k kind) {
	h := s.take(k.own(s.party(), s.name, lock.Lease(lease)))
	waiter := s.wait(k.rival(s.party(), s.name))
	time.Sleep(lease + lease/2)
	s.must(h.Err())
	harness.WantWithin(s, "time to Expiry", time.Until(h.Expiry()), 0, lease)
	s.unlock(s.handOver(h, waiter))
	s.wantNothingLeft()
}

func reenters(s *scene, k kind) {
	own, rival := k.own(s.party(), s.name), k.rival(s.party(), s.name)
	owner := lock.WithOwner(s.Context())
	outer := harness.Take(owner, s, own)
	s.wantCount(own, 1)
	middle := harness.Take(outer.Context(), s, own)
	s.wantCount(own, 2)
	inner := harness.Take(owner, s, own)
	s.wantCount(own, 3)

	s.unlock(outer) // any order will do
	s.wantCount(own, 2)
	s.unlock(inner)
	s.wantCount(own, 1)
	s.must(middle.Err())
	harness.WantBusy(s, rival)
	s.unlock(middle)
	s.wantNothingLeft()
}

// leaves returns a lock's status, or those of a set's members.
func leaves(status lock.Status) []lock.Status {
	if len(status.Members) > 0 {
		return status.Members
	}
	return []lock.Status{status}
}

// wantCount waits for one holder with this count on every member. A quorum's
// calls may return before its slowest server has heard them.
func (s *scene) wantCount(m *lock.Mutex, count int) {
	s.Helper()
	differs := func(leaf lock.Status) bool { return len(leaf.Holders) != 1 || leaf.Holders[0].Count != count }
	if !redistest.Poll(slack, func() bool { return !slices.ContainsFunc(leaves(s.status(m)), differs) }) {
		s.Fatalf("Status = %+v, want one holder with the count %d", s.status(m), count)
	}
}

func stopsWaiting(s *scene, k kind) {
	rival := k.rival(s.party(), s.name)
	h := s.take(rival)
	s.wait(k.own(s.party(), s.name)).abandon(s)
	s.unlock(h)
	s.wantNothingLeft()
	s.unlock(s.take(rival))
}

func reportsStatus(s *scene, k kind) {
	observer := k.own(s.party(), s.name)
	equal(s, "Locked before the hold", false, s.status(observer).Locked())
	h := s.take(k.own(s.party(), s.name))
	s.wantCount(observer, 1)

	status := s.status(observer)
	equal(s, "Locked", true, status.Locked())
	var stored []lock.Kind
	for _, leaf := range leaves(status) {
		stored = append(stored, leaf.Kind)
		harness.WantWithin(s, "TTL", leaf.TTL, 20*time.Second, 30*time.Second)
		equal(s, "the holder's process", os.Getpid(), leaf.Holders[0].PID)
		equal(s, "Writer", leaf.Kind == lock.KindWrite, leaf.Holders[0].Writer)
	}
	slices.Sort(stored)
	equal(s, "kinds", k.stored, slices.Compact(stored))
	if !k.set {
		equal(s, "Name", s.name, status.Name)
		equal(s, "the holder's ID", h.ID(), status.Holders[0].ID)
	}

	s.unlock(h)
	s.wantNothingLeft()
	equal(s, "Locked after the hold", false, s.status(observer).Locked())
}

func canBeForced(s *scene, k kind) {
	own, operator := k.own(s.party(), s.name, lock.Lease(3*lease)), k.own(s.party(), s.name)
	broken, err := operator.ForceUnlock(s.Context())
	s.must(err)
	equal(s, "Locked, of a free lock that was forced", false, broken.Locked())

	owner := lock.WithOwner(s.Context())
	h := harness.Take(owner, s, own)
	s.wantCount(own, 1)
	waiter := s.wait(k.rival(s.party(), s.name))
	broken, err = operator.ForceUnlock(s.Context())
	s.must(err)
	equal(s, "Locked, of what was broken", true, broken.Locked())

	next := waiter.Held(s)
	s.wantLost(h)
	_, err = own.TryLock(owner)
	harness.WantErr(s, err, lock.ErrLost)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, own)
	s.unlock(next)
	s.wantNothingLeft()
}

// A waiter's poll comes about a second after it subscribed, so a quick median
// shows that the release woke it.
func wakesByMessage(s *scene, k kind) {
	if s.polls {
		s.Skip("its waiters poll")
	}
	own, rival := k.own(s.party(), s.name), k.rival(s.party(), s.name)
	var delays []time.Duration
	for range 5 {
		h := s.take(own)
		waiter := s.wait(rival)
		time.Sleep(100 * time.Millisecond) // past the try that follows a subscription
		s.unlock(h)
		released := time.Now()
		s.unlock(waiter.Held(s))
		delays = append(delays, max(0, waiter.GrantedAt(s).Sub(released)))
		s.wantNothingLeft()
	}
	slices.Sort(delays)
	harness.WantWithin(s, "the median wait after a release", delays[len(delays)/2], 0, 400*time.Millisecond)
}

func refusesDeadlock(s *scene, k kind) {
	p := s.party()
	h := s.take(k.own(p, s.name))
	ctx, cancel := context.WithTimeout(h.Context(), redistest.Patience)
	defer cancel()
	_, err := k.rival(p, s.name).Lock(ctx)
	harness.WantErr(s, err, lock.ErrDeadlock)
	s.unlock(h)
	s.wantNothingLeft()
}

func boundsTheWait(s *scene, k kind) {
	const wait = 500 * time.Millisecond
	h := s.take(k.rival(s.party(), s.name))
	m := k.own(s.party(), s.name, lock.MaxWait(wait))
	began := time.Now()
	harness.WantErr(s, s.start(m).Err(s), lock.ErrBusy)
	harness.WantWithin(s, "the wait", time.Since(began), wait, wait+slack)
	s.unlock(h)
	s.wantNothingLeft()
}

func runsOut(s *scene, k kind) {
	own, rival := k.own(s.party(), s.name, lock.FixedLease(lease)), k.rival(s.party(), s.name)
	began := time.Now()
	h := s.take(own)
	next := s.start(rival).Held(s)
	harness.WantErr(s, h.Err(), lock.ErrLost)
	harness.WantWithin(s, "the wait", time.Since(began), lease-time.Millisecond, lease+slack)
	harness.WantErr(s, h.Extend(s.Context(), time.Minute), lock.ErrLost)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, own)
	s.unlock(next)
	s.wantNothingLeft()
}

func extends(s *scene, k kind) {
	h := s.take(k.own(s.party(), s.name, lock.FixedLease(lease)))
	s.must(h.Extend(s.Context(), time.Minute))
	s.must(h.Extend(s.Context(), lease/10)) // nothing shortens a lease
	time.Sleep(lease)
	s.must(h.Err())
	harness.WantBusy(s, k.rival(s.party(), s.name))
	s.unlock(h)
	s.wantNothingLeft()
}

func staysTaken(s *scene, k kind) {
	own, rival := k.own(s.party(), s.name, lock.MinHold(lease)), k.rival(s.party(), s.name)
	began := time.Now()
	s.unlock(s.take(own))
	s.unlock(s.start(rival).Held(s))
	harness.WantWithin(s, "the time taken", time.Since(began), lease-time.Millisecond, lease+slack)
	s.wantNothingLeft()
}

func fences(s *scene, k kind) {
	if k.set {
		s.Skip("a set has no token of its own")
	}
	var last int64
	for _, mk := range []maker{k.own, k.rival, k.own} {
		m, owner := mk(s.party(), s.name, lock.Fenced()), lock.WithOwner(s.Context())
		outer, inner := harness.Take(owner, s, m), harness.Take(owner, s, m)
		token := harness.Token(s, outer)
		if token <= last {
			s.Fatalf("the token %d came after %d", token, last)
		}
		last = harness.Token(s, inner)
		equal(s, "the token after re-entry", token, last)
		equal(s, "the token in Status", token, s.status(m).Token)
		s.unlock(inner, outer)
	}
	equal(s, "keys left", []string{"redisson_lock_token:{" + s.name + "}"}, s.keys())
}

func outlastsClose(s *scene, k kind) {
	p, rival := s.party(), k.rival(s.party(), s.name)
	h := s.take(k.own(p, s.name, lock.Lease(lease)))
	expiry := h.Expiry()
	for _, c := range p.clients {
		s.must(c.Close())
	}
	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrClosed)
	s.unlock(s.start(rival).Held(s))
	harness.WantWithin(s, "from the lease's end to the next holder", time.Since(expiry), -time.Millisecond, lease+slack)
	s.wantNothingLeft()
}
