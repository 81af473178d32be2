package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// openDoor is a lock that lets everyone in.
type openDoor struct{}

func (openDoor) Unlock() error { return nil }

func clientOf(m mutex) client {
	return client{mutex: func(string) mutex { return m }, close: func() {}}
}

func TestALockThatDoesNotExcludeIsCaught(t *testing.T) {
	open := clientOf(func(context.Context) (held, error) { return openDoor{}, nil })
	f := fleet{clients: []client{open, open}}

	if err := checkExclusion(open, open); !errors.Is(err, errTwoHolders) {
		t.Errorf("before a trial: got %v", err)
	}
	for name, r := range map[string]runner{
		"on a hot name": cycler{f, load{goroutines: 4, hot: true, section: 5 * time.Millisecond}},
		"in a handoff":  relay{f},
	} {
		caught := func() bool {
			_, err := r.run(20 * time.Millisecond)
			return errors.Is(err, errTwoHolders)
		}
		redistest.Eventually(t, "two holders to be caught "+name, caught)
	}
}

func TestAWaiterThatHangsCountsAndDoesNotStopTheRun(t *testing.T) {
	stuck := clientOf(func(ctx context.Context) (held, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	c := cycler{fleet{clients: []client{stuck}}, load{goroutines: 1}}
	redistest.Eventually(t, "the wait to show", func() bool {
		got, err := c.run(50 * time.Millisecond)
		if err != nil || got[rate] != 0 {
			t.Fatalf("got %v, %v; want a rate of 0", got, err)
		}
		return got[longestWait] >= 25
	})
}

func TestGoalsAreJudgedAgainstTheRightPeer(t *testing.T) {
	row := func(name string, baseline bool, samples ...sample) *result {
		return &result{entrant: entrant{name: name, baseline: baseline}, samples: samples}
	}
	results := []*result{
		row("ours", false, sample{rate: 900, longestWait: 20}, sample{rate: 1, longestWait: 20}, sample{rate: 300, longestWait: 20}),
		row("fastest", true, sample{rate: 200, longestWait: 1000}),
		row("fairest", true, sample{rate: 100, longestWait: 50}),
		row("floor", false, sample{rate: 5000, longestWait: 1}),
	}
	for _, tc := range []struct {
		goal goal
		want []string
	}{
		{goal{"ours", rate, 1.5, rate}, []string{"ours", "ops/s", "≥ 1.5×", "1.50×", "fastest", "yes"}},
		{goal{"ours", longestWait, 0.2, rate}, []string{"ours", "longest wait ms", "≤ 0.2×", "0.02×", "fastest", "yes"}},
		{goal{"ours", longestWait, 0.2, longestWait}, []string{"ours", "longest wait ms", "≤ 0.2×", "0.40×", "fairest", "NO"}},
		{goal{who: "ours", metric: memory, bound: 600}, []string{"ours", "B/lock", "≤ 600", "-", "", "NO"}},
		{goal{who: "absent", metric: rate, bound: 1}, nil},
	} {
		if diff := cmp.Diff(tc.want, tc.goal.judge(results)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", tc.goal, diff)
		}
	}
}

func TestCellShowsMedianAndSpread(t *testing.T) {
	if got, want := cell([]float64{1, 180, 200, 220, 9000}), "200 ±10%"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
