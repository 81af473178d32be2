package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-redsync/redsync/v4"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A workload is one or more trials, on a fresh server.
type workload struct {
	name string
	run  func(*bench, site) error
}

// workloads ends with those that leave a large heap, which would change how
// often the collector runs in the others.
var workloads = []workload{
	{"single", single},
	{"distinct", distinct},
	{"hot", hot},
	{"hot8", hotOverClients},
	{"handoff", handoff},
	{"fenced", fenced},
	{"replica", replica},
	{"network", network},
	{"cluster", cluster},
	{"watchdog", watchdog},
	{"waiters", waiters},
	{"hold", hold},
	{"million", million},
}

const (
	manyGoroutines = 256
	hotGoroutines  = 64
	slowRetry      = 100 * time.Millisecond
)

var (
	ours     = holdfast("holdfast", lock.Config{})
	oursFair = holdfast("holdfast, Fair", lock.Config{}, lock.Fair())

	redsyncPlain     = redsyncPeer("redsync", nil)
	redsyncDuplex    = redsyncPeer("redsync, full duplex", fullDuplex)
	redsyncBatched   = redsyncPeer("redsync, batched", batched)
	redsyncEager     = redsyncPeer("redsync, 1 ms retry", nil, redsync.WithRetryDelay(time.Millisecond))
	redislockPlain   = redislockPeer("redislock", nil, slowRetry)
	redislockDuplex  = redislockPeer("redislock, full duplex", fullDuplex, slowRetry)
	redislockBatched = redislockPeer("redislock, batched", batched, slowRetry)
	redislockEager   = redislockPeer("redislock, 1 ms retry", nil, time.Millisecond)
	rueidisPlain     = rueidisPeer("rueidislock", true, 0)
	rueidisDelayed   = rueidisPeer("rueidislock, 20 µs flush", true, 20*time.Microsecond)
	rueidisLooping   = rueidisPeer("rueidislock, loop tracking", false, 0)

	// Slow retries give these peers their best rate, and quick ones their best waits.
	hotPeers = []contender{redsyncPlain, redsyncEager, redislockPlain, redislockEager, rueidisPlain, rueidisLooping}

	alone = load{goroutines: 1, clients: 1}
	many  = load{goroutines: manyGoroutines, clients: 1}

	costs = []metric{rate, clientCPU, redisCPU, allocations}
)

func single(b *bench, s site) error {
	return b.conduct(trial{
		title:   "One goroutine",
		metrics: costs,
		entrants: slices.Concat(
			alone.entrants(s, ours, redsyncPlain, redsyncDuplex, redislockPlain, redislockDuplex, rueidisPlain),
			b.java(s, alone.goroutines),
			[]entrant{floor(s, alone.goroutines)},
		),
		goals: []goal{
			{who: ours.name, metric: rate, bound: 1, versus: rate},
			{who: ours.name, metric: allocations, bound: 8},
		},
		rounds: 21, slice: 100 * time.Millisecond,
	})
}

func distinct(b *bench, s site) error {
	return b.conduct(trial{
		title:   "256 goroutines, distinct names",
		metrics: costs,
		entrants: slices.Concat(
			many.entrants(s, ours, redsyncBatched, redislockPlain, redislockDuplex, redislockBatched, rueidisPlain, rueidisDelayed),
			b.java(s, many.goroutines),
			[]entrant{floor(s, many.goroutines)},
		),
		goals: []goal{
			{who: ours.name, metric: rate, bound: 1.5, versus: rate},
			{who: ours.name, metric: clientCPU, bound: 0.6, versus: clientCPU},
		},
		rounds: 11, slice: 250 * time.Millisecond,
	})
}

// hotSlice is long, because no wait can be seen to outlast its slice.
const hotSlice = 2 * time.Second

func hot(b *bench, s site) error {
	l := load{goroutines: hotGoroutines, clients: 1, hot: true, section: b.section}
	return b.conduct(trial{
		title:    "One name, 64 goroutines, one client",
		metrics:  []metric{rate, longestWait, redisCPU, scripts},
		entrants: slices.Concat(l.entrants(s, ours), l.entrants(s, hotPeers...)),
		goals: []goal{
			{who: ours.name, metric: rate, bound: 1.5, versus: rate},
			{who: ours.name, metric: longestWait, bound: 0.2, versus: longestWait},
		},
		rounds: 3, slice: hotSlice,
	})
}

