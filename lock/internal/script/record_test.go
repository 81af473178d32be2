package script

import (
	"testing"
	"time"
)

// On an evicting server, DEL looks to a script just like an eviction.
func TestEvictedLockIsFreeOnceAllItsHoldersHaveUnlocked(t *testing.T) {
	for _, kind := range []*Kind{Read, Semaphore} {
		for _, linger := range []time.Duration{0, time.Minute} {
			tr := newTrial(t, kind)
			tr.Record, tr.Permits = true, 4
			first, second := tr.permits(1, 2), tr.permits(3, 2)
			first.Linger = linger
			tr.wantVerdict(first, Granted)
			tr.wantVerdict(second, Granted)
			tr.server.Must(t, "DEL", tr.Key)

			tr.wantFate(Gone, first.Release(), first.Release())
			if left := tr.snapshot().TTL.Round(time.Minute); left != tr.TTL {
				t.Errorf("%s: with one holder at work, the name is taken for %v", kind.Mode, left)
			}
			tr.wantFate(Gone, second.Release())
			if left := tr.snapshot().TTL.Round(time.Minute); left != linger {
				t.Errorf("%s: with a MinHold of %v left, the name is taken for %v", kind.Mode, linger, left)
			}
		}
	}
}

func TestHoldersEntryIsNotTakenForALock(t *testing.T) {
	tr := newTrial(t, Read)
	tr.Record, tr.ID.Client, tr.Key = true, "{a}/1/0123456789abcdef:", "{a}"
	tr.wantVerdict(&tr.Request, Granted)
	if tr.Key = tr.ID.String(); tr.snapshot().Mode != "" {
		t.Errorf("got %+v, want a free lock", tr.snapshot())
	}
}
