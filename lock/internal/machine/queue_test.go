package machine

import (
	"errors"
	"slices"
	"testing"
	"time"
)

const (
	ms    = time.Millisecond
	lease = 30 * time.Second
	crowd = 8
)

var (
	errDown   = errors.New("down")
	errCaller = errors.New("cancelled")

	mutex  = Rules{Retries: 2, Poll: time.Second, Crowd: crowd, Probes: true}
	shared = Rules{Retries: 2, Poll: time.Second, Crowd: crowd, Shared: true}
)

type (
	attempt = Attempt[int]
	event   = Event[int]
)

// script drives one queue by hand.
type script struct {
	*testing.T
	queue    Queue[int]
	now      time.Duration
	attempts []*attempt
	last     Effects[int]
}

func newScript(t *testing.T, rules Rules) *script {
	return &script{T: t, queue: NewQueue[int](rules), now: time.Hour}
}

func (s *script) do(e event) { s.last = s.queue.Step(s.now, &e) }

func (s *script) join(wait time.Duration) *attempt {
	a := &attempt{Caller: len(s.attempts), Deadline: Never, Accepts: lease, Replaces: lease}
	if wait != Never {
		a.Deadline = s.now + wait
	}
	s.attempts = append(s.attempts, a)
	s.do(event{Kind: Joined, Attempt: a})
	return a
}

func (s *script) refuse(a *attempt) { s.do(event{Kind: Refused, Attempt: a, Stands: lease}) }

func (s *script) ring() {
	s.now = s.last.Alarm
	s.do(event{Kind: Alarm})
}

func (s *script) want(queue QueueState, attempts ...AttemptState) {
	s.Helper()
	var got []AttemptState
	for _, a := range s.attempts {
		got = append(got, a.State())
	}
	if s.queue.State() != queue || !slices.Equal(got, attempts) {
		s.Fatalf("the queue is %d with attempts %d, want %d with %d", s.queue.State(), got, queue, attempts)
	}
}

func (s *script) wantErr(a *attempt, want error) {
	s.Helper()
	if !errors.Is(a.Err(), want) {
		s.Fatalf("attempt %d has the error %v, want %v", a.Caller, a.Err(), want)
	}
}

func TestUncontendedLockNeedsNothing(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.want(Ready, Asking)
	s.do(event{Kind: Granted, Attempt: a})
	s.want(Retired, Holding)
	if s.last.Needs != (Needs{Alarm: Never}) || len(s.last.Wake) > 0 {
		t.Errorf("effects: %+v", s.last)
	}
}

func TestOnlyTheHeadAsksAndAMessageDuringItsTryIsKept(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.join(Never)
	s.refuse(a)
	s.want(Waiting, Queued, Queued)
	if !s.last.Listen {
		t.Fatal("it does not subscribe")
	}
	s.do(event{Kind: Message})
	s.do(event{Kind: Message})
	s.refuse(a)
	s.want(Ready, Asking, Queued)
	s.do(event{Kind: Cancelled, Attempt: a, Err: errCaller})
	s.want(Ready, Done, Asking)
}

func TestUnknownIsUndone(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.do(event{Kind: Failed, Attempt: a, Err: errDown, Residue: true})
	s.ring()
	s.refuse(a) // the first try may still arrive
	s.do(event{Kind: Cancelled, Attempt: a, Err: errCaller})
	s.want(Waiting, Undoing)
}

func TestOutageFailsOnlyThoseThatRedisNeverAnswered(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.refuse(a)
	s.do(event{Kind: Message})
	s.do(event{Kind: Failed, Attempt: a, Err: errDown})
	s.now += ms
	late := s.join(Never)
	for range mutex.Retries {
		s.want(Backoff, Queued, Queued)
		s.ring()
		s.do(event{Kind: Failed, Attempt: a, Err: errDown})
	}
	s.want(Backoff, Queued, Done)
	s.wantErr(late, errDown)
}

func TestNewcomerIsNeverGivenAStaleBusy(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.refuse(a)
	s.now += 500 * ms
	newcomer := s.join(10 * ms)
	s.now += 10 * ms
	s.do(event{Kind: Expired, Attempt: newcomer})
	s.want(Ready, Asking, Queued)
	s.do(event{Kind: Failed, Attempt: a, Err: errDown})
	s.wantErr(newcomer, errDown)
}

func TestDeferralIsWaitedOutUnlessTheWaitIsOver(t *testing.T) {
	s := newScript(t, mutex)
	a, hasty := s.join(Never), s.join(0)
	for range 3 * mutex.Retries {
		s.do(event{Kind: Deferred, Attempt: a, Err: errDown, Stands: lease})
		s.want(Backoff, Queued, Done)
		s.ring()
	}
	s.wantErr(hasty, errDown)
}

func TestTooShortALeaseFailsAlone(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.join(Never)
	for range mutex.Retries + 1 {
		s.do(event{Kind: Stale, Attempt: a, Err: errDown, Residue: true})
	}
	s.want(Ready, Undoing, Asking)
}

func TestAsManyAskAsThereIsRoomFor(t *testing.T) {
	s := newScript(t, shared)
	a := s.join(Never)
	for range 3 {
		s.join(Never)
	}
	s.do(event{Kind: Granted, Attempt: a, Room: 2})
	s.want(Ready, Holding, Asking, Asking, Queued)
	if !slices.Equal(s.last.Wake, []int{1, 2}) {
		t.Errorf("woke %v", s.last.Wake)
	}
}