func hotOverClients(b *bench, s site) error {
	l := load{goroutines: hotGoroutines, clients: 8, hot: true, section: b.section}
	return b.conduct(trial{
		title:    "One name, 64 goroutines, 8 clients",
		metrics:  []metric{rate, longestWait, leastShare, mostShare, redisCPU, scripts},
		entrants: slices.Concat(l.entrants(s, ours, oursFair), l.entrants(s, hotPeers...)),
		goals: []goal{
			{who: ours.name, metric: rate, bound: 1.1, versus: rate},
			{who: ours.name, metric: longestWait, bound: 0.2, versus: rate},
			{who: ours.name, metric: leastShare, bound: 0.1}, // below this, a client is starved
			{who: oursFair.name, metric: leastShare, bound: 0.9},
			{who: oursFair.name, metric: mostShare, bound: 1.1},
			{who: oursFair.name, metric: longestWait, bound: 0.25, versus: longestWait},
		},
		rounds: 3, slice: hotSlice,
	})
}

func handoff(b *bench, s site) error {
	return b.conduct(trial{
		title:    "Unlock to the next holder, on another client",
		metrics:  []metric{handoffMedian, handoffTail},
		entrants: handoffs(s, ours, oursFair, redsyncEager, redislockEager, rueidisPlain, rueidisLooping),
		goals:    []goal{{who: ours.name, metric: handoffMedian, bound: 0.9, versus: handoffMedian}},
		rounds:   9, slice: 250 * time.Millisecond,
	})
}

