package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-redsync/redsync/v4"
)

func peerWorkloads() []workload {
	return []workload{
		{"peers/single", func(b *bench, s site) error { return b.distinct(s, 1, "") }},
		{"peers/distinct-8", func(b *bench, s site) error { return b.distinct(s, b.size(8), "") }},
		{"peers/distinct-32", func(b *bench, s site) error { return b.distinct(s, b.size(32), "") }},
		{"peers/distinct-256", func(b *bench, s site) error { return b.distinct(s, b.size(manyGoroutines), "") }},
		{"peers/replica", manyOn((*deployments).replicated, ", one replica")},
		{"peers/distant", overDistance},
		{"peers/cluster", manyOn((*deployments).cluster, ", cluster of three")},
		{"peers/evicting", manyOn((*deployments).evicting, ", `volatile-lru`")},
		{"peers/tls", manyOn((*deployments).secure, ", TLS")},
		{"peers/hot-1-client", func(b *bench, s site) error { return b.hot(s, 1, briefHold, "") }},
		{"peers/hot-8-clients", func(b *bench, s site) error { return b.hot(s, 8, briefHold, "") }},
		{"peers/hot-distant", hotOverDistance},
		{"peers/handoff", handoff},
		{"peers/holds", holds},
	}
}

const (
	manyGoroutines = 256
	hotGoroutines  = 64
	briefHold      = 50 * time.Microsecond
	slowRetry      = 100 * time.Millisecond
)

var (
	ours = holdfast("holdfast", mutexOf())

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

	distinctPeers = []contender{
		redsyncPlain, redsyncDuplex, redsyncBatched, redislockPlain, redislockDuplex, redislockBatched, rueidisPlain, rueidisDelayed,
	}
	// Slow retries give these peers their best rate, and quick ones their best waits.
	hotPeers = []contender{redsyncPlain, redsyncEager, redislockPlain, redislockEager, rueidisPlain, rueidisLooping}

	peerTable   = table{"Beside the peers, in ops/s", []string{"Workload", "Best peer"}, []string{"The peer", "holdfast", "Ratio"}}
	peerDetails = table{"Every figure beside the peers", []string{"Workload", "Figure", "Best peer"}, []string{"The peer", "holdfast", "Ratio", "Floor"}}
)

// compare conducts a trial, and prints holdfast beside the peer that is best at the
// first contested figure. The details have each contested figure beside its own best
// peer, and the further figures beside the best at the first.
func (b *bench) compare(t trial, further ...metric) error {
	results, err := b.conduct(t)
	if len(results) == 0 {
		return err
	}
	us, title := named(results, ours.name), t.title
	for i, m := range slices.Concat(t.contested, further) {
		by := m
		if slices.Contains(further, m) {
			by = t.contested[0]
		}
		peer := &result{}
		if peers := ranked(results, by); len(peers) > 0 {
			peer = peers[0]
		}
		cells := []string{peer.name, peer.cell(m), us.cell(m), number(us.median(m) / peer.median(m))}
		if i == 0 {
			label := title
			if m != rate {
				label += ", in " + m.name
			}
			b.out.row(peerTable, append([]string{label}, cells...)...)
		}
		b.out.later(peerDetails, slices.Concat([]string{title, m.name}, cells, []string{named(results, floorName).cell(m)})...)
		title = ""
	}
	return nil
}

func (b *bench) distinct(s site, goroutines int, where string) error {
	l := load{goroutines: goroutines, clients: 1, hold: b.holdFor(0)}
	entrants := slices.Concat(l.entrants(s, ours), l.entrants(s, distinctPeers...))
	if !s.cluster && l.hold == 0 {
		entrants = append(entrants, floor(s, goroutines))
	}
	return b.compare(trial{
		title: l.String() + where, entrants: entrants, contested: []metric{rate},
		heats: 3, rounds: 13, slice: 100 * time.Millisecond,
	}, clientCPU, redisCPU)
}

// manyOn is the largest load of a name each, on another deployment.
func manyOn(deployment func(*deployments) (site, error), where string) func(*bench, site) error {
	return func(b *bench, _ site) error {
		s, err := deployment(&b.servers)
		if err != nil {
			return err
		}
		return b.distinct(s, b.size(manyGoroutines), where)
	}
}

// distant returns s from afar, and words for the round trip that it has now.
func (b *bench) distant(s site) (_ site, where string, err error) {
	if s, err = b.servers.distant(s, b.roundTrip); err != nil {
		return site{}, "", err
	}
	measured, err := medianRoundTrip(s.addr)
	return s, fmt.Sprintf(", round trip of %s ms", number(millis(measured))), err
}

func overDistance(b *bench, near site) error {
	s, where, err := b.distant(near)
	if err != nil {
		return err
	}
	return b.distinct(s, b.size(manyGoroutines), where)
}

func hotOverDistance(b *bench, near site) error {
	s, where, err := b.distant(near)
	if err != nil {
		return err
	}
	return b.hot(s, 1, time.Millisecond, where)
}

func (b *bench) hot(s site, clients int, hold time.Duration, where string) error {
	l := load{goroutines: max(b.size(hotGoroutines), clients), clients: clients, hot: true, hold: b.holdFor(hold)}
	t := trial{
		title:     l.String() + where,
		entrants:  slices.Concat(l.entrants(s, ours), l.entrants(s, hotPeers...), []entrant{l.inProcess(s)}),
		contested: []metric{rate},
		heats:     1, rounds: 3, slice: 500 * time.Millisecond,
	}
	if clients == 1 {
		return b.compare(t)
	}
	// No wait can be seen to outlast its slice, and shares need many turns.
	t.contested, t.rounds, t.slice = []metric{rate, longestWait}, 3, 2*time.Second
	return b.compare(t, leastShare, mostShare)
}

func handoff(b *bench, s site) error {
	return b.compare(trial{
		title:     "From an unlock to another client's hold",
		entrants:  handoffs(s, ours, redsyncEager, redislockEager, rueidisPlain, rueidisLooping),
		contested: []metric{medianTime},
		heats:     2, rounds: 13, slice: 150 * time.Millisecond,
	}, tailTime)
}

func holds(b *bench, s site) error {
	k := stock{locks: b.size(100_000)}
	return b.compare(trial{
		title:     some(k.locks, "hold"),
		entrants:  k.entrants(s, ours, redsyncBatched, redislockBatched, rueidisPlain),
		contested: []metric{memory, redisRenewal, clientRenewal},
		rounds:    1, slice: 4 * time.Second, cold: true,
	}, lost)
}
