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
	{"passes on from a dead holder", passesOn},
	{"notices deletion", noticesDeletion},
	{"survives dropped replies", survivesDroppedReplies},
	{"survives a dropped renewal", survivesDroppedRenewal},
	{"resends a release harmlessly", resendsRelease},
	{"undoes a cancelled acquire", undoesCancelledAcquire},
	{"tells an outage from busy", tellsOutageFromBusy},
	{"leaves foreign data alone", leavesForeignData},
}

func replyTo(op string) proxy.Match { return proxy.ReplyTo(proxy.Word(op)) }

func losesBeforeTakeover(s *scene, k kind) {
	p := s.proxied()
	h := s.take(k.own(p, s.name, lock.Lease(lease)))
	waiter := s.wait(k.rival(s.party(), s.name))
	for _, link := range p.proxies {
		link.Blackhole()
	}
	next := waiter.Held(s)
	if h.Context().Err() == nil {
		s.Error("the old holder's context is live under the new holder")
	}
	s.wantLost(h)
	harness.WantErr(s, h.Err(), watchdog.Unreachable)

	p.heal(s) // the renewals that were held back now arrive
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantBusy(s, k.own(s.party(), s.name))
	s.unlock(next)
	s.wantNothingLeft()
}

func passesOn(s *scene, k kind) {
	p := s.proxied()
	s.take(k.own(p, s.name, lock.Lease(lease)))
	waiter := s.wait(k.rival(s.party(), s.name))
	p.die()
	died := time.Now()
	s.unlock(waiter.Held(s))
	harness.WantWithin(s, "the wait", waiter.GrantedAt(s).Sub(died), 0, lease+slack)
	s.wantNothingLeft()
}

// The lease is the default, so the first renewal comes far too late to tell.
func noticesDeletion(s *scene, k kind) {
	m := k.own(s.party(), s.name)
	h := s.take(m)
	s.wantCount(m, 1)
	deleted := time.Now()
	for _, server := range s.primaries {
		server.Must(s, "DEL", s.name, s.name+"a")
	}
	s.wantLost(h)
	harness.WantWithin(s, "the time to notice", time.Since(deleted), 0, slack)
	harness.WantErr(s, h.Err(), watchdog.Deleted)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.unlock(s.start(k.rival(s.party(), s.name)).Held(s))
}

func survivesDroppedReplies(s *scene, k kind) {
	p := s.proxied()
	m, observer := k.own(p, s.name), k.own(s.party(), s.name)
	owner := lock.WithOwner(s.Context())
	dropping := func(op string, step func()) {
		s.Helper()
		fired := p.once(replyTo(op), proxy.Cut)
		step()
		redistest.Eventually(s, "the reply to "+op+" to be dropped", fired)
	}
	var outer, inner *lock.Held
	dropping("acquire", func() { outer = harness.Take(owner, s, m) })
	s.wantCount(observer, 1)
	dropping("count", func() { inner = harness.Take(owner, s, m) })
	s.wantCount(observer, 2)
	dropping("count", func() { s.unlock(inner) })
	s.wantCount(observer, 1)
	dropping("release", func() { s.unlock(outer) })
	s.wantNothingLeft()
}

func survivesDroppedRenewal(s *scene, k kind) {
	skipIfShort(s)
	p := s.proxied()
	fired := p.once(replyTo("renew"), proxy.Blackhole)
	h := s.take(k.own(p, s.name, lock.Lease(2*lease)))
	time.Sleep(2 * lease)
	equal(s, "a reply was dropped", true, fired())
	s.must(h.Err())
	harness.WantBusy(s, k.rival(s.party(), s.name))
	s.unlock(h)
	s.wantNothingLeft()
}

// The pause lets the next holder enter before the release is sent again.
func resendsRelease(s *scene, k kind) {
	p := s.proxied()
	h := s.take(k.own(p, s.name))
	s.wantCount(k.own(p, s.name), 1)
	waiter := s.wait(k.rival(s.party(), s.name))
	fired := p.once(replyTo("release"), func(pk *proxy.Packet) {
		time.Sleep(lease / 3)
		proxy.Cut(pk)
	})
	s.unlock(h)
	next := waiter.Held(s)
	equal(s, "a reply was dropped", true, fired())
	harness.WantBusy(s, k.own(p, s.name))
	s.unlock(next)
	s.wantNothingLeft()
}

func undoesCancelledAcquire(s *scene, k kind) {
	p := s.proxied()
	fired := p.once(replyTo("acquire"), proxy.Hold)
	a := s.start(k.own(p, s.name))
	redistest.Eventually(s, "the server to grant the lock", fired)
	a.abandon(s)
	p.heal(s)
	s.wantNothingLeft()
}

func tellsOutageFromBusy(s *scene, k kind) {
	skipIfShort(s)
	p := s.proxied()
	p.die()
	_, err := k.own(p, s.name).TryLock(s.Context())
	harness.WantFailure(s, err, s.name)
	p.heal(s)
}

func leavesForeignData(s *scene, k kind) {
	key := s.name
	if k.label == "all" {
		key += "b"
	}
	for _, server := range s.primaries {
		server.Must(s, "SET", key, "precious")
	}
	m := k.own(s.party(), s.name)
	harness.WantErr(s, s.start(m).Err(s), lock.ErrNotLock)
	_, err := m.Status(s.Context())
	harness.WantErr(s, err, lock.ErrNotLock)
	_, err = m.ForceUnlock(s.Context())
	harness.WantErr(s, err, lock.ErrNotLock)
	for _, server := range s.primaries {
		equal(s, "the data", "precious", server.Must(s, "GET", key).Str)
		equal(s, "the data's TTL", -time.Millisecond, server.TTL(s, key))
		server.Must(s, "DEL", key)
	}
	s.wantNothingLeft()
}

// When memory is full the server refuses a script whose first write could grow
// it, and a holder must still be able to keep its lock and give it back.
func TestFullMemory(t *testing.T) {
	s := alone(t, 3)
	p, owner := s.party(), lock.WithOwner(t.Context())
	var holds []*lock.Held
	for _, k := range kinds {
		m := k.own(p, s.name+k.label, lock.Lease(lease))
		holds = append(holds, harness.Take(owner, s, m), harness.Take(owner, s, m))
	}
	for _, server := range s.primaries {
		server.Must(s, "CONFIG", "SET", "maxmemory", "1")
	}
	time.Sleep(lease)
	s.unlock(holds...)
	s.wantNothingLeft()
}

func TestOneNameAsTwoKinds(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	for _, held := range kinds {
		for _, wanted := range kinds {
			if held.set || wanted.set || held.label == "reader" && wanted.label == "reader" {
				continue
			}
			site.run(t, held.label+" then "+wanted.label, func(s *scene) {
				h, m := s.take(held.own(s.party(), s.name)), wanted.own(s.party(), s.name)
				before := s.redis().Hash(s, s.name)
				harness.WantBusy(s, m)
				equal(s, "the Hash", before, s.redis().Hash(s, s.name))
				equal(s, "the kind in Status", held.stored[0], s.status(m).Kind)
				waiter := s.wait(m)
				s.unlock(s.handOver(h, waiter))
				s.wantNothingLeft()
			})
		}
	}
}
