package main

import (
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestMain(m *testing.M) {
	if os.Getenv(relayTarget) != "" {
		main()
	}
	m.Run()
}

// openDoor is a lock that lets everyone in.
type openDoor struct{}

func (openDoor) Unlock() error { return nil }

func clientOf(m mutex) client {
	return client{mutex: func(string) mutex { return m }, close: func() {}}
}

func TestALockThatDoesNotExcludeIsCaught(t *testing.T) {
	open := clientOf(func(context.Context) (held, error) { return openDoor{}, nil })
	f := fleet{clients: []client{open, open}, capacity: 1}

	if err := f.checkExclusion(); !errors.Is(err, errTwoHolders) {
		t.Errorf("before a trial: got %v", err)
	}
	for name, r := range map[string]runner{
		"on a hot name": cycler{f, load{goroutines: 4, hot: true, hold: 5 * time.Millisecond}},
		"in a handoff":  passer{f},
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
	c := cycler{fleet{clients: []client{stuck}, capacity: 1}, load{goroutines: 1}}
	redistest.Eventually(t, "the wait to show", func() bool {
		got, err := c.run(50 * time.Millisecond)
		if err != nil || got[rate] != 0 {
			t.Fatalf("got %v, %v; want a rate of 0", got, err)
		}
		return got[longestWait] >= 25
	})
}

// scripted is an entrant whose slices give these samples in turn, and then the last.
func scripted(name string, peer bool, samples ...sample) entrant {
	return entrant{name, peer, once(func(time.Duration) (sample, error) {
		next := samples[0]
		if len(samples) > 1 {
			samples = samples[1:]
		}
		return next, nil
	}).open}
}

func TestEachFigureIsComparedWithItsBestPeerAndHeatsDoNotCount(t *testing.T) {
	var out strings.Builder
	b := &bench{rows: regexp.MustCompile(""), out: printer{w: &out}, details: io.Discard}
	err := b.compare(trial{
		title: "Load", contested: []metric{rate, longestWait}, heats: 1, rounds: 1, cold: true,
		entrants: []entrant{
			scripted(ours.name, false, sample{rate: 3000, longestWait: 20, leastShare: 0.9}),
			scripted("lucky", true, sample{rate: 9000, longestWait: 900}, sample{rate: 1000, longestWait: 900}),
			scripted("fastest", true, sample{rate: 2000, longestWait: 800, leastShare: 0.3}),
			scripted("fairest", true, sample{rate: 100, longestWait: 50, leastShare: 1}),
			scripted("dropped", true, sample{rate: 200, longestWait: 60}, sample{rate: 99999}),
			scripted(floorName, false, sample{rate: 50000}),
		},
	}, leastShare)
	if err != nil {
		t.Fatal(err)
	}
	want := `
### Beside the peers

| Workload | Figure | Best peer | The peer | holdfast | Ratio | Floor |
|---|---|---|---:|---:|---:|---:|
| Load | ops/s | fastest | 2,000 | 3,000 | 1.50 | 50,000 |
|  | longest wait, ms | fairest | 50.0 | 20.0 | 0.40 | - |
|  | least share of a client | fastest | 0.30 | 0.90 | 3.00 | - |
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestCellShowsMedianAndSpread(t *testing.T) {
	r := &result{samples: []sample{{rate: 1}, {rate: 1800}, {rate: 2000, longestScript: 0}, {rate: 2200}, {rate: 9000}}}
	for m, want := range map[metric]string{rate: "2,000 ±10%", longestScript: "< 0.5", memory: "-"} {
		if got := r.cell(m); got != want {
			t.Errorf("%s: got %q, want %q", m.name, got, want)
		}
	}
}

// Only the lower bound is checked, since a loaded machine can add any amount.
func TestRelayDelaysRoundTrips(t *testing.T) {
	const roundTrip = 40 * time.Millisecond
	addr, stop, err := startRelay(redistest.Start(t).Addr, roundTrip)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	if got, err := medianRoundTrip(addr); err != nil || got < roundTrip/4 {
		t.Errorf("a round trip took %v, with error %v; want about %v", got, err, roundTrip)
	}
}
