package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// cache configures every server that has data. Each can be made to evict.
var cache = redistest.Config{Lines: append(redistest.Evicting("volatile-lru"), "maxmemory-eviction-tenacity 100")}

// machine is what faults that overlap must know of a server.
type machine struct {
	claim sync.Mutex  // held by the one fault that may stop the server
	down  atomic.Bool // killed or paused, so not to be asked
}

// chooser lists the servers that a fault may strike now.
type chooser func(*run) redistest.Servers

func always(servers ...*redistest.Server) chooser {
	return func(*run) redistest.Servers { return servers }
}

func (r *run) up(servers redistest.Servers) redistest.Servers {
	return slices.DeleteFunc(slices.Clone(servers), func(s *redistest.Server) bool { return r.machines[s].down.Load() })
}

// primaries returns the nodes to which workers may send writes.
func primaries(r *run) redistest.Servers {
	if r.serving != nil {
		return r.up(r.serving())
	}
	return slices.DeleteFunc(r.up(r.nodes), func(s *redistest.Server) bool { return !s.IsPrimary() })
}

func replicas(r *run) redistest.Servers {
	return slices.DeleteFunc(r.up(r.nodes), (*redistest.Server).IsPrimary)
}

// strike is what a fault does to a server that it has claimed.
type strike func(r *run, random *rand.Rand, s *redistest.Server) error

// onServer is a fault that strikes one of the candidates that no other has.
func onServer(name string, candidates chooser, do strike) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		servers := candidates(r)
		for _, i := range random.Perm(len(servers)) {
			if claim := &r.machines[servers[i]].claim; claim.TryLock() {
				defer claim.Unlock()
				return do(r, random, servers[i])
			}
		}
		return errMissed
	}}
}

// insist repeats a change that must be made, though its server may be away or a
// sentinel may close the connection.
func insist(change func() error) (err error) {
	redistest.Poll(3*redistest.Patience, func() bool {
		err = change()
		return err == nil
	})
	return err
}

// reconfigure runs commands at once, and keeps their effect over a restart.
func reconfigure(s *redistest.Server, commands ...[]string) error {
	return insist(func() error {
		_, err := s.Session(slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"CONFIG", "REWRITE"}, {"EXEC"}})...)
		return err
	})
}

