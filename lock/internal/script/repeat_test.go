package script

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// trial is one hold's requests, on a server that has nothing else.
type trial struct {
	*testing.T
	Request
	server *redistest.Server
}

// newTrial starts a server, and returns a request for an hour's hold on it.
func newTrial(t *testing.T, kind *Kind, config ...string) *trial {
	server := redistest.Start(t, config...)
	c, err := conn.Config{Quarantine: -1}.Dial(t.Context(), server.URL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return &trial{t, Request{
		Conn: c, Kind: kind, Key: "N", ID: ID{"host/1/0123456789abcdef:", 1}, Permits: 1, TTL: time.Hour, Entries: 2, Waits: true,
	}, server}
}

// everyHold runs test for each kind, bare and with every addition, and with and
// without a MinHold.
func everyHold(t *testing.T, test func(tr *trial), config ...string) {
	t.Parallel()
	base := newTrial(t, nil, config...)
	server := base.server
	for name, kind := range map[string]*Kind{"mutex": Mutex, "fair": Fair, "read": Read, "write": Write, "semaphore": Semaphore, "weighted": Semaphore} {
		for _, note := range []string{"", "why"} {
			for _, linger := range []time.Duration{0, time.Minute} {
				t.Run(fmt.Sprint(name, ",note=", note, ",linger=", linger), func(t *testing.T) {
					server.Must(t, "CONFIG", "SET", "maxmemory", "0")
					server.Must(t, "FLUSHALL")
					r := base.Request
					r.Kind, r.Linger, r.Note, r.Record, r.Fenced = kind, linger, note, note != "", note != ""
					if name == "weighted" {
						r.Permits, r.Weight = 5, 3
					}
					test(&trial{t, r, server})
				})
			}
		}
	}
}

func (tr *trial) send(call *conn.Call) *conn.Call {
	tr.Helper()
	if tr.Conn.Start(tr.Context(), call); !call.Wait(tr.Context()) || call.Err != nil {
		tr.Fatal(call.Err)
	}
	return call
}

func (tr *trial) answer(r *Request) Answer {
	tr.Helper()
	got, err := ParseAnswer(tr.send(r.Acquire()), r.Fenced)
	if err != nil {
		tr.Fatalf("acquire by %v: %v", r.ID, err)
	}
	return got
}

func (tr *trial) wantVerdict(r *Request, want Verdict) {
	tr.Helper()
	if got := tr.answer(r); got.Verdict != want {
		tr.Fatalf("acquire by %v gave %+v; want the verdict %d", r.ID, got, want)
	}
}

func (tr *trial) wantFate(want Fate, calls ...*conn.Call) {
	tr.Helper()
	for i, call := range calls {
		if got, err := ParseOutcome(tr.send(call)); got.Fate != want || err != nil {
			tr.Fatalf("call %d gave %+v, %v; want the fate %d", i, got, err, want)
		}
	}
}

// upkeep is what a holder sends between its acquire and its release.
func (tr *trial) upkeep() []*conn.Call {
	return []*conn.Call{tr.Renew(conn.Plain), tr.Count(), tr.Check()}
}

// rival is a request that the hold keeps waiting.
func (tr *trial) rival() *Request {
	r := tr.Request
	r.ID.Serial, r.Linger = 11, 0
	switch r.Kind {
	case Read:
		r.Kind = Write
	case Write:
		r.Kind = Read
	}
	return &r
}

// stored describes each key but the counter: its TTL in whole minutes, and the
// fields of a Hash.
func (tr *trial) stored() (keys []string) {
	for _, key := range tr.server.Strings(tr, "KEYS", "*") {
		var fields []string
		if tr.server.Must(tr, "TYPE", key).Str == "hash" {
			fields = tr.server.Strings(tr, "HKEYS", key)
			slices.Sort(fields)
		}
		if !strings.HasPrefix(key, counterKey) {
			keys = append(keys, fmt.Sprint(key, " ", tr.server.TTL(tr, key).Round(time.Minute), fields))
		}
	}
	slices.Sort(keys)
	return keys
}

func (tr *trial) wantStored(want []string) {
	tr.Helper()
	if diff := cmp.Diff(want, tr.stored()); diff != "" {
		tr.Fatalf("stored (-want +got):\n%s", diff)
	}
}

func TestSentTwiceChangesNothing(t *testing.T) {
	everyHold(t, func(tr *trial) {
		for _, step := range []func(){
			func() { tr.wantVerdict(&tr.Request, Granted) },
			func() { tr.wantVerdict(tr.rival(), Busy) },
			func() { tr.wantFate(Live, tr.upkeep()...) },
			func() { tr.wantFate(Gone, tr.rival().Release()) },
			func() { tr.send(tr.Release()) },
		} {
			step()
			once := tr.stored()
			step()
			tr.wantStored(once)
		}
		if tr.Linger == 0 {
			tr.wantStored(nil)
		}
	})
}

func TestSentAfterTheReleaseChangesNothing(t *testing.T) {
	everyHold(t, func(tr *trial) {
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantFate(Live, tr.Release())
		if tr.Linger > 0 {
			tr.wantVerdict(tr.rival(), Busy)
		} else {
			tr.wantVerdict(tr.rival(), Granted)
		}
		before := tr.stored()
		tr.wantFate(Gone, append(tr.upkeep(), tr.Revoke())...)
		tr.send(tr.Release())
		tr.wantStored(before)
	})
}

func TestReplaceTakesOnlyALiveHoldsPlaceAndCanBeSentTwice(t *testing.T) {
	everyHold(t, func(tr *trial) {
		if !tr.Kind.Bare || tr.Linger > 0 {
			return
		}
		tr.Note = ""
		next := tr.rival()
		next.Other = tr.Kind.Field(tr.ID)
		replace := func(want Verdict) {
			tr.Helper()
			if got, err := ParseAnswer(tr.send(next.Replace()), next.Fenced); got.Verdict != want || err != nil {
				tr.Fatalf("replace gave %+v, %v; want the verdict %d", got, err, want)
			}
		}
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantFate(Revoked, tr.Revoke())
		replace(Spent)
		tr.wantFate(Revoked, tr.Release())
		replace(Spent)
		tr.wantStored(nil)

		tr.wantVerdict(&tr.Request, Granted)
		replace(Granted)
		once := tr.stored()
		replace(Granted)
		tr.wantFate(Gone, append(tr.upkeep(), tr.Release())...)
		tr.wantStored(once)
		tr.wantFate(Live, next.Release())
		replace(Spent)
		tr.wantStored(nil)
	})
}

func TestRevokedHoldIsNotRenewedAndStillExcludes(t *testing.T) {
	everyHold(t, func(tr *trial) {
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantFate(Revoked, tr.Revoke())
		before := tr.stored()
		tr.TTL *= 2
		tr.wantFate(Revoked, append(tr.upkeep(), tr.Revoke())...)
		tr.wantStored(before)
		tr.wantVerdict(tr.rival(), Busy)
		tr.wantFate(Revoked, tr.Release())
		tr.wantVerdict(tr.rival(), Granted)
	})
}

func TestAllButAcquireWorksWhenMemoryIsFull(t *testing.T) {
	t.Parallel()
	for _, revoked := range []bool{false, true} {
		t.Run(fmt.Sprint("revoked=", revoked), func(t *testing.T) {
			everyHold(t, func(tr *trial) {
				tr.wantVerdict(&tr.Request, Granted)
				tr.wantVerdict(tr.rival(), Busy)
				tr.server.Must(tr, "CONFIG", "SET", "maxmemory", "1")
				if _, err := tr.server.Do("SET", "other", "1"); conn.Code(err) != "OOM" {
					tr.Fatalf("SET gave %v, want OOM", err)
				}
				tr.wantVerdict(tr.rival(), Busy)
				tr.wantFate(Live, tr.upkeep()...)
				tr.wantFate(Gone, tr.rival().Release())
				if revoked {
					tr.wantFate(Revoked, tr.Revoke(), tr.Release())
				} else {
					tr.wantFate(Live, tr.Release())
				}
				if revoked || tr.Linger == 0 {
					tr.wantStored(nil)
				}
			})
		})
	}
}

func TestReleaseWorksWhenPublishIsDenied(t *testing.T) {
	everyHold(t, func(tr *trial) {
		tr.server.Must(tr, "ACL", "LOG", "RESET")
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantVerdict(tr.rival(), Busy)
		tr.wantFate(Live, tr.Release())
		if tr.Linger == 0 {
			tr.wantVerdict(tr.rival(), Granted)
			if len(tr.server.Must(tr, "ACL", "LOG").Elems) == 0 {
				tr.Error("nothing was denied")
			}
		}
	}, "user default on nopass ~* +@all -publish -pubsub")
}
