package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// durable keeps a server's data when it is killed. The kernel outlives the
// process, so there is no need to sync.
var durable = []string{"appendonly yes", "appendfsync no"}

// withSpares adds two servers for the quorum lock, and the faults that any
// deployment can suffer.
func withSpares(t *testing.T, d deployment) deployment {
	d.spares = redistest.Servers{redistest.Start(t, durable...), redistest.Start(t, durable...)}
	d.mishaps = append(d.mishaps, flushScripts,
		onServer("kill a quorum member", kill, always(d.spares...)),
		onServer("pause a quorum member", pause, always(d.spares...)))
	return d
}

func single(t *testing.T, lines ...string) deployment {
	s := redistest.Start(t, lines...)
	return deployment{
		url:       s.URL(),
		servers:   redistest.Servers{s},
		primaries: always(s),
		settle:    func() error { return nil },
		mishaps:   []fault{onServer("kill the server", kill, always(s)), onServer("pause the server", pause, always(s))},
	}
}

// watched is a primary, two replicas and three sentinels.
type watched struct{ *redistest.Sentinel }

func startWatched(t *testing.T) watched {
	return watched{redistest.SentinelConfig{Replicas: 2}.Start(t)}
}

func (w watched) deployment() deployment {
	return deployment{
		url:       w.URL(),
		servers:   slices.Concat(w.Nodes, w.Sentinels),
		primaries: w.primaries,
		settle:    w.Settle,
		failovers: []fault{
			w.failover("SENTINEL FAILOVER", w.force),
			w.failover("SENTINEL FAILOVER to a lagging replica", w.forceLagging),
			w.strand(),
			w.failover("kill the primary", w.lose(kill)),
			w.failover("pause the primary", w.lose(pause)),
		},
		mishaps: []fault{
			onServer("kill a replica", kill, w.replicas),
			onServer("stall a replica", stall, w.replicas),
			onServer("kill a sentinel", kill, always(w.Sentinels...)),
		},
	}
}

func (w watched) primaries() (redistest.Servers, error) {
	primary, err := w.Primary()
	return redistest.Servers{primary}, err
}

func (w watched) replicas() (redistest.Servers, error) {
	primary, err := w.Primary()
	return w.Nodes.Except(primary), err
}

// deposing has the sentinels replace a primary.
type deposing func(r *run, random *rand.Rand, old *redistest.Server) error

// failover is a fault that deposes the primary, which then goes on taking writes
// for a while, if it can, before it is made a replica.
func (w watched) failover(name string, depose deposing) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		old, err := w.Primary()
		if err != nil {
			return err
		}
		if err := r.awaitConfirming(old, len(w.Nodes)-1); err != nil {
			return err
		}
		if err := depose(r, random, old); err != nil {
			return err
		}
		r.linger(random)
		primary, err := w.Successor(old)
		if err != nil {
			return err
		}
		return old.Follow(primary) // the sentinels would take ten seconds more
	}}
}

func (w watched) force(*run, *rand.Rand, *redistest.Server) error {
	_, err := w.Failover()
	return err
}

func (w watched) forceLagging(r *run, random *rand.Rand, old *redistest.Server) error {
	replicas := w.Nodes.Except(old)
	return outage(stall).during(replicas[0], func() error {
		return outage(stall).during(replicas[1], func() error {
			r.linger(random)
			return w.force(r, random, old)
		})
	})
}

// strand is a failover that one worker cannot hear of: it reaches only the old
// primary.
func (w watched) strand() fault {
	return w.failover("SENTINEL FAILOVER with a worker left behind", func(r *run, random *rand.Rand, old *redistest.Server) error {
		defer r.anyHost(random).impair(r.servers.Except(old), proxy.Any, proxy.Hold)()
		defer r.linger(random)
		return w.force(r, random, old)
	})
}

// lose keeps the primary out until it is replaced. Were it to come back empty
// any sooner, its replicas would copy that.
func (w watched) lose(o outage) deposing {
	return func(_ *run, _ *rand.Rand, old *redistest.Server) error {
		return o.during(old, func() error {
			_, err := w.Successor(old)
			return err
		})
	}
}

// sharded is a cluster of three primaries with a replica each.
type sharded struct{ *redistest.Cluster }

func startSharded(t *testing.T) sharded {
	return sharded{redistest.ClusterConfig{Replicas: 1}.Start(t)}
}

func (c sharded) deployment() deployment {
	replicas := func() (redistest.Servers, error) { return c.Nodes.Except(c.Primaries()...), nil }
	return deployment{
		url:       c.URL(),
		servers:   c.Nodes,
		primaries: func() (redistest.Servers, error) { return c.Primaries(), nil },
		settle:    c.Settle,
		failovers: []fault{
			c.failover("CLUSTER FAILOVER", c.swap),
			c.failover("CLUSTER FAILOVER FORCE to a lagging replica", c.forceLagging),
			c.failover("kill a primary", c.lose(kill)),
			c.failover("pause a primary", c.lose(pause)),
		},
		mishaps: []fault{
			onServer("kill a replica", kill, replicas),
			onServer("stall a replica", stall, replicas),
			{"move a slot", c.move(false)},
			{"move a slot, with its keys apart for a while", c.move(true)},
		},
	}
}

// promoting puts a replica in the place of its primary.
type promoting func(r *run, random *rand.Rand, primary, replica *redistest.Server) error

// failover is a fault that strikes the shard of one of the locks.
func (c sharded) failover(name string, promote promoting) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		shard, err := c.Shard(pick(random, names))
		if err != nil {
			return err
		}
		if err := r.awaitConfirming(shard.Primary, 1); err != nil {
			return err
		}
		return promote(r, random, shard.Primary, shard.Replicas[0])
	}}
}

func (c sharded) swap(_ *run, _ *rand.Rand, _, replica *redistest.Server) error {
	return c.Failover(replica)
}

func (c sharded) forceLagging(r *run, random *rand.Rand, _, replica *redistest.Server) error {
	return outage(stall).during(replica, func() error {
		r.linger(random)
		return c.Failover(replica, "FORCE")
	})
}

func (c sharded) lose(o outage) promoting {
	return func(r *run, random *rand.Rand, primary, replica *redistest.Server) error {
		return o.during(primary, func() error {
			if !redistest.Poll(3*redistest.Patience, replica.IsPrimary) {
				return errors.New("the replica was not elected")
			}
			r.linger(random)
			return nil
		})
	}
}

// move leaves a lock's slot half migrated for a while, and then hands it over.
func (c sharded) move(lockFirst bool) func(*run, *rand.Rand) error {
	return func(r *run, random *rand.Rand) error {
		name := pick(random, names)
		move, err := c.BeginMove(name)
		if err != nil {
			return err
		}
		if lockFirst {
			if err := move.Migrate(name); err != nil {
				return err
			}
		}
		r.linger(random)
		return move.Finish()
	}
}