func replicaOf(primary *redistest.Server) []string {
	return []string{"REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port)}
}

// outage keeps a claimed server out of service while fn runs.
type outage func(r *run, s *redistest.Server, fn func() error) error

func (o outage) lasting(wait func(*rand.Rand)) strike {
	return func(r *run, random *rand.Rand, s *redistest.Server) error {
		return o(r, s, func() error {
			wait(random)
			return nil
		})
	}
}

// both returns the error of mending, which ends the run, before that of the fault.
func both(err, mending error) error {
	if mending != nil {
		return mending
	}
	return err
}

func paused(r *run, s *redistest.Server, fn func() error) error {
	r.machines[s].down.Store(true)
	defer r.machines[s].down.Store(false)
	if err := s.Pause(); err != nil {
		return err
	}
	return both(fn(), s.Resume())
}

// killed brings the server back from its latest snapshot, if it has one.
func killed(r *run, s *redistest.Server, fn func() error) error {
	r.machines[s].down.Store(true)
	defer r.machines[s].down.Store(false)
	s.Kill()
	return both(fn(), r.boot(s))
}

func emptied(r *run, s *redistest.Server, fn func() error) error {
	return killed(r, s, func() error {
		if err := os.Remove(filepath.Join(s.Dir, "dump.rdb")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return fn()
	})
}

// rewound brings the server back from a snapshot that lacks half a lease.
func rewound(r *run, s *redistest.Server, fn func() error) error {
	if _, err := s.Do("SAVE"); err != nil {
		return errMissed // it is loading, or saving for a replica
	}
	time.Sleep(lease / 2)
	return killed(r, s, fn)
}

// saved brings the server back with every write that it has answered.
func saved(r *run, s *redistest.Server, fn func() error) error {
	if _, err := s.Session([]string{"CLIENT", "PAUSE", "1000", "WRITE"}, []string{"SAVE"}); err != nil {
		return errMissed
	}
	return killed(r, s, fn)
}

func stalled(_ *run, s *redistest.Server, fn func() error) error {
	if err := insist(s.Stall); err != nil {
		return err
	}
	return both(fn(), insist(s.Unstall))
}

// unlinked breaks a replica's link, and leaves it fit to be promoted.
func unlinked(_ *run, s *redistest.Server, fn func() error) error {
	if err := reconfigure(s, []string{"CONFIG", "SET", "masterauth", "wrong"}, []string{"CLIENT", "KILL", "TYPE", "master"}); err != nil {
		return err
	}
	return both(fn(), reconfigure(s, []string{"CONFIG", "SET", "masterauth", ""}))
}

// restart is over at once half the time, since that leaves holders the most lease.
func restart(o outage) strike {
	return func(r *run, random *rand.Rand, s *redistest.Server) error {
		defer r.strandHolder(random)()
		downtime := time.Duration(random.IntN(2)) * between(random, 0, 2*lease)
		if err := o.lasting(func(*rand.Rand) { time.Sleep(downtime) })(r, random, s); err != nil {
			return err
		}
		return r.welcomeNewcomer(random)
	}
}

var restartEmpty = onServer("restart a primary empty", primaries, restart(emptied))

var primaryFaults = []fault{
	restartEmpty,
	onServer("restart a primary from an older snapshot", primaries, restart(rewound)),
	onServer("restart a primary with its data", primaries, restart(saved)),
	onServer("pause a primary", primaries, outage(paused).lasting(linger)),
}

var replicaFaults = []fault{
	onServer("restart a replica empty", replicas, restart(emptied)),
	onServer("restart a replica from an older snapshot", replicas, restart(rewound)),
	onServer("stall a replica", replicas, outage(stalled).lasting(linger)),
	onServer("break a replica's link", replicas, outage(unlinked).lasting(lingerLong)),
}

// evict has a primary drop every key that has a TTL.
var evict = fault{"evict under volatile-lru", func(r *run, random *rand.Rand) error {
	servers := primaries(r)
	if len(servers) == 0 {
		return errMissed
	}
	s := pick(random, servers)
	evicted := func() int {
		info, _ := s.Info("stats") // none, if it has just been killed
		n, _ := strconv.Atoi(info["evicted_keys"])
		return n
	}
	room := []string{"CONFIG", "SET", "maxmemory", "32mb"}
	before := evicted()
	_, err := s.Session([]string{"CONFIG", "SET", "maxmemory", "1"}, room)
	// A sentinel may have had it save the limit in between.
	return both(missedUnless(err == nil && evicted() > before), reconfigure(s, room))
}}

var flushScripts = fault{"flush the script cache", func(r *run, _ *rand.Rand) error {
	flushed := false
	for _, s := range primaries(r) {
		_, err := s.Do("SCRIPT", "FLUSH")
		flushed = flushed || err == nil
	}
	return missedUnless(flushed)
}}

var cacheFaults = []fault{evict, evict, evict, flushScripts}

// attachFollower is a fault in which a server that nobody will promote confirms
// a primary's writes, as a migration tool does.
func attachFollower(follower *redistest.Server) fault {
	return fault{"attach a follower that cannot be promoted", func(r *run, random *rand.Rand) error {
		servers := primaries(r)
		if len(servers) == 0 {
			return errMissed
		}
		if err := follower.Restart(); err != nil {
			return fmt.Errorf("starting the follower: %w", err)
		}
		defer follower.Kill()
		primary := pick(random, servers)
		if err := insist(func() error { return follower.Follow(primary) }); err != nil {
			return err
		}
		attached := redistest.Poll(longLease, func() bool {
			info, _ := follower.Info("replication")
			return info["master_link_status"] == "up"
		})
		lingerLong(random)
		return missedUnless(attached)
	}}
}

// follower configures the server for attachFollower.
var follower = redistest.Config{Lines: []string{"replica-announced no", "replica-priority 0"}}
