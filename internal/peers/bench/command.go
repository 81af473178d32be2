package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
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
			title := fmt.Sprintf("`%s`", strings.Join(slices.Concat([]string{"holdfast run"}, flags, []string{"NAME -- true"}), " "))
			return b.loops(s, title, func(name string) []string {
				return slices.Concat([]string{program, "run", "--url", s.addr}, flags, []string{name, "--", "true"})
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
			return b.loops(s, "`true`, with no lock", func(string) []string { return []string{"true"} })
		}},
	}
}

func (b *bench) buildCommand() (program string, err error) {
	dir, err := b.servers.tempDir()
	if err != nil {
		return "", err
	}
	program = filepath.Join(dir, "holdfast")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/holdfast/holdfast/cmd/holdfast").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the command: %w\n%s", err, out)
	}
	return program, nil
}

// loops prints one row: a program that is run back to back on one name, by one
// loop and by several at once.
func (b *bench) loops(s site, title string, commandLine func(name string) []string) error {
	t := trial{title: title, rounds: 3, slice: 200 * time.Millisecond, cold: true}
	for _, loops := range slices.Compact([]int{1, b.size(usualLoops), b.size(10 * usualLoops)}) {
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
