package simulation

// The faults of a seeded run that has a group.

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
)

var layouts = []layout{{replicas: 1}, {replicas: 2}, {replicas: 1, sentinels: 3}, {replicas: 2, sentinels: 3}}

// failovers come one at a time, as they do from one operator or one set of
// sentinels. Every other fault can overlap them.
var failovers = slices.Concat(handOvers, lossyFailovers)

var handOvers = []fault{
	{"FAILOVER", failover(strike.handOver)},
	{"FAILOVER, twice", failover(strike.handOver, strike.handOver)},
}

var lossyFailovers = []fault{
	{"promote a replica", failover(strike.switchOver)},
	{"promote a replica, twice", failover(strike.switchOver, strike.switchOver)},
	{"promote a replica, and then FAILOVER", failover(strike.switchOver, strike.handOver)},
	{"promote a stalled replica", failover(behind((*server).stall, strike.switchOver))},
	{"promote a replica whose link is down", failover(behind((*server).unlink, strike.switchOver))},
	{"promote a replica that is back with no data", failover(forgetful(nil, strike.switchOver))},
	{"promote a replica that is back from a snapshot", failover(forgetful((*server).save, strike.switchOver))},
	{"promote a replica, and think better of it", failover(strike.abortFailover)},
	{"crash a primary, and replace it", failover(strike.replaceCrashed)},
	{"crash a primary whose replica has stalled", failover(behind((*server).stall, strike.replaceCrashed))},
	{"freeze a primary, and replace it", failover(strike.replaceFrozen)},
}

var replicaFaults = []fault{
	{"stall a replica", onReplica((*server).stall)},
	{"break a replica's link", onReplica((*server).unlink)},
	{"slow a replica", onReplica(func(s *server) func() { return s.trail(700 * time.Millisecond) })},
	{"lose the marker", strike.loseMarker},
}

func onReplica(impair func(*server) (end func())) func(strike) {
	return func(s strike) {
		_, replica := s.pair()
		s.link = s.host.linkTo(replica)
		s.last(impair(replica))
	}
}

// pair returns the primary and one of the other members.
func (s strike) pair() (primary, other *server) {
	s.locked(func() {
		primary = s.primary
		other = pick(s.random, slices.DeleteFunc(slices.Clone(s.group.members), func(m *server) bool { return m == primary }))
	})
	return primary, other
}

// loseMarker spares a server that would then look new. There the marker is the
// only sign of a restart, and deleting it is like deleting a lock.
func (s strike) loseMarker() {
	s.locked(func() {
		if p := s.primary; p.runningLocked() && !p.LooksNew() && p.Do("DEL", marker).Int == 1 {
			s.recordLocked(p.name)
		}
	})
}

// move takes the primary's role from old to successor, or gives up.
type move func(s strike, old, successor *server)

// failover makes a fault of some moves, each on the heels of the last.
func failover(moves ...move) func(strike) {
	return func(s strike) {
		busy := false
		s.locked(func() { busy, s.failingOver = s.failingOver, true })
		if busy {
			return
		}
		defer s.locked(func() { s.failingOver = false })
		s.record("")
		s.count("failovers")
		for _, move := range moves {
			s.endLateDNS()
			old, successor := s.pair()
			move(s, old, successor)
		}
		// Otherwise a run is one long quarantine, in which nothing can go wrong.
		if s.random.IntN(4) > 0 {
			s.awaitHold()
		}
	}
}

// awaitHold returns during a hold that is granted from now on, or else after a
// few quarantines.
func (s strike) awaitHold() {
	began := time.Now()
	for held := false; !held && time.Since(began) < 3*(permitLife+s.plan.lease) && sleep(s.storm, s.plan.lease/32); {
		s.locked(func() { held = len(s.claims) > 0 && s.claims[len(s.claims)-1].granted.After(began) })
	}
}

// behind impairs the successor until it has missed a grant, and the move is over.
func behind(impair func(*server) (end func()), then move) move {
	return func(s strike, old, successor *server) {
		defer impair(successor)()
		s.note("%s falls behind", successor.name)
		s.awaitHold()
		then(s, old, successor)
	}
}

// forgetful has the successor lose a grant that it has confirmed. It restarts just
// before the move, from what save returned earlier if there is a save.
func forgetful(save func(*server) *memredis.Snapshot, then move) move {
	return func(s strike, old, successor *server) {
		var data *memredis.Snapshot
		if save != nil {
			data = save(successor)
		}
		if s.awaitHold(); s.claimServer(successor) {
			defer successor.unlink()()
			successor.kill()
			s.bringBack(successor, data)
		}
		then(s, old, successor)
	}
}

func (s strike) note(format string, args ...any) {
	s.locked(func() { s.noteLocked(nil, format, args...) })
}

// gap is the time between two steps of a failover: often next to none, and at
// times longer than a permit.
func (s strike) gap() {
	sleep(s.storm, upTo(s.random, pick(s.random, []time.Duration{permitLife / 10, 2 * permitLife})))
}

func (s strike) handOver(old, successor *server) {
	s.strandHolder(old)
	defer s.beginLoss(successor)() // a restart can make even this lose writes
	if !s.group.handOver(old, successor, time.Second) {
		s.locked(func() { s.primary = old })
		return
	}
	s.note("%s has handed over to %s", old.name, successor.name)
	s.count("handovers")
	s.gap()
	s.announce(successor)
	s.rejoin(successor)
}

