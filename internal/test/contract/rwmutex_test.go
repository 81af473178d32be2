package contract

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func (s *scene) writerKey() string { return "holdfast_rwlock_writer:{" + s.name + "}" }

func TestReadersShare(t *testing.T) {
	s := alone(t, 1)
	p, w := s.party(), writer(s.party(), s.name)
	short := lock.Lease(lease)
	holds := []*lock.Held{
		s.take(reader(p, s.name, short)), s.take(reader(p, s.name, short)), s.take(reader(s.party(), s.name, short)),
	}
	time.Sleep(lease + lease/2)
	for i, h := range holds {
		equal(s, "readers", len(holds)-i, len(s.status(w).Holders))
		harness.WantBusy(s, w)
		s.unlock(h)
	}
	s.unlock(s.take(w))
	s.wantNothingLeft()
}

func TestWritersExcludeEachOther(t *testing.T) {
	excludes(alone(t, 1), kind{own: writer, rival: writer})
}

func TestWriterReads(t *testing.T) {
	s := alone(t, 1)
	rw, other := s.party().RWMutex(s.name), s.party().RWMutex(s.name)
	owner := lock.WithOwner(t.Context())
	writing := harness.Take(owner, s, rw.Writer())
	reading := harness.Take(owner, s, rw.Reader())
	equal(s, "holders", 2, len(s.status(rw.Reader()).Holders))
	harness.WantBusy(s, other.Reader())
	s.unlock(reading)
	harness.WantBusy(s, other.Reader())
	harness.WantWithin(s, "the writer's TTL", s.redis().TTL(s, s.name), 20*time.Second, 30*time.Second)
	s.unlock(writing)
	s.wantNothingLeft()
}

func TestDowngrade(t *testing.T) {
	s := alone(t, 1)
	rw, other := s.party().RWMutex(s.name, lock.Lease(lease)), s.party().RWMutex(s.name)
	owner := lock.WithOwner(t.Context())
	writing, reading := harness.Take(owner, s, rw.Writer()), harness.Take(owner, s, rw.Reader())
	waiter := s.wait(other.Reader())
	time.Sleep(lease + lease/4)
	s.unlock(s.handOver(writing, waiter))

	time.Sleep(lease + lease/4)
	equal(s, "the kind", lock.KindRead, s.status(other.Writer()).Kind)
	harness.WantBusy(s, other.Writer())
	s.unlock(reading)
	s.wantNothingLeft()
}

func TestUpgradeIsRefused(t *testing.T) {
	s := alone(t, 1)
	rw, owner := s.party().RWMutex(s.name), lock.WithOwner(t.Context())
	reading := harness.Take(owner, s, rw.Reader())
	_, err := rw.Writer().TryLock(owner)
	harness.WantErr(s, err, lock.ErrDeadlock)
	s.unlock(reading)
	s.unlock(harness.Take(owner, s, rw.Writer()))
	s.wantNothingLeft()
}

func TestWaitingReadersEnterTogether(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	for label, leave := range map[string]func(*scene, *party, *lock.Held){
		"unlock": func(s *scene, _ *party, h *lock.Held) { s.unlock(h) },
		"death":  func(_ *scene, p *party, _ *lock.Held) { p.die() },
	} {
		site.run(t, label, func(s *scene) {
			const each = 10
			p, parties := s.proxied(), []*party{s.party(), s.party()}
			h := s.take(writer(p, s.name, lock.Lease(lease)))
			var readers []attempt
			for _, p := range parties {
				for range each {
					readers = append(readers, s.start(reader(p, s.name)))
				}
				redistest.Eventually(s, "the readers to wait", func() bool { return p.Stats().Waiters == each })
			}
			leave(s, p, h)
			left := time.Now()
			for _, a := range readers {
				a.Held(s)
			}
			harness.WantWithin(s, "the last reader's wait", time.Since(left), 0, lease+slack)
			s.wantOrder(readers...)
			s.wantNothingLeft()
		})
	}
}

func TestReadersHaveALeaseEach(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	site.run(t, "a short reader's exit keeps the longer lease", func(s *scene) {
		long := s.take(reader(s.party(), s.name, lock.FixedLease(time.Hour)))
		s.unlock(s.take(reader(s.party(), s.name)))
		harness.WantWithin(s, "TTL", s.redis().TTL(s, s.name), 59*time.Minute, time.Hour)
		s.unlock(long)
	})
	site.run(t, "a long reader's exit leaves the shorter lease", func(s *scene) {
		short := s.take(reader(s.party(), s.name))
		s.unlock(s.take(reader(s.party(), s.name, lock.FixedLease(time.Hour))))
		harness.WantWithin(s, "TTL", s.redis().TTL(s, s.name), 20*time.Second, 30*time.Second)
		s.unlock(short)
	})
	site.run(t, "a short reader's renewal keeps the longer lease", func(s *scene) {
		long := s.take(reader(s.party(), s.name, lock.FixedLease(time.Hour)))
		p := s.party()
		short := s.take(reader(p, s.name, lock.Lease(lease)))
		redistest.Eventually(s, "a renewal", func() bool { return p.Stats().Renewed > 0 })
		harness.WantWithin(s, "TTL", s.redis().TTL(s, s.name), 59*time.Minute, time.Hour)
		s.unlock(long, short)
	})
	site.run(t, "a writer waits for the live reader and no longer", func(s *scene) {
		live, doomed := s.take(reader(s.party(), s.name)), s.proxied()
		s.take(reader(doomed, s.name, lock.Lease(lease)))
		doomed.die()
		waiter := s.wait(writer(s.party(), s.name))
		time.Sleep(lease + lease/4)
		left := time.Now()
		s.unlock(s.handOver(live, waiter))
		harness.WantWithin(s, "the writer's wait", time.Since(left), 0, slack)
		s.wantNothingLeft()
	})
}

