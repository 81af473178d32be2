package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// fault breaks something, leaves it broken for a while, and mends it.
type fault struct {
	name   string
	inject func(r *run, random *rand.Rand) error
}

// errMissed says that a fault changed nothing, so that it does not count: no
// packet matched, another fault had the server, or nobody was elected.
var errMissed = errors.New("the fault did not strike")

func missedUnless(struck bool) error {
	if struck {
		return nil
	}
	return errMissed
}

// linger leaves a fault in place for a time that a lease may or may not survive.
func linger(random *rand.Rand) { time.Sleep(between(random, lease/5, 2*lease)) }

// lingerLong may also outlast a long lease, and clients' patience with a replica.
func lingerLong(random *rand.Rand) { time.Sleep(between(random, lease, longLease+lease)) }

// partition holds back a worker's traffic, which then arrives late.
var partition = onRoutes("partition a worker", proxy.Any, proxy.Hold)

// workerFaults each strike one worker, or its connections.
var workerFaults = []fault{
	partition,
	onRoutes("hold back a worker's replies", func(pk *proxy.Packet) bool { return pk.Reply }, proxy.Hold),
	onRoutes("close a worker's connections as they are used", proxy.Any, proxy.Cut),
	onRoutes("slow a worker's traffic", proxy.Any, proxy.Delay(150*time.Millisecond)),
	onRoutes("lose replies to acquires", proxy.ReplyTo(proxy.Word("acquire")), proxy.Cut),
	onRoutes("lose replies to renewals", proxy.ReplyTo(proxy.Word("renew")), proxy.Cut),
	onRoutes("lose replies to releases", proxy.ReplyTo(proxy.Word("release")), proxy.Cut),
	{"partition a worker from half the servers", func(r *run, random *rand.Rand) error {
		half := slices.DeleteFunc(slices.Clone(r.addrs), func(string) bool { return random.IntN(2) == 0 })
		heal := pick(random, r.hosts).impair(half, proxy.Any, proxy.Hold)
		linger(random)
		return missedUnless(heal())
	}},
	{"cut a worker's connections", func(r *run, random *rand.Rand) error {
		open := 0
		for _, route := range pick(random, r.hosts).routes {
			open += len(route.Conns())
			route.Cut()
		}
		return missedUnless(open > 0)
	}},
	{"pause a worker", onProcess(func(h *host, random *rand.Rand) error {
		if err := redistest.Pause(h.cmd.Process); err != nil {
			return err
		}
		linger(random)
		return redistest.Resume(h.cmd.Process)
	})},
	{"kill a worker", onProcess(func(h *host, _ *rand.Rand) error { return h.crash() })},
}

// onRoutes is a fault that applies a proxy rule to all of one worker's traffic.
func onRoutes(name string, match proxy.Match, action proxy.Action) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		heal := pick(random, r.hosts).impair(r.addrs, match, action)
		linger(random)
		return missedUnless(heal())
	}}
}

func onProcess(strike func(*host, *rand.Rand) error) func(*run, *rand.Rand) error {
	return func(r *run, random *rand.Rand) error {
		h := pick(random, r.hosts)
		if !h.process.TryLock() {
			return errMissed
		}
		defer h.process.Unlock()
		defer h.noteAbsence(time.Now())
		return errors.Join(strike(h, random), h.checkAlive())
	}
}

// strandHolder is the worst company for a fault on a server, and comes with half
// of them: the holder of the long lease hears nothing of it, and works on. It keeps
// only the connections that it has open to these addresses.
func (r *run) strandHolder(random *rand.Rand, kept ...string) (end func()) {
	i := slices.IndexFunc(r.hosts, (*host).holdsLongLease)
	if random.IntN(2) == 0 || i < 0 {
		return func() {}
	}
	var open []*proxy.Conn
	for _, addr := range kept {
		open = append(open, r.hosts[i].routes[addr].Conns()...)
	}
	start := time.Now()
	r.hosts[i].keepBusy(true)
	heal := r.hosts[i].impair(r.addrs, func(pk *proxy.Packet) bool { return !slices.Contains(open, pk.Conn) }, proxy.Hold)
	return func() {
		lingerLong(random)
		r.hosts[i].keepBusy(false)
		if heal() {
			r.note(injection{"cut a holder off during a restart or failover", onWorker, Span{start, time.Now()}})
		}
	}
}

// welcomeNewcomer follows a third of restarts and failovers with a worker that
// knows nothing of them, in place of one that does not hold the long lease.
func (r *run) welcomeNewcomer(random *rand.Rand) error {
	h, start := pick(random, r.hosts), time.Now()
	if random.IntN(3) > 0 || h.holdsLongLease() || !h.process.TryLock() {
		return nil
	}
	defer h.process.Unlock()
	defer h.noteAbsence(start)
	err := h.crash()
	r.note(injection{"replace a worker just after a restart or failover", onWorker, Span{start, time.Now()}})
	return err
}

// repoint sends every worker's new connections for addr to another server.
func (r *run) repoint(addr, to string) {
	for _, h := range r.hosts {
		h.routes[addr].Retarget(to)
	}
}

// hangUp closes every worker's connections to addr, and returns how many there
// have ever been.
func (r *run) hangUp(addr string) (accepted int) {
	for _, h := range r.hosts {
		h.routes[addr].Cut()
		accepted += h.routes[addr].Accepted()
	}
	return accepted
}

// reuseAddress is a fault in which a server's address leads to a stranger.
func reuseAddress(name string, candidates chooser, stranger *redistest.Server) fault {
	return onServer(name, candidates, func(r *run, random *rand.Rand, s *redistest.Server) error {
		r.repoint(s.Addr, stranger.Addr)
		before := r.hangUp(s.Addr)
		linger(random)
		r.repoint(s.Addr, s.Addr)
		return missedUnless(r.hangUp(s.Addr) > before)
	})
}
