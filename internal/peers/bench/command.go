package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const usualLoops = 4

func commandWorkloads() []workload {
	var program string // built by the first of these that runs
	with := func(name string, flags ...string) workload {
		return workload{"run/" + name, func(b *bench, s site) (err error) {
			if program == "" {
				if program, err = b.buildCommand(); err != nil {
					return err
				}
			}
			url := "redis://" + s.addr
			if !b.smoke {
				if err := s.awaitMaturity(); err != nil { // each run dials
					return err
				}
			} else if b.parent == nil {
				url += "?quarantine=off" // which the release neither needs nor knows
			}
			words := slices.Concat([]string{"holdfast run"}, flags, []string{"NAME --"}, b.job())
			t := trial{title: fmt.Sprintf("`%s`", strings.Join(words, " ")), released: []metric{rate, medianTime}}
			return b.loops(s, t, func(name string) []string {
				return slices.Concat([]string{program, "run", "--url", url}, flags, []string{name, "--"}, b.job())
			})
		}}
	}
	return []workload{
		with("mutex"),
		with("fenced", "--fence"),
		with("fair", "--fair"),
		with("reader", "--shared"),
		with("writer", "--exclusive"),
		with("semaphore", "--permits", count(usualPermits)),
		{"run/floor", func(b *bench, s site) error {
			t := trial{title: fmt.Sprintf("`%s`, with no lock", strings.Join(b.job(), " "))}
			return b.loops(s, t, func(string) []string { return b.job() })
		}},
	}
}

// job returns the command line that runs under the lock.
func (b *bench) job() []string {
	if hold := b.holdFor(0); hold > 0 {
		return []string{"sleep", strconv.FormatFloat(hold.Seconds(), 'f', -1, 64)}
	}
	return []string{"true"}
}

func (b *bench) buildCommand() (program string, err error) {
	dir, err := b.servers.tempDir()
	if err != nil {
		return "", err
	}
	program = filepath.Join(dir, "holdfast")
	_, err = output("", "go", "build", "-o", program, "github.com/holdfast/holdfast/cmd/holdfast")
	return program, err
}

// loops prints one row: a program that is run back to back on one name, by one
// loop and by several at once.
func (b *bench) loops(s site, t trial, commandLine func(name string) []string) error {
	t.rounds, t.slice, t.cold = 3, 200*time.Millisecond, true
	for _, loops := range b.sizes(usualLoops) {
		t.entrants = append(t.entrants, entrant{name: some(loops, "loop"), open: once(func(slice time.Duration) (sample, error) {
			args := commandLine(freshName())
			return s.repeat(loops, slice, func(ctx context.Context, _ int) error {
				if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
					return fmt.Errorf("%w: %s", err, out)
				}
				return nil
			})
		}).open})
	}
	return b.across("The command, in runs a second on one name", "Command", t, rate)
}
