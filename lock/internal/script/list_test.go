package script

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
)

// listed is a client that uses the wait list, and what it hears from it.
type listed struct {
	*Request
	*listener
}

// enlist has the trial's own request take the lock, and then n clients wait for it.
func (tr *trial) enlist(n int) (clients []listed) {
	tr.wantVerdict(&tr.Request, Granted)
	for i := range n {
		r := tr.Request
		r.ID.Client, r.Weight = fmt.Sprintf("%c/1/0123456789abcdef:", 'z'-i), 1
		r.Place = r.ID.Client
		clients = append(clients, listed{&r, tr.listen(PlaceChannel(r.Key, r.Place))})
		tr.wantRank(&r, i)
	}
	for _, c := range clients {
		c.heard()
	}
	return clients
}

func (tr *trial) wantRank(r *Request, want int) Answer {
	tr.Helper()
	got := tr.answer(r)
	if got.Verdict != Busy || got.Rank != want {
		tr.Fatalf("%s got %+v, want a refusal with the rank %d", r.Place, got, want)
	}
	return got
}

func (tr *trial) wantList(clients ...listed) {
	tr.Helper()
	var got, want []string
	for _, v := range tr.send(tr.ReadWaitList()).Reply.Elems {
		got = append(got, v.Str)
	}
	for _, c := range clients {
		want = append(want, c.Place)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		tr.Fatalf("the wait list (-want +got):\n%s", diff)
	}
}

func everyListedKind(t *testing.T, test func(tr *trial)) {
	t.Parallel()
	for _, kind := range []*Kind{Mutex, Write, Semaphore} {
		t.Run(string(kind.Mode), func(t *testing.T) { test(newTrial(t, kind)) })
	}
}

func TestListServesClientsInOrderAndLeavesNothing(t *testing.T) {
	everyListedKind(t, func(tr *trial) {
		c := tr.enlist(4)
		tr.wantFate(Live, tr.Release())
		tr.wantRank(c[3].Request, 3)
		c[0].want(CallAsk)

		tr.wantVerdict(c[0].Request, Granted)
		c[1].want(CallFront)
		c[2].want(CallNext)
		tr.wantVerdict(c[0].Request, Granted) // as if the reply had been lost
		tr.wantList(c[1:]...)
		c[1].heard()
		c[2].heard()

		tr.send(c[1].Leave())
		c[2].want(CallAsk)
		tr.send(c[3].Leave())
		tr.wantFate(Live, c[0].Release())
		tr.wantVerdict(c[2].Request, Granted)
		tr.wantFate(Live, c[2].Release())
		tr.wantStored(nil)
	})
}

func TestListDropsASilentHeadWhichKeepsItsPlaceIfItReturns(t *testing.T) {
	everyListedKind(t, func(tr *trial) {
		c := tr.enlist(3)
		tr.wantFate(Live, tr.Release())
		time.Sleep(tr.wantRank(c[1].Request, 1).Stands)
		tr.wantVerdict(c[1].Request, Granted)

		c[0].Waited = time.Minute
		tr.wantRank(c[0].Request, 0)
		tr.wantFate(Live, c[1].Release())
		tr.wantRank(c[2].Request, 1)
		if grace := tr.wantRank(c[2].Request, 1).Stands; grace < 500*time.Millisecond {
			tr.Errorf("a head that has proved slow has %v to ask", grace)
		}
	})
}

func TestListDropsClientsThatAreNotSubscribed(t *testing.T) {
	everyListedKind(t, func(tr *trial) {
		c := tr.enlist(4)
		tr.send(c[3].Leave())
		for _, crashed := range c[:3] {
			crashed.cancel()
		}
		tr.wantRank(c[3].Request, 0)
		tr.wantList(c[3])
	})
}

func TestEachGrantToAnOutsiderWidensTheFront(t *testing.T) {
	everyListedKind(t, func(tr *trial) {
		c := tr.enlist(4)
		tr.wantRank(c[0].Request, 0)
		tr.wantFate(Live, tr.Release())
		tr.ID.Serial++
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantRank(c[0].Request, 0)
		tr.wantRank(c[0].Request, 0)
		c[1].want(CallFront)
		tr.wantRank(c[2].Request, 1)

		tr.wantFate(Live, tr.Release())
		tr.wantVerdict(c[1].Request, Granted)
		tr.wantRank(c[0].Request, 0)
		tr.wantRank(c[2].Request, 1)
	})
}

func TestListKeepsPermitsForAHeavyHead(t *testing.T) {
	tr := newTrial(t, Semaphore)
	tr.Permits, tr.Weight = 6, 6
	c := tr.enlist(4)
	c[0].Weight = 4
	tr.wantRank(c[0].Request, 0)
	tr.wantFate(Live, tr.permits(1, 3).Release())
	tr.wantRank(c[1].Request, 1)
	tr.wantFate(Live, tr.permits(4, 2).Release())
	tr.wantVerdict(c[1].Request, Granted) // which leaves just the head's four
	tr.wantRank(c[2].Request, 1)
	tr.wantVerdict(c[0].Request, Granted)
}

func TestListWorksWhenMemoryIsFull(t *testing.T) {
	everyListedKind(t, func(tr *trial) {
		c := tr.enlist(2)
		tr.server.Must(tr, "CONFIG", "SET", "maxmemory", "1")
		tr.send(c[0].Leave())
		tr.wantRank(c[0].Request, 1)
	})
}

func TestListThatAnACLSpoilsStillRunsOut(t *testing.T) {
	tr := newTrial(t, Mutex, "user default on nopass ~* &* +@all -zrank")
	tr.wantVerdict(&tr.Request, Granted)
	r := tr.rival()
	r.Place = r.ID.Client
	call := r.Acquire()
	if tr.Conn.Start(t.Context(), call); !call.Wait(t.Context()) || call.Err == nil || conn.Transient(call.Err) {
		t.Errorf("got %v, want a refusal by the ACL", call.Err)
	}
	for _, key := range tr.server.Strings(t, "KEYS", "*") {
		if ttl := tr.server.TTL(t, key).Round(time.Minute); strings.HasPrefix(key, "holdfast_") && ttl != ListTTL {
			t.Errorf("%s has the TTL %v, want %v", key, ttl, ListTTL)
		}
	}
}
