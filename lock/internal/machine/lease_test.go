package machine

import (
	"testing"
	"time"
)

func TestEveryLeaseTransition(t *testing.T) {
	type move struct {
		from  LeaseState
		event LeaseEventKind
	}
	type result struct {
		to     LeaseState
		effect LeaseEffect
	}
	moves := map[move]result{
		{Active, Lapsed}:      {Lost, Signal},
		{Active, Dropped}:     {Leaving, Nothing},
		{Active, Detached}:    {Left, Nothing},
		{Lost, Dropped}:       {Leaving, Nothing},
		{Leaving, Found}:      {Left, ReportSuccess},
		{Leaving, NotFound}:   {Left, Nothing},
		{Leaving, Unanswered}: {Leaving, Retry},
		{Leaving, Denied}:     {Left, Nothing},
	}
	for from := Active; from <= Left; from++ {
		for kind := Asked; kind <= Denied; kind++ {
			want, ok := moves[move{from, kind}]
			if !ok {
				want = result{from, Nothing}
			}
			l := Lease{state: from, until: time.Second}
			if effect := l.Step(0, LeaseEvent{Kind: kind}); (result{l.State(), effect}) != want {
				t.Errorf("event %d in state %d gave state %d and effect %d, want %d", kind, from, l.State(), effect, want)
			}
		}
	}
}

func TestReleaseIsTriedForTheLongestTTLEverAsked(t *testing.T) {
	var l Lease
	for _, ttl := range []time.Duration{time.Second, time.Hour, time.Second} {
		l.Step(0, LeaseEvent{Kind: Asked, TTL: ttl})
	}
	l.Step(time.Minute, LeaseEvent{Kind: Dropped})
	if l.Step(time.Hour, LeaseEvent{Kind: Unanswered}) != Retry || l.Failures() != 1 {
		t.Error("it gave up while Redis could have the field")
	}
	if l.Step(time.Hour+time.Minute, LeaseEvent{Kind: Unanswered}) != Nothing || l.State() != Left {
		t.Error("it goes on for ever")
	}
}

func TestFindingNothingIsNoLossIfASuccessorMayHaveRun(t *testing.T) {
	l := Lease{state: Leaving}
	l.Step(0, LeaseEvent{Kind: MaybeReplaced})
	if got := l.Step(0, LeaseEvent{Kind: NotFound}); got != ReportSuccess {
		t.Errorf("the effect is %d", got)
	}
}

func TestFindingNothingIsNoLossIfAnEarlierTryMayHaveRun(t *testing.T) {
	for mayHaveRun, want := range map[bool]LeaseEffect{true: ReportSuccess, false: Nothing} {
		l := Lease{state: Leaving, until: time.Second}
		l.Step(0, LeaseEvent{Kind: Unanswered, MayHaveRun: mayHaveRun})
		l.Step(0, LeaseEvent{Kind: Unanswered})
		if got := l.Step(0, LeaseEvent{Kind: NotFound}); got != want || l.State() != Left {
			t.Errorf("with MayHaveRun %t: effect %d in state %d, want %d in state %d", mayHaveRun, got, l.State(), want, Left)
		}
	}
}