func TestTrackedKeyIsNotPolled(t *testing.T) {
	s := newScript(t, mutex)
	s.refuse(s.join(Never))
	s.ring()
	if !s.last.Probe || !s.last.Track {
		t.Fatalf("effects: %+v", s.last)
	}
	s.do(event{Kind: Probed, Stands: 20 * time.Second, Tracked: true})
	if s.last.Alarm != s.now+20*time.Second {
		t.Fatalf("it looks again after %v", s.last.Alarm-s.now)
	}
	s.do(event{Kind: Changed})
	s.ring()
	s.do(event{Kind: Changed}) // before the probe's own answer
	s.do(event{Kind: Probed, Stands: lease, Tracked: true})
	if s.last.Alarm > s.now+time.Second {
		t.Fatal("a change was forgotten")
	}
	s.ring()
	s.do(event{Kind: Probed})
	s.want(Ready, Asking)
}

func TestLeasePassesWithinTheTurnAndThenOthersGoFirst(t *testing.T) {
	s := newScript(t, mutex)
	a := s.join(Never)
	s.join(Never)
	s.join(Never)
	s.do(event{Kind: Granted, Attempt: a})
	s.do(event{Kind: Unlocking, Lease: lease, Age: turn - 1})
	s.want(Waiting, Holding, Inherited, Queued)
	s.do(event{Kind: Unlocking, Lease: lease, Age: turn})
	s.do(event{Kind: Message}) // of its own release
	s.want(Releasing, Holding, Inherited, Queued)
	s.do(event{Kind: Released, Listeners: 3})
	s.do(event{Kind: Message})
	s.want(Yielding, Holding, Inherited, Queued)
	s.do(event{Kind: Message})
	s.want(Ready, Holding, Inherited, Asking)
}

func TestLeaseIsKeptForAnExpectedWaiterUntilTheTurnEnds(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*script)
		queue     QueueState
		late      AttemptState
	}{
		"it comes":            {func(*script) {}, Waiting, Inherited},
		"it comes too late":   {func(s *script) { s.now += turn }, Offering, Queued},
		"the offer is closed": {func(s *script) { s.do(event{Kind: Unlocking, Lease: lease}) }, Releasing, Queued},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, mutex)
			a := s.join(Never)
			s.join(Never)
			s.do(event{Kind: Granted, Attempt: a})
			s.do(event{Kind: Unlocking, Lease: lease})
			s.do(event{Kind: Unlocking, Lease: lease, Expected: true})
			s.want(Offering, Holding, Inherited)
			test.meanwhile(s)
			s.join(Never)
			s.want(test.queue, Holding, Inherited, test.late)
		})
	}
}

func TestLeaseDoesNotPassToOtherTermsOrAWaiterThatRedisMayKnow(t *testing.T) {
	for name, setUp := range map[string]func(*script, *attempt){
		"other terms": func(s *script, a *attempt) { a.Accepts = time.Minute; s.refuse(a) },
		"residue":     func(s *script, a *attempt) { s.do(event{Kind: Failed, Attempt: a, Err: errDown, Residue: true}) },
		"asking":      func(*script, *attempt) {},
	} {
		s := newScript(t, mutex)
		setUp(s, s.join(Never))
		if s.do(event{Kind: Unlocking, Lease: lease}); s.last.Heir != nil {
			t.Errorf("%s: the lease passed", name)
		}
	}
}

func TestOnlyAWaiterWithAsLongALeaseAndNoResidueReplacesWithinTheTurn(t *testing.T) {
	for name, test := range map[string]struct {
		setUp func(*script, *attempt)
		age   time.Duration
		want  AttemptState
	}{
		"in time":       {(*script).refuse, turn - 1, Asking},
		"too late":      {(*script).refuse, turn, Queued},
		"longer lease":  {func(s *script, a *attempt) { a.Replaces = 2 * lease; s.refuse(a) }, 0, Asking},
		"shorter lease": {func(s *script, a *attempt) { a.Replaces = lease / 2; s.refuse(a) }, 0, Queued},
		"residue":       {func(s *script, a *attempt) { s.do(event{Kind: Failed, Attempt: a, Err: errDown, Residue: true}) }, 0, Queued},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, mutex)
			a := s.join(Never)
			test.setUp(s, a)
			s.do(event{Kind: Unlocking})
			s.do(event{Kind: Vacating, Lease: lease, Age: test.age})
			if s.want(Releasing, test.want); (s.last.Successor == a) != (test.want == Asking) {
				t.Errorf("the successor is %v", s.last.Successor)
			}
		})
	}
}

// A crowd may never thin out, so the wait for a place must stay short.
func TestCrowdPollsUntilItsWaitHasEarnedAPlace(t *testing.T) {
	for _, extra := range []int{2, 30} {
		s := newScript(t, mutex)
		a := s.join(Never)
		began, earned := s.now, time.Duration(extra+1)*seniority
		refusal := event{Kind: Refused, Attempt: a, Stands: lease, Listeners: crowd + extra}
		for s.do(refusal); !s.last.Listen; s.do(refusal) {
			s.want(Backoff, Queued)
			s.ring()
			if s.now-began > earned+time.Second {
				t.Fatalf("beside %d listeners it still polls after %v", refusal.Listeners, s.now-began)
			}
		}
		if waited := s.now - began; waited < earned {
			t.Errorf("beside %d listeners it subscribed after only %v", refusal.Listeners, waited)
		}
	}
}

func TestClientsThatSubscribedTogetherLeaveByLot(t *testing.T) {
	stay := 0
	for lot := range 256 {
		s := newScript(t, mutex)
		a := s.join(Never)
		s.refuse(a)
		s.do(event{Kind: Message})
		if s.do(event{Kind: Refused, Attempt: a, Stands: lease, Listeners: 257, Jitter: Jitter(lot)}); s.last.Listen {
			stay++
		}
	}
	if stay != crowd {
		t.Errorf("%d of 256 stay subscribed, want %d", stay, crowd)
	}
}
