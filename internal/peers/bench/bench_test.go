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
	b.out.flush()
	want := `
### Beside the peers, in ops/s

| Workload | Best peer | The peer | holdfast | Ratio |
|---|---|---:|---:|---:|
| Load | fastest | 2,000 | 3,000 | 1.50 |

### Every figure beside the peers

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

// twinned returns a bench whose twin, in this process, knows these workloads.
func twinned(t *testing.T, out io.Writer, known ...workload) *bench {
	fresh := func() *bench {
		noServer := deployments{sites: map[string]site{"server 0": {}}}
		return &bench{rows: regexp.MustCompile(""), release: "old", servers: noServer, out: printer{w: out}, details: io.Discard}
	}
	orders, ordering := io.Pipe()
	answers, answering := io.Pipe()
	served := make(chan error)
	go func() { served <- fresh().serveWorkloads(linkOver(orders, answering), known) }()
	t.Cleanup(func() {
		ordering.Close()
		if err := <-served; err != nil {
			t.Errorf("the twin: %v", err)
		}
	})
	b := fresh()
	b.twin = &twin{link: linkOver(answers, ordering)}
	return b
}

func TestEachEntrantIsComparedWithTheReleaseEvenAfterAFailure(t *testing.T) {
	of := func(entrants ...entrant) workload {
		return workload{entrants[0].name, func(b *bench, _ site) error {
			_, err := b.conduct(trial{entrants: entrants, rounds: 2, slice: time.Second, released: []metric{rate, medianTime}})
			return err
		}}
	}
	broken := errors.New("broken")
	var out strings.Builder
	b := twinned(t, &out,
		of(entrant{name: "opening", open: func() (runner, error) { return nil, broken }}),
		of(entrant{name: "slice", open: once(func(time.Duration) (sample, error) { return nil, broken }).open}),
		of(scripted("small", false, sample{rate: 100, medianTime: 100}), scripted("large", false, sample{rate: 400, medianTime: 200})),
	)

	for _, name := range []string{"opening", "slice"} {
		if err := b.runOne(of(scripted(name, false, sample{}))); err == nil || !strings.HasSuffix(err.Error(), "broken") {
			t.Errorf("a failure of the release's %s: got %v", name, err)
		}
	}
	err := b.runOne(of(scripted("small", false, sample{rate: 200, medianTime: 150}), scripted("large", false, sample{rate: 200, medianTime: 100})))
	if err != nil {
		t.Fatal(err)
	}
	b.out.flush()
	want := `
### Beside the release; a ratio in bold is worse by more than a tenth

| Workload | Case | Figure | old | Now | Ratio |
|---|---|---|---:|---:|---:|
| small | small | ops/s | 100 | 200 | 2.00 |
| small | small | median µs | 100 | 150 | **1.50** |
| small | large | ops/s | 400 | 200 | **0.50** |
| small | large | median µs | 200 | 100 | 0.50 |
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAMissingReleaseIsLeftOutInOneLine(t *testing.T) {
	var out strings.Builder
	b := &bench{release: "no-such-commit", out: printer{w: &out}}
	if got, err := b.startTwin(); got != nil || err != nil {
		t.Fatalf("got %v, %v; want neither a twin nor an error", got, err)
	}
	if said := out.String(); !strings.HasPrefix(said, "The release, no-such-commit, is left out: git ") || strings.Count(said, "\n") != 1 {
		t.Errorf("it said %q", said)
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
