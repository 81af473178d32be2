package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// bench is one run of the command.
type bench struct {
	rows      *regexp.Regexp
	rounds    int            // 0 for each trial's own
	slice     time.Duration  // 0 for each trial's own
	hold      *time.Duration // nil for each load's own
	roundTrip time.Duration
	scale     float64
	smoke     bool
	release   string // a commit, or "" for none

	workload string // the name of the one under way
	twin     *twin  // nil if the release is left out
	parent   *link  // nil unless this process is the twin

	servers deployments
	out     printer
	details io.Writer // gets every figure of every row
}

// A workload is one or more trials, on servers that hold no keys.
type workload struct {
	name string
	run  func(*bench, site) error
}

// workloads are in the order of their tables. Those that are compared with the
// release come first, so that this process has the same past as its twin: a larger
// heap would change how often the collector runs.
var workloads = slices.Concat(kindWorkloads(), commandWorkloads(), callWorkloads(), costWorkloads(), peerWorkloads(), crowdWorkloads(), scaleWorkloads())

// compared matches the workloads that are measured beside the release.
var compared = regexp.MustCompile("^(kinds|run|calls|cost)/")

func main() {
	var err error
	if target := os.Getenv(relayTarget); target != "" {
		err = serveRelay(target, os.Getenv(relayRoundTrip))
	} else {
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{out: printer{w: os.Stdout}, details: io.Discard}
	names := flag.String("workloads", "", "run only the workloads that match this `regexp`, such as ^peers or kinds/(fair|reader)")
	rows := flag.String("rows", "", "run only the contenders, sizes or cases that match this `regexp`, as -v names them")
	list := flag.Bool("list", false, "print the names of the workloads, and run nothing")
	verbose := flag.Bool("v", false, "also print every figure of every contender, on standard error")
	profile := flag.String("cpuprofile", "", "write a CPU profile of the run to this `file`")
	flag.IntVar(&b.rounds, "rounds", 0, "slices for each contender (default: the workload's own)")
	flag.DurationVar(&b.slice, "slice", 0, "length of a slice (default: the workload's own)")
	flag.Float64Var(&b.scale, "scale", 1, "multiply the numbers of goroutines, locks, permits and waiters by this `factor`")
	flag.IntVar(&nameLength, "name-length", 0, "pad each lock's name to so many `bytes` (default: about 12)")
	flag.Func("hold", "in every lock-and-unlock loop but those of cost/, hold for this `duration` (default: the workload's own)", func(text string) error {
		d, err := time.ParseDuration(text)
		b.hold = &d
		return err
	})
	flag.DurationVar(&b.roundTrip, "round-trip", time.Millisecond, "the round trip to a distant server")
	flag.StringVar(&b.release, "release", lastRelease, "compare kinds/, run/, calls/ and cost/ with this `commit`, or with none if it is empty")
	flag.BoolVar(&b.smoke, "smoke", false, "run once, briefly, small and with no quarantine: the figures mean nothing")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose with -workloads", flag.Arg(0))
	case b.rounds < 0 || b.slice < 0 || nameLength < 0 || b.hold != nil && *b.hold < 0:
		return errors.New("-rounds, -slice, -name-length and -hold cannot be negative")
	case !(b.scale > 0) || b.roundTrip <= 0:
		return errors.New("-scale and -round-trip must be above 0")
	}
	if b.rows, err = regexp.Compile(*rows); err != nil {
		return fmt.Errorf("-rows: %w", err)
	}
	chosen, err := choose(*names)
	if err != nil {
		return err
	}
	if *list {
		for _, w := range chosen {
			fmt.Println(w.name)
		}
		return nil
	}
	if b.smoke {
		quiet.Quarantine = -1 // or most dials would wait, as the servers are young
	}
	defer b.servers.close()
	if os.Getenv(twinVariable) != "" {
		return b.serveWorkloads(linkOver(os.Stdin, os.Stdout), chosen)
	}
	if *verbose {
		b.details = os.Stderr
	}

	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return b.runAll(chosen)
}

func choose(pattern string) (chosen []workload, err error) {
	names, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-workloads: %w", err)
	}
	for _, w := range workloads {
		if names.MatchString(w.name) {
			chosen = append(chosen, w)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no workload matches %q: -list prints their names", pattern)
	}
	return chosen, nil
}

func (b *bench) runAll(chosen []workload) error {
	start := time.Now()
	program, err := redistest.Binary()
	if err != nil {
		return err
	}
	version, err := exec.Command(program, "--version").Output()
	if err != nil {
		return fmt.Errorf("%s --version: %w", program, err)
	}
	version, _, _ = bytes.Cut(version, []byte(" sha="))
	b.out.line("%s, %s/%s, %d CPUs, %s.", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), version)

	if slices.ContainsFunc(chosen, func(w workload) bool { return compared.MatchString(w.name) }) {
		if b.twin, err = b.startTwin(); err != nil {
			return err
		}
	}
	if b.twin != nil {
		defer b.twin.stop()
	}
	var failures []error
	for _, w := range chosen {
		began := time.Now()
		if err := b.runOne(w); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
		}
		fmt.Fprintf(b.details, "%s took %v.\n", w.name, time.Since(began).Round(100*time.Millisecond))
	}
	b.out.flush()
	b.out.line("\nTook %v.", time.Since(start).Round(time.Second))
	return errors.Join(failures...)
}

func (b *bench) runOne(w workload) error {
	b.workload = w.name
	s, err := b.servers.single()
	if err != nil {
		return err
	}
	return errors.Join(w.run(b, s), s.flush())
}

// size returns a number of goroutines, locks, permits or waiters, as the flags
// scale it.
func (b *bench) size(n int) int {
	scaled := float64(n) * b.scale
	if b.smoke {
		scaled = min(scaled, 2*math.Sqrt(scaled)) // sizes stay distinct, and small ones as they are
	}
	return max(1, int(math.Round(scaled)))
}

// sizes returns 1, a usual size and ten times that, as the flags scale them.
func (b *bench) sizes(usual int) []int {
	return slices.Compact([]int{1, b.size(usual), b.size(10 * usual)})
}

// holdFor returns the time for which a load holds each lock.
func (b *bench) holdFor(usual time.Duration) time.Duration {
	if b.hold != nil {
		return *b.hold
	}
	return usual
}
