package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// single is one server. Its address can pass to another, which is running already.
func single(t *testing.T) deployment {
	nodes := redistest.Servers{cache.Start(t), cache.Start(t)}
	addr := nodes[0].Addr
	d := deployment{urls: []string{nodes[0].URL()}, addrs: []string{addr}, nodes: nodes}

	name := &name{addr: addr, server: nodes[0]}
	d.serving = name.serving
	replace := onServer("kill a server, and give its address to a stranger", primaries, func(r *run, random *rand.Rand, old *redistest.Server) error {
		defer r.strandHolder(random)()
		failed := time.Now()
		return emptied(r, old, func() error {
			name.move(r, nodes.Except(old)[0])
			r.noteGap(Gap{Exception: Stranger, Span: Span{failed, time.Now()}})
			return r.welcomeNewcomer(random)
		})
	})
	d.lanes = []lane{serverLane(append(slices.Clone(primaryFaults), replace)...), cacheLane}
	return d
}

// independent is three servers that know nothing of each other, for a Quorum.
func independent(t *testing.T) deployment {
	var d deployment
	for range 3 {
		s := cache.Start(t)
		d.urls, d.addrs, d.nodes = append(d.urls, s.URL()), append(d.addrs, s.Addr), append(d.nodes, s)
	}
	d.lanes = []lane{serverLane(primaryFaults...), serverLane(primaryFaults...), cacheLane}
	return d
}

// paired is a primary and a replica behind one name, as a managed service has them.
type paired struct {
	*name
	nodes redistest.Servers
}

func startPaired(t *testing.T) paired {
	primary, replicas := cache.StartReplicated(t, 1)
	if err := reconfigure(replicas[0]); err != nil {
		t.Fatal(err)
	}
	return paired{&name{addr: primary.Addr, server: primary}, append(replicas, primary)}
}

func (p paired) deployment(t *testing.T) deployment {
	return deployment{
		urls:    []string{"redis://" + p.addr},
		addrs:   []string{p.addr},
		nodes:   p.nodes,
		serving: p.serving,
		lanes: []lane{
			failoverLane(
				onServer("FAILOVER, and move the name", primaries, p.handOver),
				p.switchover(),
				fault{"move the name to the replica, and back", twice(p.switchover())},
				onServer("kill the primary, and move the name", primaries, p.replace(emptied)),
				onServer("pause the primary, and move the name", primaries, p.replace(paused)),
				onServer("move the name to a lagging replica", replicas, lagging(stalled, linger, p.promote)),
				onServer("move the name to a replica whose link is broken", replicas, lagging(unlinked, lingerLong, p.promote)),
				onServer("move the name to a replica just back from a snapshot", replicas, justRestarted(p.promote)),
			),
			serverLane(slices.Concat(primaryFaults, replicaFaults)...),
			cacheLane,
			followerLane(attachFollower(follower.Start(t))),
		},
	}
}

func (p paired) switchover() fault {
	return fault{"move the name to the replica", func(r *run, random *rand.Rand) error {
		return p.promote(r, random, p.nodes.Except(p.serving()...)[0])
	}}
}

// handOver loses no write, so a worker that sees it lifts the quarantine.
func (p paired) handOver(r *run, random *rand.Rand, old *redistest.Server) error {
	replica := p.nodes.Except(old)[0]
	// A restart would undo the roles, which are not saved until the end.
	claim := &r.machines[replica].claim
	if !claim.TryLock() {
		return errMissed
	}
	defer claim.Unlock()
	defer r.strandHolder(random, p.addr)()
	if _, err := old.Do("FAILOVER", "TO", "127.0.0.1", strconv.Itoa(replica.Port), "TIMEOUT", "1000"); err != nil {
		return errMissed // the replica has no link
	}
	redistest.Poll(3*redistest.Patience, func() bool {
		info, _ := old.Info("replication")
		return info["master_failover_state"] == "no-failover"
	})
	if !replica.IsPrimary() {
		return errMissed
	}
	p.move(r, replica)
	return errors.Join(reconfigure(old), reconfigure(replica), r.welcomeNewcomer(random))
}

// promote leaves the old primary running for a while, with its connections.
func (p paired) promote(r *run, random *rand.Rand, replica *redistest.Server) error {
	old := p.nodes.Except(replica)[0]
	defer r.strandHolder(random, p.addr)()
	if err := p.appoint(r, random, replica); err != nil {
		return err
	}
	linger(random)
	return reconfigure(old, replicaOf(replica))
}

func (p paired) replace(o outage) strike {
	return func(r *run, random *rand.Rand, old *redistest.Server) error {
		replica := p.nodes.Except(old)[0]
		defer r.strandHolder(random)()
		err := o(r, old, func() error {
			defer linger(random)
			return p.appoint(r, random, replica)
		})
		return both(err, reconfigure(old, replicaOf(replica)))
	}
}

func (p paired) appoint(r *run, random *rand.Rand, replica *redistest.Server) error {
	err := reconfigure(replica, []string{"REPLICAOF", "NO", "ONE"})
	p.move(r, replica)
	return errors.Join(err, r.welcomeNewcomer(random))
}

// name is the address in a plain URL. It moves for all workers at once, since no
// client can make up for stale DNS.
type name struct {
	addr string

	mu     sync.Mutex
	server *redistest.Server
}

func (n *name) serving() redistest.Servers {
	n.mu.Lock()
	defer n.mu.Unlock()
	return redistest.Servers{n.server}
}

func (n *name) move(r *run, to *redistest.Server) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.server = to
	r.repoint(n.addr, to.Addr)
}