func TestWriterReentryKeepsTheLongerLease(t *testing.T) {
	s := alone(t, 1)
	p, owner := s.party(), lock.WithOwner(t.Context())
	outer := harness.Take(owner, s, writer(p, s.name, lock.FixedLease(time.Hour)))
	for _, mk := range []maker{writer, reader} {
		inner := harness.Take(owner, s, mk(p, s.name, lock.FixedLease(time.Minute)))
		harness.WantWithin(s, "TTL inside", s.redis().TTL(s, s.name), 59*time.Minute, time.Hour)
		s.unlock(inner)
		harness.WantWithin(s, "TTL afterwards", s.redis().TTL(s, s.name), 59*time.Minute, time.Hour)
	}
	s.unlock(outer)
}

// Each reader leaves only once the next is in or has been refused, so without
// the writer's mark the lock would never be free.
func TestOverlappingReadersDoNotStarveAWriter(t *testing.T) {
	s := alone(t, 1)
	m := reader(s.party(), s.name)
	current := s.take(m)
	waiter := s.start(writer(s.party(), s.name))
	redistest.Eventually(s, "a reader to be held back", func() bool {
		next, err := m.TryLock(t.Context())
		s.unlock(current)
		if current = next; !errors.Is(err, lock.ErrBusy) {
			s.must(err)
		}
		return err != nil
	})
	late := s.start(m)
	h := waiter.Held(s)
	s.unlock(s.handOver(h, late))
	s.wantNothingLeft()
}

func TestWaitingWriter(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	site := servers(t, 1)
	site.run(t, "holds readers back for as long as it lives", func(s *scene) {
		m, owner := reader(s.party(), s.name), lock.WithOwner(s.Context())
		h := harness.Take(owner, s, m)
		waiter := s.wait(writer(s.party(), s.name))
		time.Sleep(waiterTimeout + time.Second)
		harness.WantBusy(s, m)
		s.unlock(harness.Take(owner, s, m), h) // but not a re-entry, which would deadlock
		s.unlock(waiter.Held(s))
	})
	site.run(t, "lets readers resume when it dies", func(s *scene) {
		m, doomed := reader(s.party(), s.name), s.proxied()
		h := s.take(m)
		s.wait(writer(doomed, s.name))
		harness.WantBusy(s, m)
		doomed.die()
		died := time.Now()
		s.unlock(s.start(m).Held(s), h)
		harness.WantWithin(s, "the reader's wait", time.Since(died), 0, waiterTimeout+slack)
		s.wantNothingLeft()
	})
	site.run(t, "lets readers resume when it gives up", func(s *scene) {
		m := reader(s.party(), s.name)
		h := s.take(m)
		s.wait(writer(s.party(), s.name)).abandon(s)
		left := time.Now()
		s.unlock(s.start(m).Held(s), h)
		harness.WantWithin(s, "the reader's wait", time.Since(left), 0, slack)
	})
	site.run(t, "is not what a TryLock is", func(s *scene) {
		m := reader(s.party(), s.name)
		h := s.take(m)
		harness.WantBusy(s, writer(s.party(), s.name))
		s.unlock(s.take(m), h)
	})
}

func TestMixedReadersAndWritersFinish(t *testing.T) {
	s := alone(t, 1)
	var model sync.RWMutex // never contended if the lock is right
	enter := func(try func() bool, leave func()) func(context.Context) error {
		return func(context.Context) error {
			if !try() {
				return errors.New("two conflicting holders at once")
			}
			defer leave()
			time.Sleep(time.Millisecond)
			return nil
		}
	}
	var workers sync.WaitGroup
	for client := range uint64(3) {
		rw := s.party().RWMutex(s.name)
		for worker := range uint64(3) {
			random := rand.New(rand.NewPCG(client, worker))
			workers.Go(func() {
				for range 20 {
					m, work := rw.Reader(), enter(model.TryRLock, model.RUnlock)
					if random.IntN(3) == 0 {
						m, work = rw.Writer(), enter(model.TryLock, model.Unlock)
					}
					if err := m.Do(t.Context(), work); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	workers.Wait()
	s.wantNothingLeft()
}
