package chaos

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// sharded is a cluster of three primaries with a replica each.
type sharded struct{ *redistest.Cluster }

func startSharded(t *testing.T) sharded {
	return sharded{redistest.ClusterConfig{Replicas: 1, Node: cache}.Start(t)}
}

func (c sharded) deployment(t *testing.T) deployment {
	// Another cluster, whose one node has every slot in a higher epoch.
	stranger := redistest.Start(t, "cluster-enabled yes")
	slots := []string{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		slots = append(slots, strconv.Itoa(slot))
	}
	stranger.Must(t, "CLUSTER", "SET-CONFIG-EPOCH", "1000000")
	stranger.Must(t, slots...)

	return deployment{
		urls:   []string{"redis://" + strings.Join(c.Nodes.Addrs(), ",")},
		addrs:  append(c.Nodes.Addrs(), stranger.Addr),
		nodes:  c.Nodes,
		settle: func(*run) error { return c.Settle() },
		lanes: []lane{
			failoverLane(
				onServer("CLUSTER FAILOVER", replicas, c.promote()),
				onServer("CLUSTER FAILOVER FORCE to a lagging replica", replicas, lagging(stalled, linger, c.promote("FORCE"))),
				onServer("CLUSTER FAILOVER FORCE to a replica whose link is broken", replicas, lagging(unlinked, lingerLong, c.promote("FORCE"))),
				onServer("CLUSTER FAILOVER FORCE to a replica just back from a snapshot", replicas, justRestarted(c.promote("FORCE"))),
				onServer("kill a primary until it is replaced", primaries, c.lose(emptied)),
				onServer("pause a primary until it is replaced", primaries, c.lose(paused)),
			),
			serverLane(slices.Concat(primaryFaults, replicaFaults, []fault{
				reuseAddress("give a primary's address to a stranger", primaries, stranger),
				{"move a slot", c.move(false)},
				{"move a slot, with its keys apart for a while", c.move(true)},
			})...),
			cacheLane,
			followerLane(attachFollower(follower.Start(t))),
		},
	}
}

// primaryOf returns the node that a replica follows, or nil.
func (c sharded) primaryOf(replica *redistest.Server) *redistest.Server {
	info, _ := replica.Info("replication") // empty if it is away
	for _, s := range c.Nodes {
		if strconv.Itoa(s.Port) == info["master_port"] {
			return s
		}
	}
	return nil
}

func (c sharded) promote(option ...string) strike {
	return func(r *run, random *rand.Rand, replica *redistest.Server) error {
		old := c.primaryOf(replica)
		if old == nil {
			return errMissed
		}
		defer r.strandHolder(random, old.Addr)()
		if _, err := replica.Do(append([]string{"CLUSTER", "FAILOVER"}, option...)...); err != nil {
			return errMissed // its primary is away
		}
		return r.awaitElection(random, replica.IsPrimary)
	}
}

func (c sharded) lose(o outage) strike {
	return func(r *run, random *rand.Rand, old *redistest.Server) error {
		heirs := slices.DeleteFunc(replicas(r), func(s *redistest.Server) bool { return c.primaryOf(s) != old })
		if len(heirs) == 0 {
			return errMissed
		}
		defer r.strandHolder(random)()
		return o(r, old, func() error { return r.awaitElection(random, heirs[0].IsPrimary) })
	}
}

// move leaves a lock's slot half migrated for a while, and then hands it over.
// No node is stopped or promoted meanwhile: replicas do not know of a move, so the
// cluster would be left with keys on a node that does not serve them.
func (c sharded) move(lockFirst bool) func(*run, *rand.Rand) error {
	return func(r *run, random *rand.Rand) error {
		for _, s := range c.Nodes {
			r.machines[s].claim.Lock()
			defer r.machines[s].claim.Unlock()
		}
		if err := c.Settle(); err != nil {
			return err
		}
		name := pick(random, names)
		start := time.Now()
		move, err := c.BeginMove(name)
		if err != nil {
			return err
		}
		if !isOpen(move.From) {
			defer func() { r.noteGap(Gap{Exception: SlotMove, Span: Span{start, time.Now()}, Name: name}) }()
		}
		if lockFirst {
			if err := insist(func() error { return move.Migrate(name) }); err != nil {
				return err
			}
		}
		linger(random)
		return insist(move.Finish) // refused at the moment of an eviction
	}
}
