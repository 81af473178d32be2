package chaos

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// class is what a fault strikes.
type class int

const (
	onWorker class = iota
	onServers
	failover
)

// lane is faults that come one after another, in random order, each once before
// any comes again. Lanes know nothing of each other, so their faults overlap.
type lane struct {
	class  class
	faults []fault
	rest   time.Duration // the longest pause before a fault
	grants int64         // how many must follow a fault before the next
}

// grantsBetween keeps a run from being one long quarantine, in which nothing is
// granted and so nothing can go wrong.
const grantsBetween = 20

var (
	workerLane = lane{onWorker, workerFaults, 3 * lease / 2, 0}
	cacheLane  = lane{onServers, cacheFaults, 6 * lease, grantsBetween}
)

func serverLane(faults ...fault) lane   { return lane{onServers, faults, 2 * lease, grantsBetween} }
func failoverLane(faults ...fault) lane { return lane{failover, faults, 2 * lease, grantsBetween} }
func followerLane(f fault) lane         { return lane{onServers, []fault{f}, 20 * lease, grantsBetween} }

// matching returns the lanes with only those faults whose names match.
func matching(pattern string, lanes []lane) (kept []lane) {
	match := regexp.MustCompile(pattern).MatchString
	for _, l := range lanes {
		l.faults = slices.DeleteFunc(slices.Clone(l.faults), func(f fault) bool { return !match(f.name) })
		if len(l.faults) > 0 {
			kept = append(kept, l)
		}
	}
	return kept
}

// storm runs the lanes until enough says so, and then lets the servers settle.
func (r *run) storm(lanes []lane, enough func() bool) error {
	var over atomic.Bool
	var loops sync.WaitGroup
	errs := make([]error, len(lanes))
	for i, l := range lanes {
		stream := fnv.New64()
		fmt.Fprint(stream, r.name, i)
		loops.Go(func() {
			errs[i] = r.runLane(l, rand.New(rand.NewPCG(*seed, stream.Sum64())), over.Load)
			over.Store(true)
		})
	}
	for !over.Load() && !enough() {
		time.Sleep(25 * tick)
	}
	over.Store(true)
	loops.Wait()
	if r.settle != nil {
		errs = append(errs, r.settle(r))
	}
	return errors.Join(errs...)
}

func (r *run) runLane(l lane, random *rand.Rand, over func() bool) error {
	struck := true
	for {
		for _, i := range random.Perm(len(l.faults)) {
			if struck {
				if err := r.awaitGrants(l.grants, random.IntN(2) == 0, over); err != nil {
					return err
				}
			}
			if redistest.Poll(between(random, 0, l.rest), over) {
				return nil
			}
			f, start := l.faults[i], time.Now()
			err := f.inject(r, random)
			if struck = err == nil; struck {
				r.note(injection{f.name, l.class, Span{start, time.Now()}})
			} else if errors.Is(err, errMissed) {
				r.noteMiss(injection{f.name + " (missed)", l.class, Span{start, time.Now()}})
			} else {
				return fmt.Errorf("%s: %w", f.name, err)
			}
		}
	}
}

// awaitGrants waits for n more grants, with one of the long lease among them if
// asked. It asks nothing of replicas or sentinels, nor of all workers.
func (r *run) awaitGrants(n int64, longToo bool, over func() bool) error {
	all, long := r.grants.all.Load(), r.grants.long.Load()
	if n > 0 && !redistest.Poll(9*redistest.Patience, func() bool {
		return over() || r.grants.all.Load() >= all+n && (!longToo || r.grants.long.Load() > long)
	}) {
		return fmt.Errorf("grants did not resume: %d, %d of the long lease", r.grants.all.Load()-all, r.grants.long.Load()-long)
	}
	return nil
}