// switchOver leaves the old primary running for a while, with its connections.
func (s strike) switchOver(old, successor *server) {
	s.strandHolder(old)
	defer s.beginLoss(successor)()
	s.appoint(successor)
	s.gap()
	s.rejoin(successor)
}

func (s strike) abortFailover(old, successor *server) {
	s.group.promote(successor)
	s.note("%s is promoted, and will not be named", successor.name)
	s.gap()
	s.rejoin(old)
}

// replaceCrashed brings the old primary back as a primary, before it is demoted.
func (s strike) replaceCrashed(old, successor *server) {
	if !s.claimServer(old) {
		return
	}
	s.strandHolder()
	defer s.beginLoss(successor)()
	data := pick(s.random, []*memredis.Snapshot{old.kill(), nil})
	s.note("%s has crashed", old.name)
	s.gap()
	s.appoint(successor)
	s.gap()
	s.bringBack(old, data)
	s.gap()
	s.rejoin(successor)
}

func (s strike) replaceFrozen(old, successor *server) {
	s.strandHolder()
	defer s.beginLoss(successor)()
	thaw := old.pause()
	s.note("%s is frozen", old.name)
	s.gap()
	s.appoint(successor)
	s.gap()
	thaw()
	s.gap()
	s.rejoin(successor)
}

// appoint promotes a server and names it. DNS may move first.
func (s strike) appoint(successor *server) {
	promote := func(successor *server) {
		s.group.promote(successor)
		s.note("%s is promoted", successor.name)
	}
	first, second := promote, s.announce
	if s.plan.layout.sentinels == 0 && s.random.IntN(4) == 0 {
		first, second = second, first
	}
	first(successor)
	s.gap()
	second(successor)
}

// announce has the authority name a server, and returns once that is so for a
// majority of the sentinels. One sentinel, or one host's DNS, may hear much later.
func (s strike) announce(successor *server) {
	switch sentinels := s.plan.layout.sentinels; {
	case sentinels > 0:
		spread := upTo(s.random, 2*time.Second)
		delays := some(s.random, []time.Duration{0, spread, spread + s.length()}, sentinels)
		s.group.name(successor, delays...)
		s.note("the sentinels name %s after %v", successor.name, delays)
		time.Sleep(spread)
	case s.random.IntN(4) == 0:
		end, d := s.host.cacheName(), s.length()
		s.lateDNS = time.AfterFunc(d, end)
		s.count("late DNS")
		s.note("%s will keep the old name for %v", s.host.name, d)
		fallthrough
	default:
		s.group.name(successor)
		s.note("DNS names %s", successor.name)
	}
	if s.random.IntN(3) == 0 {
		s.welcomeNewcomer()
	}
}

// endLateDNS keeps an answer from lasting into the next failover. That may promote
// the old primary again, and the late host would then date its quarantine from
// before it is named. This is the exception for late DNS too, but any two hosts can
// be its victims, so the checker could not tell it from a fault of the library.
func (s strike) endLateDNS() {
	if s.lateDNS != nil {
		s.lateDNS.Stop()
	}
	s.locked(func() {
		for _, h := range s.hosts {
			h.cached = nil
		}
	})
}

// welcomeNewcomer replaces a host by one that knows nothing of the past.
func (s strike) welcomeNewcomer() {
	s.label, s.random = "crash a client", s.fork()
	s.tasks.Go(func() { s.replaceHost(s.crash) })
}

// rejoin has every other member follow the primary.
func (s strike) rejoin(primary *server) {
	for _, m := range some(s.random, s.group.members, len(s.group.members)) {
		if m != primary {
			s.group.follow(m, primary)
			s.note("%s follows %s", m.name, primary.name)
		}
	}
}

// strandHolder is the worst company for a failover, and comes with most of them:
// the latest holder reaches only the given servers and one sentinel, and works on.
func (s strike) strandHolder(kept ...*server) {
	var holder *host
	s.locked(func() {
		if len(s.claims) > 0 && s.random.IntN(4) > 0 {
			holder = s.claims[len(s.claims)-1].host
			holder.busy++
		}
	})
	if holder == nil {
		return
	}
	if sentinels := s.group.sentinels; len(sentinels) > 0 {
		kept = append(kept, pick(s.random, sentinels))
	}
	heal, d := holder.strand(kept...), s.plan.lease+upTo(s.random, s.plan.lease+4*permitLife)
	s.note("%s is stranded for %v", holder.name, d)
	s.count("stranded a holder")
	s.tasks.Go(func() {
		sleep(s.storm, d)
		heal()
		s.locked(func() { holder.busy-- })
	})
}

// beginLoss tells the checker that writes may be lost until end is called, and
// which server will have the ones that last.
func (s strike) beginLoss(successor *server) (end func()) {
	loss := new(span)
	s.locked(func() {
		s.primary, loss.from = successor, time.Now()
		s.dataLosses = append(s.dataLosses, loss)
	})
	return func() { s.locked(func() { loss.to = time.Now() }) }
}

func (r *run) watchResyncs() {
	for _, s := range r.group.members {
		s.onResync = func(partial bool) {
			what := fmt.Sprint("resync, partial: ", partial)
			r.counts[what]++
			r.noteLocked(nil, "%s: %s", s.name, what)
		}
	}
}
