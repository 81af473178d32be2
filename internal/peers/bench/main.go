// Command bench measures holdfast beside redsync, redislock, rueidislock and
// Redisson, on servers that it starts on loopback, and prints Markdown tables.
//
//	go -C internal/peers run ./bench
//	go -C internal/peers run ./bench -workloads distinct -contenders '^holdfast$' -cpuprofile cpu.prof
//
// Contenders take turns in short slices, in a new order each round, so that a
// noisy machine treats them alike. A missed goal is only reported. A failed
// lock or unlock, or two holders at once, ends the run with an error.
//
// It runs the redis-server on PATH, or the one that HOLDFAST_TEST_SERVER names.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// bench is one run of the command.
type bench struct {
	contenders *regexp.Regexp
	rounds     int           // 0 for each trial's own
	slice      time.Duration // 0 for each trial's own
	section    time.Duration
	smoke      bool

	out      io.Writer
	verdicts [][]string // the rows of the closing table
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{out: os.Stdout}
	names := flag.String("workloads", strings.Join(workloadNames(), ","), "the workloads to run, a comma-separated `list`")
	pattern := flag.String("contenders", "", "run only the contenders that match this `regexp`")
	profile := flag.String("cpuprofile", "", "write a CPU profile of the run to this `file`")
	flag.IntVar(&b.rounds, "rounds", 0, "slices for each contender (default: the workload's own)")
	flag.DurationVar(&b.slice, "slice", 0, "length of a slice (default: the workload's own)")
	flag.DurationVar(&b.section, "section", 0, "time for which the hot name is held")
	flag.BoolVar(&b.smoke, "smoke", false, "run once, briefly and small: the figures mean nothing")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: choose with -workloads", flag.Arg(0))
	}
	if b.rounds < 0 || b.slice < 0 || b.section < 0 {
		return errors.New("-rounds, -slice and -section cannot be negative")
	}
	if b.contenders, err = regexp.Compile(*pattern); err != nil {
		return fmt.Errorf("-contenders: %w", err)
	}
	chosen, err := choose(*names)
	if err != nil {
		return err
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

func workloadNames() (names []string) {
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return names
}

func choose(list string) (chosen []workload, err error) {
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(workloadNames(), strings.TrimSpace(name))
		if i < 0 {
			return nil, fmt.Errorf("no workload %q: there are %s", name, strings.Join(workloadNames(), ", "))
		}
		chosen = append(chosen, workloads[i])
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
	fmt.Fprintf(b.out, "%s, %s/%s, %d CPUs, %s.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), version)
	fmt.Fprintln(b.out, "A cell is the median of its slices ± half their interquartile range.")

	for _, w := range chosen {
		if err := b.runOne(w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	if len(b.verdicts) > 0 && !b.smoke {
		fmt.Fprint(b.out, "\n## Goals\n\n")
		printTable(b.out, []string{"Workload", "Contender", "Figure", "Goal", "Reached", "Against", "Met"}, b.verdicts)
	}
	fmt.Fprintf(b.out, "\nTook %v.\n", time.Since(start).Round(time.Second))
	return nil
}

// runOne gives a workload a server of its own, so that it inherits no keys.
func (b *bench) runOne(w workload) error {
	server, err := redistest.Config{}.Launch()
	if err != nil {
		return err
	}
	defer server.Close()
	return w.run(b, siteOf(server))
}

// scale returns a number of locks or goroutines, which a smoke run shrinks.
func (b *bench) scale(n int) int {
	if b.smoke {
		return n / 100
	}
	return n
}
