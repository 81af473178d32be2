package contract

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// faults put a proxy between a party and its servers, or go behind its back.
var faults = []clause{
	{"is lost before a takeover", losesBeforeTakeover},
	{"notices deletion", noticesDeletion},
	{"survives dropped replies", survivesDroppedReplies},
	{"survives a dropped renewal", survivesDroppedRenewal},
	{"resends a release harmlessly", resendsRelease},
	{"undoes a cancelled acquire", undoesCancelledAcquire},
	{"leaves foreign data alone", leavesForeignData},
}

func replyTo(op string) proxy.Match { return proxy.ReplyTo(proxy.Word(op)) }

func losesBeforeTakeover(s *harness.Scene, k kind) {
	p := s.Proxied()
	h := s.Take(k.own(p, s.Key, lock.Lease(lease)))
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	for _, link := range p.Proxies {
		link.Blackhole()
	}
	next := waiter.Held(s)
	if h.Context().Err() == nil {
		s.Error("the old holder's context is live under the new holder")
	}
	s.WantLost(h)
	harness.WantErr(s, h.Err(), watchdog.Unreachable)

	p.Heal() // the renewals that were held back now arrive
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, k.own(s.Party(), s.Key))
	s.Unlock(next)
	s.WantNothingLeft()
}

// The first renewal comes far too late to tell.
func noticesDeletion(s *harness.Scene, k kind) {
	m := k.own(s.Party(), s.Key, lock.Lease(time.Hour))
	h := s.Take(m)
	awaitCount(s, m, 1)
	for _, server := range s.Primaries {
		server.Must(s, "DEL", s.Key, s.Key+"a")
	}
	s.WantLost(h)
	harness.WantErr(s, h.Err(), watchdog.Deleted)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.Unlock(s.Start(k.rival(s.Party(), s.Key)).Held(s))
}

// The holder reads the counts itself: until a server has answered it again, a
// quorum leaves that one out.
func survivesDroppedReplies(s *harness.Scene, k kind) {
	p := s.Proxied()
	m := k.own(p, s.Key)
	owner := lock.WithOwner(s.Context())
	dropping := func(op string, step func()) {
		s.Helper()
		fault := p.Once(replyTo(op), proxy.Cut)
		step()
		s.Await(fault)
	}
	var outer, inner *lock.Held
	dropping("acquire", func() { outer = harness.Take(owner, s, m) })
	awaitCount(s, m, 1)
	dropping("count", func() { inner = harness.Take(owner, s, m) })
	awaitCount(s, m, 2)
	dropping("count", func() { s.Unlock(inner) })
	// A quorum's slowest member may get this count before its resent 2.
	redistest.Eventually(s, "the count to be 1", func() bool { return enoughLeaves(k, s.Status(m), heldWithCount(1)) })
	dropping("release", func() { s.Unlock(outer) })
	s.WantNothingLeft()
}

func survivesDroppedRenewal(s *harness.Scene, k kind) {
	harness.Slow(s)
	p := s.Proxied()
	fault := p.Once(replyTo("renew"), proxy.Blackhole)
	h := s.Take(k.own(p, s.Key, lock.Lease(2*lease)))
	time.Sleep(2 * lease)
	harness.Equal(s, "a reply was dropped", true, fault.Fired())
	s.Must(h.Err())
	harness.WantBusy(s, k.rival(s.Party(), s.Key))
	s.Unlock(h)
	s.WantNothingLeft()
}

// The next holder enters before the release is sent again.
func resendsRelease(s *harness.Scene, k kind) {
	p := s.Proxied()
	h := s.Take(k.own(p, s.Key))
	awaitCount(s, k.own(p, s.Key), 1)
	waiter := s.Wait(k.rival(s.Party(), s.Key))
	fault := p.Once(replyTo("release"), proxy.Hold)
	unlocked := make(chan error, 1)
	go func() { unlocked <- h.Unlock() }()
	s.Await(fault)
	next := waiter.Held(s)
	for _, link := range p.Proxies {
		link.Cut()
	}
	p.Heal()

	s.Must(redistest.Receive(s, "Unlock to return", unlocked))
	harness.WantBusy(s, k.own(p, s.Key))
	s.Unlock(next)
	s.WantNothingLeft()
}

func undoesCancelledAcquire(s *harness.Scene, k kind) {
	p := s.Proxied()
	fault := p.Once(replyTo("acquire"), proxy.Hold)
	a := s.Start(k.own(p, s.Key))
	s.Await(fault)
	a.Abandon(s)
	p.Heal()
	s.WantNothingLeft()
}

func leavesForeignData(s *harness.Scene, k kind) {
	key := s.Key
	if k.label == "all" {
		key += "b"
	}
	for _, server := range s.Primaries {
		server.Must(s, "SET", key, "precious")
	}
	m := k.own(s.Party(), s.Key)
	harness.WantErr(s, s.Start(m).Err(s), lock.ErrNotLock)
	_, err := m.Status(s.Context())
	harness.WantErr(s, err, lock.ErrNotLock)
	_, err = m.ForceUnlock(s.Context())
	harness.WantErr(s, err, lock.ErrNotLock)
	for _, server := range s.Primaries {
		harness.Equal(s, "the data", "precious", server.Must(s, "GET", key).Str)
		harness.Equal(s, "the data's TTL", -time.Millisecond, server.TTL(s, key))
		server.Must(s, "DEL", key)
	}
	s.WantNothingLeft()
}

// When memory is full the server refuses a script whose first write could grow
// it, and a holder must still be able to keep its lock and give it back.
func TestFullMemory(t *testing.T) {
	s := harness.Alone(t, 3)
	p, owner := s.Party(), lock.WithOwner(t.Context())
	var holds []*lock.Held
	for _, k := range kinds {
		m := k.own(p, s.Key+k.label, lock.Lease(lease))
		holds = append(holds, harness.Take(owner, s, m), harness.Take(owner, s, m))
	}
	for _, server := range s.Primaries {
		server.Must(s, "CONFIG", "SET", "maxmemory", "1")
	}
	for _, opts := range [][]lock.Option{nil, {lock.Fenced()}} {
		harness.WantFailure(s, s.Start(p.Mutex(s.Key, opts...)).Err(s), "OOM")
	}
	harness.WantHeldFor(s, lease, holds...)
	s.Unlock(holds...)
	s.WantNothingLeft()
}

func TestOneNameAsTwoKinds(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for _, held := range kinds {
		for _, wanted := range kinds {
			if held.set || wanted.set || held.label == "reader" && wanted.label == "reader" {
				continue
			}
			site.Run(t, held.label+" then "+wanted.label, func(s *harness.Scene) {
				h, m := s.Take(held.own(s.Party(), s.Key)), wanted.own(s.Party(), s.Key)
				before := s.Redis.Hash(s, s.Key)
				harness.WantBusy(s, m)
				harness.Equal(s, "the Hash", before, s.Redis.Hash(s, s.Key))
				harness.Equal(s, "the kind in Status", held.stored[0], s.Status(m).Kind)
				waiter := s.Wait(m)
				s.Unlock(s.HandOver(h, waiter))
				s.WantNothingLeft()
			})
		}
	}
}
