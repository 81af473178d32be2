package contract

import (
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func writerKey(s *harness.Scene) string { return "holdfast_rwlock_writer:{" + s.Key + "}" }

func TestReadersShare(t *testing.T) {
	s := harness.Alone(t, 1)
	p, w := s.Party(), writer(s.Party(), s.Key)
	short := lock.Lease(lease)
	holds := []*lock.Held{
		s.Take(reader(p, s.Key, short)), s.Take(reader(p, s.Key, short)), s.Take(reader(s.Party(), s.Key, short)),
	}
	time.Sleep(lease + lease/2)
	for i, h := range holds {
		harness.Equal(s, "readers", len(holds)-i, len(s.Status(w).Holders))
		harness.WantBusy(s, w)
		s.Unlock(h)
	}
	s.Unlock(s.Take(w))
	s.WantNothingLeft()
}

func TestWritersExcludeEachOther(t *testing.T) {
	excludes(harness.Alone(t, 1), kind{own: writer, rival: writer})
}

func TestWriterReads(t *testing.T) {
	s := harness.Alone(t, 1)
	rw, other := s.Party().RWMutex(s.Key), s.Party().RWMutex(s.Key)
	owner := lock.WithOwner(t.Context())
	writing := harness.Take(owner, s, rw.Writer())
	reading := harness.Take(owner, s, rw.Reader())
	harness.Equal(s, "holders", 2, len(s.Status(rw.Reader()).Holders))
	harness.WantBusy(s, other.Reader())
	s.Unlock(reading)
	harness.WantBusy(s, other.Reader())
	harness.WantWithin(s, "the writer's TTL", s.Redis.TTL(s, s.Key), 20*time.Second, 30*time.Second)
	s.Unlock(writing)
	s.WantNothingLeft()
}

func TestDowngrade(t *testing.T) {
	s := harness.Alone(t, 1)
	rw, other := s.Party().RWMutex(s.Key, lock.Lease(lease)), s.Party().RWMutex(s.Key)
	owner := lock.WithOwner(t.Context())
	writing, reading := harness.Take(owner, s, rw.Writer()), harness.Take(owner, s, rw.Reader())
	waiter := s.Wait(other.Reader())
	time.Sleep(lease + lease/4)
	s.Unlock(s.HandOver(writing, waiter))

	time.Sleep(lease + lease/4)
	harness.Equal(s, "the kind", lock.KindRead, s.Status(other.Writer()).Kind)
	harness.WantBusy(s, other.Writer())
	s.Unlock(reading)
	s.WantNothingLeft()
}

func TestUpgradeIsRefused(t *testing.T) {
	s := harness.Alone(t, 1)
	rw, owner := s.Party().RWMutex(s.Key), lock.WithOwner(t.Context())
	reading := harness.Take(owner, s, rw.Reader())
	_, err := rw.Writer().TryLock(owner)
	harness.WantErr(s, err, lock.ErrDeadlock)
	s.Unlock(reading)
	s.Unlock(harness.Take(owner, s, rw.Writer()))
	s.WantNothingLeft()
}

func TestWaitingReadersEnterTogether(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for label, leave := range map[string]func(*harness.Scene, *harness.Party, *lock.Held){
		"unlock": func(s *harness.Scene, _ *harness.Party, h *lock.Held) { s.Unlock(h) },
		"death":  func(_ *harness.Scene, p *harness.Party, _ *lock.Held) { p.Die() },
	} {
		site.Run(t, label, func(s *harness.Scene) {
			const each = 10
			p, parties := s.Proxied(), []*harness.Party{s.Party(), s.Party()}
			h := s.Take(writer(p, s.Key, lock.Lease(lease)))
			var readers []*harness.Waiter
			for _, p := range parties {
				for range each {
					readers = append(readers, s.Start(reader(p, s.Key)))
				}
				redistest.Eventually(s, "the readers to wait", func() bool { return p.Stats().Waiters == each })
			}
			leave(s, p, h)
			for _, a := range readers {
				a.Held(s)
			}
			wantOrder(s, readers...)
			s.WantNothingLeft()
		})
	}
}

func TestReadersHaveALeaseEach(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	site.Run(t, "a short reader's exit keeps the longer lease", func(s *harness.Scene) {
		long := s.Take(reader(s.Party(), s.Key, lock.FixedLease(time.Hour)))
		s.Unlock(s.Take(reader(s.Party(), s.Key)))
		harness.WantWithin(s, "TTL", s.Redis.TTL(s, s.Key), 59*time.Minute, time.Hour)
		s.Unlock(long)
	})
	site.Run(t, "a long reader's exit leaves the shorter lease", func(s *harness.Scene) {
		short := s.Take(reader(s.Party(), s.Key))
		s.Unlock(s.Take(reader(s.Party(), s.Key, lock.FixedLease(time.Hour))))
		redistest.Eventually(s, "the sweep", func() bool { return s.Redis.TTL(s, s.Key) < time.Minute })
		harness.WantWithin(s, "TTL", s.Redis.TTL(s, s.Key), 20*time.Second, 30*time.Second)
		s.Unlock(short)
	})
	site.Run(t, "a short reader's renewal keeps the longer lease", func(s *harness.Scene) {
		long := s.Take(reader(s.Party(), s.Key, lock.FixedLease(time.Hour)))
		p := s.Party()
		short := s.Take(reader(p, s.Key, lock.Lease(lease)))
		redistest.Eventually(s, "a renewal", func() bool { return p.Stats().Renewed > 0 })
		harness.WantWithin(s, "TTL", s.Redis.TTL(s, s.Key), 59*time.Minute, time.Hour)
		s.Unlock(long, short)
	})
	site.Run(t, "a writer waits for the live reader and no longer", func(s *harness.Scene) {
		live, doomed := s.Take(reader(s.Party(), s.Key)), s.Proxied()
		s.Take(reader(doomed, s.Key, lock.Lease(lease)))
		doomed.Die()
		waiter := s.Wait(writer(s.Party(), s.Key))
		time.Sleep(lease + lease/4)
		s.Unlock(s.HandOver(live, waiter))
		s.WantNothingLeft()
	})
}

func TestWriterReentryKeepsTheLongerLease(t *testing.T) {
	s := harness.Alone(t, 1)
	p, owner := s.Party(), lock.WithOwner(t.Context())
	outer := harness.Take(owner, s, writer(p, s.Key, lock.FixedLease(time.Hour)))
	for _, mk := range []maker{writer, reader} {
		inner := harness.Take(owner, s, mk(p, s.Key, lock.FixedLease(time.Minute)))
		harness.WantWithin(s, "TTL inside", s.Redis.TTL(s, s.Key), 59*time.Minute, time.Hour)
		s.Unlock(inner)
		harness.WantWithin(s, "TTL afterwards", s.Redis.TTL(s, s.Key), 59*time.Minute, time.Hour)
	}
	s.Unlock(outer)
}

// Each reader leaves only once the next is in or has been refused, so without
// the writer's mark the lock would never be free.
func TestOverlappingReadersDoNotStarveAWriter(t *testing.T) {
	s := harness.Alone(t, 1)
	m := reader(s.Party(), s.Key)
	current := s.Take(m)
	waiter := s.Start(writer(s.Party(), s.Key))
	redistest.Eventually(s, "a reader to be held back", func() bool {
		next, err := m.TryLock(t.Context())
		s.Unlock(current)
		if current = next; !errors.Is(err, lock.ErrBusy) {
			s.Must(err)
		}
		return err != nil
	})
	late := s.Start(m)
	h := waiter.Held(s)
	s.Unlock(s.HandOver(h, late))
	s.WantNothingLeft()
}

func TestWriterThatOnlyTriesHoldsNoReaderBack(t *testing.T) {
	s := harness.Alone(t, 1)
	m := reader(s.Party(), s.Key)
	h := s.Take(m)
	harness.WantBusy(s, writer(s.Party(), s.Key))
	s.Unlock(s.Take(m), h)
}
