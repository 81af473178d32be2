package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// watched is a primary, two replicas and three sentinels.
type watched struct{ *redistest.Sentinel }

func startWatched(t *testing.T) watched {
	w := watched{redistest.SentinelConfig{Replicas: 2, DownAfter: time.Second, Node: cache}.Start(t)}
	for _, s := range w.Nodes {
		if err := reconfigure(s); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range w.Sentinels {
		hurry(s)
	}
	return w
}

// hurry has a sentinel learn of a restart in two seconds, not ten, and keeps a
// loaded machine from putting it out of action. Redis 6.2 lacks the command.
func hurry(sentinel *redistest.Server) {
	_, _ = sentinel.Do("SENTINEL", "DEBUG", "INFO-PERIOD", "2000", "TILT-TRIGGER", "60000")
}

func (w watched) deployment(t *testing.T) deployment {
	// Another group with the same name and a higher epoch.
	stranger := redistest.Start(t)
	strangeSentinel := redistest.Config{Sentinel: true, Lines: []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", redistest.MasterName, stranger.Port),
		fmt.Sprintf("sentinel config-epoch %s 1000000", redistest.MasterName),
	}}.Start(t)
	extra := follower.Start(t)
	sentinels := always(w.Sentinels...)
	return deployment{
		urls:     []string{w.URL()},
		addrs:    slices.Concat(w.Nodes.Addrs(), w.Sentinels.Addrs(), []string{stranger.Addr, strangeSentinel.Addr, extra.Addr}),
		nodes:    w.Nodes,
		others:   w.Sentinels,
		hasEpoch: w.hasEpoch,
		settle: func(r *run) error {
			return insist(func() error { return w.rejoin(r) })
		},
		lanes: []lane{
			failoverLane(
				w.forced(),
				fault{"SENTINEL FAILOVER, twice", twice(w.forced())},
				onServer("SENTINEL FAILOVER while a replica lags", replicas, lagging(stalled, linger, w.force)),
				onServer("SENTINEL FAILOVER while a replica's link is broken", replicas, lagging(unlinked, lingerLong, w.force)),
				onServer("SENTINEL FAILOVER with a replica just back from a snapshot", replicas, justRestarted(w.force)),
				onServer("kill a primary until it is replaced", primaries, w.lose(emptied)),
				onServer("pause a primary until it is replaced", primaries, w.lose(paused)),
			),
			serverLane(slices.Concat(primaryFaults, replicaFaults, []fault{
				onServer("kill a sentinel", sentinels, killSentinel),
				reuseAddress("give a sentinel's address to a stranger", sentinels, strangeSentinel),
				reuseAddress("give a primary's address to a stranger", primaries, stranger),
			})...),
			cacheLane,
			followerLane(w.forgetting(attachFollower(extra))),
		},
	}
}

func killSentinel(_ *run, random *rand.Rand, s *redistest.Server) error {
	s.Kill()
	linger(random)
	defer hurry(s)
	return s.Restart()
}

// elected returns the primary that most sentinels name in the highest epoch. They
// can differ in one, after a reset.
func (w watched) elected() (primary *redistest.Server) {
	highest, votes := -1, map[*redistest.Server]int{}
	for _, sentinel := range w.Sentinels {
		view, _ := sentinel.Do("SENTINEL", "MASTER", redistest.MasterName) // empty if it is away
		epoch, _ := strconv.Atoi(view.Field("config-epoch").Str)
		i := slices.IndexFunc(w.Nodes, func(s *redistest.Server) bool { return strconv.Itoa(s.Port) == view.Field("port").Str })
		if i < 0 || epoch < highest {
			continue
		}
		if epoch > highest {
			highest = epoch
			clear(votes)
		}
		if votes[w.Nodes[i]]++; votes[w.Nodes[i]] > votes[primary] {
			primary = w.Nodes[i]
		}
	}
	return primary
}

func (w watched) hasEpoch() bool {
	inFirstEpoch := 0
	for _, sentinel := range w.Sentinels {
		if view, err := sentinel.Do("SENTINEL", "MASTER", redistest.MasterName); err != nil || view.Field("config-epoch").Str == "0" {
			inFirstEpoch++
		}
	}
	return inFirstEpoch <= len(w.Sentinels)/2
}

func (w watched) forced() fault {
	return fault{"SENTINEL FAILOVER", func(r *run, random *rand.Rand) error { return w.force(r, random, nil) }}
}

// force has a sentinel choose a replica. The old primary goes on taking writes
// for a while.
func (w watched) force(r *run, random *rand.Rand, _ *redistest.Server) error {
	old := w.elected()
	if old == nil {
		return errMissed
	}
	defer r.strandHolder(random, old.Addr, pick(random, w.Sentinels).Addr)()
	// The command is refused until the sentinel has seen a fit replica.
	leader := pick(random, w.Sentinels)
	if !redistest.Poll(2*lease, func() bool {
		_, err := leader.Do("SENTINEL", "FAILOVER", redistest.MasterName)
		return err == nil
	}) {
		return errMissed
	}
	err := w.awaitSuccessor(r, random, old)
	linger(random)
	_ = w.rejoin(r) // else the sentinels see to it
	return err
}

func (w watched) lose(o outage) strike {
	return func(r *run, random *rand.Rand, old *redistest.Server) error {
		if old != w.elected() {
			return errMissed
		}
		defer r.strandHolder(random)()
		err := o(r, old, func() error { return w.awaitSuccessor(r, random, old) })
		_ = w.rejoin(r)
		return err
	}
}

func (w watched) awaitSuccessor(r *run, random *rand.Rand, old *redistest.Server) error {
	return r.awaitElection(random, func() bool {
		time.Sleep(5 * tick)
		primary := w.elected()
		return primary != nil && primary != old
	})
}

// rejoin makes replicas of deposed primaries, for which sentinels take ten
// seconds, or for ever if they have been reset.
func (w watched) rejoin(r *run) error {
	primary, writable := w.elected(), primaries(r)
	if !slices.Contains(writable, primary) {
		return errors.New("the sentinels name no primary that takes writes")
	}
	for _, s := range writable.Except(primary) {
		if err := reconfigure(s, replicaOf(primary)); err != nil {
			return err
		}
	}
	return nil
}

// forgetting follows f with a reset of each sentinel. They would otherwise list a
// follower that has gone for ever.
func (w watched) forgetting(f fault) fault {
	return fault{f.name, func(r *run, random *rand.Rand) error {
		err := f.inject(r, random)
		for _, s := range w.Sentinels {
			err = both(err, insist(func() error {
				_, err := s.Do("SENTINEL", "RESET", redistest.MasterName)
				return err
			}))
			time.Sleep(2500 * time.Millisecond) // until it has met its peers again
		}
		return err
	}}
}
