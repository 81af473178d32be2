package main

import (
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/lock"
)

// scaleWorkloads ends with the one that leaves a large heap, which would change
// how often the collector runs in the others.
func scaleWorkloads() []workload {
	return []workload{
		{"java/redisson", besideRedisson},
		{"scale/watchdog", watchdog},
		{"scale/million", million},
	}
}

func besideRedisson(b *bench, s site) error {
	if err := redisson.Available(); err != nil {
		b.out.line("\nRedisson is left out: %v.", err)
		return nil
	}
	sizes := []int{1, b.size(manyGoroutines)}
	if b.smoke {
		sizes = sizes[1:] // each starts a JVM
	}
	for _, goroutines := range sizes {
		l := load{goroutines: goroutines, clients: 1}
		err := b.across("Beside Redisson, in ops/s", "Workload", trial{
			title:    l.String(),
			entrants: append(l.entrants(s, ours), b.java(s, goroutines)),
			rounds:   3, slice: 200 * time.Millisecond,
		}, rate)
		if err != nil {
			return err
		}
	}
	return nil
}

// watchdog measures what renewal adds to holds too short to need it, and to
// holds that are renewed once.
func watchdog(b *bench, s site) error {
	fixed := holdfast("FixedLease", mutexOf(lock.FixedLease(defaultLease)))
	columns := table{
		"The watchdog, against a `FixedLease`", []string{"Concurrent holders"},
		[]string{"Brief holds: ratio of ops/s", "Holds that see one renewal: client µs added to each"},
	}
	sizes := []int{100, 500, 1000, 5000}
	if b.smoke {
		sizes = sizes[:1] // each has to last until a renewal
	}
	for _, n := range sizes {
		n = b.size(n)
		brief, err := b.conduct(trial{
			title:    some(n, "brief holder"),
			entrants: load{goroutines: n, clients: 1}.entrants(s, fixed, ours),
			rounds:   5, slice: 150 * time.Millisecond,
		})
		if err != nil {
			return err
		}
		long, err := b.conduct(trial{
			title:    some(n, "holder") + " past a renewal",
			entrants: []entrant{shift{n}.entrant(s, fixed.name, lock.FixedLease), shift{n}.entrant(s, ours.name, lock.Lease)},
			rounds:   2, slice: shortestInterval, cold: true,
		})
		if err != nil {
			return err
		}
		b.out.row(columns, count(n),
			number(named(brief, ours.name).median(rate)/named(brief, fixed.name).median(rate)),
			number(named(long, ours.name).median(clientCPU)-named(long, fixed.name).median(clientCPU)))
	}
	return nil
}

// million takes the costs over one quiet interval, before the load begins.
func million(b *bench, s site) error {
	k := stock{locks: b.size(1_000_000), loaded: true}
	return b.list(trial{
		title:    "Holds beside a saturating load",
		entrants: k.entrants(s, ours.called(some(k.locks, "hold"))),
		rounds:   1, slice: idleSlice, cold: true,
	}, "Size", memory, clientRenewal, redisRenewal, loadRate, loadRenewals, lost)
}