// price compares plain holdfast with a variant, for one goroutine and for many.
func (b *bench) price(title string, metrics []metric, entrants func(load) []entrant) error {
	for _, l := range []load{alone, many} {
		err := b.conduct(trial{
			title:    fmt.Sprintf("%s, %d at a time", title, l.goroutines),
			metrics:  metrics,
			entrants: entrants(l),
			rounds:   9, slice: 150 * time.Millisecond,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func fenced(b *bench, s site) error {
	return b.price("Fencing tokens", costs, func(l load) []entrant {
		return l.entrants(s, ours.asBaseline(), holdfast("holdfast, Fenced", lock.Config{}, lock.Fenced()))
	})
}

func replica(b *bench, s site) error {
	primary := s.servers[0]
	follower, err := redistest.Config{}.Launch()
	if err != nil {
		return err
	}
	defer follower.Close()
	if _, err := primary.Do("CONFIG", "SET", "repl-diskless-sync", "no"); err != nil {
		return err
	}
	if err := follower.Follow(primary); err != nil {
		return err
	}
	if err := primary.AwaitReplicas(1); err != nil {
		return err
	}
	unconfirmed := holdfast("holdfast, NoReplicas", lock.Config{Replicas: lock.NoReplicas})
	return b.price("Confirmation by one replica", costs, func(l load) []entrant {
		return l.entrants(s, unconfirmed.asBaseline(), ours)
	})
}

func network(b *bench, s site) error {
	slow, err := proxy.Launch(s.addr)
	if err != nil {
		return err
	}
	defer slow.Close()
	slow.On(func(pk *proxy.Packet) bool { return !pk.Reply }, proxy.Delay(time.Millisecond))
	far := site{addr: slow.Addr(), servers: s.servers}

	// The proxy runs in this process, so the client's costs cannot be told apart.
	return b.price("A 1 ms round trip", []metric{rate, redisCPU, scripts}, func(l load) []entrant {
		farFloor := floor(far, l.goroutines)
		farFloor.name = "floor, 1 ms away"
		return slices.Concat(
			l.entrants(s, ours.asBaseline()),
			l.entrants(far, holdfast("holdfast, 1 ms away", lock.Config{})),
			[]entrant{farFloor},
		)
	})
}

func cluster(b *bench, s site) error {
	nodes, err := redistest.ClusterConfig{}.Launch()
	if err != nil {
		return err
	}
	defer nodes.Close()
	return b.price("A cluster of three", costs, func(l load) []entrant {
		return slices.Concat(
			l.entrants(s, ours.asBaseline()),
			l.entrants(siteOf(nodes.Nodes...), holdfast("holdfast, cluster", lock.Config{})),
		)
	})
}

// watchdog measures what renewal adds to holds too short to need it, and to
// holds that are renewed once.
func watchdog(b *bench, s site) error {
	fixed := holdfast("holdfast, FixedLease", lock.Config{}, lock.FixedLease(defaultLease)).asBaseline()
	for _, n := range []int{100, 500, 1000, 5000} {
		n = b.scale(n)
		err := b.conduct(trial{
			title:    fmt.Sprintf("The watchdog, %d brief holders", n),
			metrics:  costs,
			entrants: load{goroutines: n, clients: 1}.entrants(s, fixed, ours),
			rounds:   5, slice: 300 * time.Millisecond,
		})
		if err != nil {
			return err
		}
		err = b.conduct(trial{
			title:   fmt.Sprintf("The watchdog, %d holders past a renewal", n),
			metrics: []metric{clientCPU, redisCPU, allocations, renewals},
			entrants: []entrant{
				shift{n}.entrant(s, fixed.name, true, lock.FixedLease),
				shift{n}.entrant(s, ours.name, false, lock.Lease),
			},
			rounds: 3, slice: time.Second, cold: true,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// waiters shows that traffic follows the number of names, not of waiters.
func waiters(b *bench, s site) error {
	few, lots := b.scale(1000), b.scale(10_000)
	base, subject := fmt.Sprintf("holdfast, %d waiters", few), fmt.Sprintf("holdfast, %d waiters", lots)
	for _, shape := range []struct {
		title     string
		few, lots crowd
	}{
		{"Waiters on one name", crowd{few, 1}, crowd{lots, 1}},
		{"Waiters on a name each", crowd{few, few}, crowd{lots, lots}},
	} {
		err := b.conduct(trial{
			title:    shape.title,
			metrics:  []metric{idleCommands, idleScripts, idleCPU, commands, rate},
			entrants: []entrant{shape.few.entrant(s, base, true), shape.lots.entrant(s, subject, false)},
			goals: []goal{
				{who: subject, metric: idleCommands, bound: 1.5, versus: idleCommands},
				{who: subject, metric: commands, bound: 1.5, versus: commands},
			},
			rounds: 1, slice: 4 * time.Second, cold: true,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func hold(b *bench, s site) error {
	k := stock{locks: b.scale(100_000)}
	return b.conduct(trial{
		title:    fmt.Sprintf("Holding %d locks", k.locks),
		metrics:  []metric{clientRenewal, redisRenewal, memory, renewals, lost},
		entrants: k.entrants(s, ours, redsyncBatched, redislockBatched, rueidisPlain),
		goals: []goal{
			{who: ours.name, metric: memory, bound: 600},
			{who: ours.name, metric: clientRenewal, bound: 0.2, versus: clientRenewal},
			{who: ours.name, metric: redisRenewal, bound: 0.6, versus: redisRenewal},
			{who: ours.name, metric: lost, bound: 0},
		},
		rounds: 3, slice: 4 * time.Second, cold: true,
	})
}

// million takes the costs over one quiet interval, before the load begins.
func million(b *bench, s site) error {
	small, large := stock{locks: b.scale(100_000)}, stock{locks: b.scale(1_000_000), loaded: true}
	base := holdfast(fmt.Sprintf("holdfast, %d locks", small.locks), lock.Config{}).asBaseline()
	subject := holdfast(fmt.Sprintf("holdfast, %d locks", large.locks), lock.Config{})
	return b.conduct(trial{
		title:    fmt.Sprintf("Holding %d locks under load", large.locks),
		metrics:  []metric{clientRenewal, redisRenewal, memory, loadRate, loadRenewals, lost},
		entrants: slices.Concat(small.entrants(s, base), large.entrants(s, subject)),
		goals: []goal{
			{who: subject.name, metric: lost, bound: 0},
			{who: subject.name, metric: loadRenewals, bound: 3},
			{who: subject.name, metric: memory, bound: 1.5, versus: memory},
			{who: subject.name, metric: clientRenewal, bound: 1.5, versus: clientRenewal},
			{who: subject.name, metric: redisRenewal, bound: 1.5, versus: redisRenewal},
		},
		rounds: 1, slice: defaultLease / 3, cold: true,
	})
}
