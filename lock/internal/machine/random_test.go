package machine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	queueNames   = []string{"Ready", "Waiting", "Backoff", "Offering", "Releasing", "Yielding", "Retired"}
	attemptNames = []string{"Queued", "Asking", "Holding", "Inherited", "Undoing", "Done"}
)

// transitions is every move of a queue or an attempt, as docs/architecture.md
// draws them.
var transitions = map[string][]string{
	"Ready":     {"Waiting", "Backoff", "Releasing", "Yielding", "Offering", "Retired"},
	"Waiting":   {"Ready", "Backoff", "Releasing", "Yielding", "Offering", "Retired"},
	"Backoff":   {"Ready", "Waiting", "Releasing", "Yielding", "Offering", "Retired"},
	"Releasing": {"Ready", "Waiting", "Backoff", "Yielding", "Offering", "Retired"},
	"Yielding":  {"Ready", "Waiting", "Backoff", "Releasing", "Offering", "Retired"},
	"Offering":  {"Ready", "Waiting", "Releasing", "Yielding", "Retired"},
	"Queued":    {"Asking", "Inherited", "Undoing", "Done"},
	"Asking":    {"Queued", "Holding", "Undoing", "Done"},
}

// TestRandomEvents gives queues any event that the engine could, in any order.
func TestRandomEvents(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(30_000) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := newScript(t, []Rules{mutex, shared, {Poll: time.Second, Private: true}}[seed%3])
		for s.join(Never); s.queue.State() != Retired && len(s.attempts) < 20; {
			if err := s.randomStep(r, seen); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		s.drain()
	}
	for from, targets := range transitions {
		for _, to := range targets {
			if !seen[from+" to "+to] {
				t.Errorf("never went from %s to %s", from, to)
			}
			delete(seen, from+" to "+to)
		}
	}
	if len(seen) > 0 {
		t.Errorf("moves that are not in the table: %q", slices.Sorted(maps.Keys(seen)))
	}
}

func isAsking(a *attempt) bool { return a.state == Asking }

func (s *script) randomEvent(r *rand.Rand) event {
	e := event{
		Kind: EventKind(r.IntN(int(Closed))), Err: errDown, Jitter: Jitter(r.Uint32()),
		Residue: r.IntN(4) == 0, Tracked: r.IntN(2) == 0, Expected: r.IntN(2) == 0, Listeners: r.IntN(2 * crowd),
		Stands: time.Duration(r.IntN(3)) * lease, Lease: lease, Age: time.Duration(r.IntN(2)) * time.Second,
	}
	if s.queue.rules.Shared {
		e.Room = r.IntN(2) * 5
	}
	a := s.attempts[r.IntN(len(s.attempts))]
	if i := slices.IndexFunc(s.attempts, isAsking); i >= 0 && r.IntN(2) == 0 {
		a = s.attempts[i]
	}
	switch {
	case r.IntN(300) == 0:
		e.Kind = Closed
	case e.Kind == Joined && !s.queue.rules.Private:
		e.Attempt = &attempt{Caller: len(s.attempts), Deadline: []time.Duration{Never, s.now, s.now + ms}[r.IntN(3)], Replaces: lease}
		e.Attempt.Accepts = time.Duration(r.IntN(2)) * lease
		s.attempts = append(s.attempts, e.Attempt)
	case e.Kind == Joined, e.Kind == Expired && s.now < a.Deadline, e.Kind >= Granted && e.Kind <= Rejected && a.state != Asking:
		e.Kind, e.Attempt = Woke, a
	case e.Kind <= Rejected:
		e.Attempt = a
	}
	return e
}

func (s *script) randomStep(r *rand.Rand, seen map[string]bool) error {
	s.now += []time.Duration{0, ms, ms, 300 * ms}[r.IntN(4)]
	e := s.randomEvent(r)
	queueBefore := s.queue.State()
	var before []attempt
	for _, a := range s.attempts {
		before = append(before, *a)
	}
	s.do(e)

	if from, to := queueBefore, s.queue.State(); from != to {
		seen[queueNames[from]+" to "+queueNames[to]] = true
	}
	asking, queued := 0, 0
	for i, a := range s.attempts {
		moved := a.state != before[i].state
		if moved {
			seen[attemptNames[before[i].state]+" to "+attemptNames[a.state]] = true
		}
		switch {
		case moved && a != e.Attempt && !slices.Contains(s.last.Wake, i):
			return fmt.Errorf("attempt %d moved and was not woken", i)
		case moved && a.state == Holding && (e.Kind != Granted || a != e.Attempt):
			return fmt.Errorf("attempt %d holds with no grant", i)
		case moved && a.state == Inherited && (s.last.Heir != a || a.residue || e.Kind != Unlocking && queueBefore != Offering):
			return fmt.Errorf("attempt %d inherited no lease", i)
		case a == s.last.Successor && (before[i].state != Queued || a.state != Asking || a.residue || e.Kind != Vacating):
			return fmt.Errorf("attempt %d cannot be a successor", i)
		case a.state == Done && a.residue, (a.state >= Undoing) != (a.err != nil):
			return fmt.Errorf("attempt %d ended as %+v", i, a)
		case a.state == Asking:
			asking++
		case a.state == Queued:
			queued++
		}
	}
	switch q := &s.queue; {
	case asking != q.asking || asking+queued != q.line.length:
		return fmt.Errorf("%d ask and %d are queued in %+v", asking, queued, q)
	case asking > 1 && !q.rules.Shared:
		return fmt.Errorf("%d ask for a lock that one can have", asking)
	case q.state != Retired && asking == 0 && s.last.Alarm > s.now+trackedPoll:
		return fmt.Errorf("nothing will ever happen to %+v", q)
	case q.state == Retired && (asking+queued > 0 || s.last.Needs != Needs{Alarm: Never}):
		return fmt.Errorf("it retired with %d attempts and %+v", asking+queued, s.last.Needs)
	}
	return nil
}

// drain has the lock be free from now on, with every message lost. Each attempt
// must end, and the queue retire.
func (s *script) drain() {
	for steps := 0; s.queue.State() != Retired; steps++ {
		i := slices.IndexFunc(s.attempts, isAsking)
		switch {
		case steps > 200:
			s.Fatalf("the queue does not drain: %+v", s.queue)
		case i >= 0:
			s.do(event{Kind: Granted, Attempt: s.attempts[i]})
		case s.last.Probe:
			s.do(event{Kind: Probed})
		default:
			s.ring()
		}
	}
}
