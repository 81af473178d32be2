package contract

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/lock"
)

// awkward has what a protocol, a script, a format string or a terminal could take
// for more than text.
const awkward = " 12 \r\nFLUSHALL\r\n\x00\xff\"]] --' %s \x1b[2J 订单 "

var noteCalls = []clause{{"shows its note", showsNote}}

var noteFaults = []clause{
	{"keeps its note for as long as the hold", keepsNote},
	{"keeps its note through lost replies", notesThroughLostReplies},
	{"takes its note back when cancelled", undoesNote},
}

// holdersOf returns the holder of each of m's members.
func holdersOf(s *harness.Scene, m *lock.Mutex) (holders []lock.Holder) {
	s.Helper()
	awaitCount(s, m, 1)
	for _, leaf := range leaves(s.Status(m)) {
		holders = append(holders, leaf.Holders...)
	}
	return holders
}

func wantNote(s *harness.Scene, m *lock.Mutex, note string) {
	s.Helper()
	for _, holder := range holdersOf(s, m) {
		harness.Equal(s, "the note", note, holder.Note)
	}
}

func showsNote(s *harness.Scene, k kind) {
	p, before := s.Party(), time.Now().Truncate(time.Millisecond)
	h := s.Take(k.own(p, s.Key, lock.Note(awkward)))
	for _, holder := range holdersOf(s, k.rival(s.Party(), s.Key)) {
		harness.Equal(s, "the note", awkward, holder.Note)
		harness.WantWithin(s, "Since", holder.Since.Sub(before), 0, time.Since(before))
	}
	// A waiter in the same client may be passed a lease, but never a note.
	next := s.HandOver(h, s.Wait(k.rival(p, s.Key, lock.Note("second"))))
	if k.label != "quorum" { // which after a wait may lack a member
		wantNote(s, k.own(p, s.Key), "second")
	}
	s.Unlock(next)
	s.WantNothingLeft()
}

func hasNoNote(s *harness.Scene, k kind) {
	m := k.own(s.Party(), s.Key)
	h := s.Take(m)
	for _, holder := range holdersOf(s, m) {
		harness.Equal(s, "a note or a time", false, holder.Note != "" || !holder.Since.IsZero())
	}
	harness.Equal(s, "a key for a note", false, strings.Contains(strings.Join(s.Keys(), " "), "note"))
	s.Unlock(h)
}

func keepsNote(s *harness.Scene, k kind) {
	p := s.Proxied()
	h, observer := s.Take(k.own(p, s.Key, lock.Note("n"), lock.Lease(lease))), k.own(s.Party(), s.Key)
	first := holdersOf(s, observer)
	harness.WantHeldFor(s, lease, h)
	harness.Equal(s, "the holders, a lease later", first, holdersOf(s, observer))
	p.Die()
	s.Must(observer.WaitFree(s.Context()))
	s.WantNothingLeft()
}

func notesThroughLostReplies(s *harness.Scene, k kind) {
	p := s.Proxied()
	m, fault := k.own(p, s.Key, lock.Note("n")), p.Once(replyTo("acquire"), proxy.Cut)
	h := s.Take(m)
	s.Await(fault)
	wantNote(s, m, "n")
	fault = p.Once(replyTo("release"), proxy.Cut)
	s.Unlock(h)
	s.Await(fault)
	s.WantNothingLeft()
}

func undoesNote(s *harness.Scene, k kind) {
	p := s.Proxied()
	fault := p.Once(replyTo("acquire"), proxy.Hold)
	w := s.Start(k.own(p, s.Key, lock.Note("n")))
	s.Await(fault)
	w.Abandon(s)
	p.Heal()
	s.WantNothingLeft()
}

func TestNoteLimit(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	longest, sent := strings.Repeat("é", 2048), s.A.Count(name)
	for _, k := range kinds {
		_, err := k.own(s.A, name, lock.Note(longest+"x")).Lock(s.Context())
		harness.WantFailure(s, err, "note", "4096", "4097")
	}
	harness.Equal(s, "requests", 0, sent.Hits())
	h := s.A.Take(lock.Note(longest))
	wantNote(s, s.B.Mutex(name), longest)
	s.Unlock(h)
}

func TestEachSharerHasItsOwnNote(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		for _, sharer := range []func(...lock.Option) *lock.Mutex{
			func(opts ...lock.Option) *lock.Mutex { return s.A.RWMutex("rw", opts...).Reader() },
			func(opts ...lock.Option) *lock.Mutex { return s.A.Semaphore("permits", 3, opts...) },
		} {
			want, got := map[string]string{}, map[string]string{}
			for _, note := range []string{"a", "", "c"} {
				want[s.Take(sharer(lock.Note(note))).ID()] = note
			}
			for _, holder := range s.Status(sharer()).Holders {
				got[holder.ID] = holder.Note
			}
			harness.Equal(s, "the notes", want, got)
		}
	})
}

func TestNoteLastsAsLongAsAnExtendedLeaseOrAMinHold(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	wantNoteToLast := func(d time.Duration) {
		s.Helper()
		notes := s.Redis.Strings(s, "KEYS", "*note")
		harness.Equal(s, "notes", 1, len(notes))
		harness.WantWithin(s, "the note's TTL", s.Redis.TTL(s, notes[0]), d-4*slack, d)
	}
	h := s.A.Take(lock.Note("n"), lock.FixedLease(time.Minute), lock.MinHold(10*time.Minute))
	s.Must(h.Extend(s.Context(), time.Hour))
	wantNoteToLast(time.Hour)
	s.Unlock(h)
	wantNoteToLast(10 * time.Minute)
	wantNote(s, s.B.Mutex(name), "n")
}

// A note is read after its holder. A follower must not take one that has just
// left for a leader with no address.
func TestAHolderThatJustLeftIsNotShownWithoutItsNote(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	h := s.B.Take(lock.Note("first"))
	reading := s.A.Net.On(proxy.Request("holdfast_note"), proxy.Hold)
	var status lock.Status
	result := inBackground(s, func() (err error) {
		status, err = s.A.Mutex(name).Status(s.Context())
		return err
	})
	s.Await(reading)
	s.Unlock(h)
	s.B.Take(lock.Note("second"))
	reading.Remove()
	s.Must(result())
	harness.Equal(s, "the note", "second", status.Holders[0].Note)
}
