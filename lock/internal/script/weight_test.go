package script

import (
	"math"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
)

func (tr *trial) snapshot() (s Snapshot) {
	tr.Helper()
	r := tr.Request
	for r.Cursor = FirstCursor; r.Cursor != ""; {
		var ok bool
		if r.Cursor, ok = s.AddPage(tr.send(r.Status())); !ok {
			tr.Fatal("the key is not a lock")
		}
	}
	return s
}

// permits returns a request for weight permits, from that serial number on.
func (tr *trial) permits(serial uint64, weight int) *Request {
	r := tr.Request
	r.ID.Serial, r.Weight = serial, weight
	return &r
}

func TestWeightIsAllOrNoneAndShowsAsOneHolder(t *testing.T) {
	tr := newTrial(t, Semaphore)
	tr.Permits = 300
	tr.wantVerdict(tr.permits(1, 200), Granted)
	tr.wantVerdict(tr.permits(201, 1), Granted)
	tr.wantVerdict(tr.permits(202, 100), Busy)
	tr.wantVerdict(tr.permits(202, 99), Granted)
	tr.wantFate(Revoked, tr.permits(202, 99).Revoke())
	finishing := tr.permits(1, 200)
	finishing.Linger = time.Minute
	tr.wantFate(Live, finishing.Count(), finishing.Release())

	if fields := tr.server.Must(t, "HLEN", tr.Key).Int; fields != 301 {
		t.Errorf("the Hash has %d fields, want one for each permit and the mode", fields)
	}
	want := map[uint64]int{1: 200, 201: 1, 202: 99}
	holders := tr.snapshot().Holders
	for _, h := range holders {
		if h.Weight != want[h.ID.Serial] || h.Detached || len(holders) != len(want) {
			t.Fatalf("got the holders %+v, want the weights %v", holders, want)
		}
	}
}

// An earlier release sees each permit as a holder, so it can revoke or remove just one.
func TestWeightedHoldIsLostWithAnyOfItsPermits(t *testing.T) {
	tr := newTrial(t, Semaphore)
	tr.Permits, tr.Weight = 3, 3
	for fate, strike := range map[Fate]func(*Request) *conn.Call{Revoked: (*Request).Revoke, Gone: (*Request).Release} {
		tr.wantVerdict(&tr.Request, Granted)
		tr.send(strike(tr.permits(3, 1)))
		tr.wantFate(fate, append(tr.upkeep(), tr.Release())...)
		tr.wantStored(nil)
	}
}

func TestSemaphoreCanHaveAnyNumberOfPermits(t *testing.T) {
	tr := newTrial(t, Semaphore)
	tr.Permits = math.MaxInt
	tr.wantVerdict(&tr.Request, Granted)
	tr.wantVerdict(&tr.Request, Granted)
}

func TestSemaphoreEndsWithItsLastPermit(t *testing.T) {
	for _, weight := range []int{1, 500} {
		tr := newTrial(t, Semaphore)
		tr.Permits, tr.Weight, tr.Linger, tr.Record = 1000, weight, time.Minute, true
		short := tr.permits(1000, 1)
		short.TTL = 2 * time.Minute
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantVerdict(short, Granted)
		tr.wantFate(Live, tr.Release())
		if got := tr.server.TTL(t, tr.Key).Round(time.Minute); got != short.TTL {
			t.Errorf("weight %d: the name is taken for %v, want the %v of the other permit", weight, got, short.TTL)
		}
	}
}

func TestSnapshotShowsADetachedHold(t *testing.T) {
	tr := newTrial(t, Mutex)
	tr.wantVerdict(&tr.Request, Granted)
	for _, want := range []bool{false, true} {
		if h := tr.snapshot().Holders[tr.ID.String()]; h.Detached != want || h.Count != 1 || h.Weight != 1 {
			t.Errorf("got %+v, want Detached to be %v", h, want)
		}
		tr.wantFate(Live, tr.Detach())
	}
}

func TestUntrackForgetsOnlyAnAbsentKey(t *testing.T) {
	tr := newTrial(t, Mutex)
	tracked := func() string {
		info, err := tr.server.Info("stats")
		if err != nil {
			t.Fatal(err)
		}
		return info["tracking_total_keys"]
	}
	absent := tr.Request
	absent.Key = "absent"
	tr.wantVerdict(&tr.Request, Granted)
	if _, err := tr.server.Session([]string{"CLIENT", "TRACKING", "ON"}, []string{"PTTL", tr.Key}, []string{"PTTL", absent.Key}); err != nil || tracked() != "2" {
		t.Fatalf("Redis tracks %s keys, want 2: %v", tracked(), err)
	}
	before := tr.stored()
	tr.server.Must(t, "CONFIG", "SET", "maxmemory", "1")
	tr.send(tr.Untrack())
	tr.send(absent.Untrack())
	if tr.wantStored(before); tracked() != "1" {
		t.Errorf("Redis tracks %s keys, want only the one that exists", tracked())
	}
}
