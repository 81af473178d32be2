package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var (
	byteRate    = metric{name: "bytes/s"}
	pulledDaily = metric{name: "MB received a day"}
)

const (
	costClients   = 200
	sparseClients = 20
	steadyPace    = 100 * time.Millisecond
	sparsePace    = 10 * time.Second
)

// costWorkloads measure what clients cost their server. But for the last, they
// reach a primary with one replica over TLS.
func costWorkloads() []workload {
	server := []metric{idleRedis, idleCommands, idleDials, byteRate}
	many := func(name, doing string, h habit, rounds int, slice time.Duration, figures ...metric) workload {
		return workload{"cost/" + name, func(b *bench, _ site) error {
			s, err := b.servers.secureReplicated()
			if err != nil {
				return err
			}
			n := b.size(costClients)
			return b.cost(some(n, "client")+" over TLS, "+doing, rounds, slice, append(figures, server...),
				func(slice time.Duration) (sample, error) { return h.cost(s, n, slice) })
		}}
	}
	return []workload{
		many("busy", "locking without a pause", locksEvery(0), 2, time.Second, rate, redisCPU),
		many("steady", "each locking every "+span(steadyPace), locksEvery(steadyPace), 1, 3*time.Second, rate),
		many("holding", "only holding", onlyHolds, 1, idleSlice),
		{"cost/sparse", func(b *bench, _ site) error {
			s, err := b.servers.secureReplicated()
			if err != nil {
				return err
			}
			_, pause := b.length(1, sparsePace)
			return b.cost(fmt.Sprintf("`Lock` over TLS, once every %v", pause), 1, pause, []metric{medianTime, tailTime},
				func(pause time.Duration) (sample, error) { return afterPause(s, b.size(sparseClients), pause) })
		}},
		{"cost/idle-holder", func(b *bench, s site) error {
			return b.cost("One holder on a lone server", 1, idleSlice, []metric{pulledDaily, idleCommands},
				func(slice time.Duration) (sample, error) { return habit(onlyHolds).cost(s, 1, slice) })
		}},
	}
}

// cost conducts a trial of one case. Its figures are in the release's table, or in
// one of their own if the release is left out.
func (b *bench) cost(name string, rounds int, slice time.Duration, figures []metric, run once) error {
	results, err := b.conduct(trial{
		title: name, entrants: []entrant{{name: name, open: run.open}},
		rounds: rounds, slice: slice, cold: true, released: figures,
	})
	if len(results) > 0 && b.twin == nil {
		for _, m := range figures {
			b.out.row(table{"What clients cost", []string{"Case", "Figure"}, []string{"Now"}}, name, m.name, results[0].cell(m))
		}
	}
	return err
}

// A habit is what a client does with a name of its own until stop is closed. It
// calls locked after each grant.
type habit func(ctx context.Context, m *lock.Mutex, locked func(), stop <-chan struct{}) error

func locksEvery(pace time.Duration) habit {
	return func(ctx context.Context, m *lock.Mutex, locked func(), stop <-chan struct{}) error {
		// The clients start out of step, as those of separate processes are.
		for next := time.Now().Add(rand.N(pace + 1)); ; next = next.Add(pace) {
			time.Sleep(time.Until(next))
			if err := m.Do(ctx, nothing); err != nil {
				return err
			}
			locked()
			select {
			case <-stop:
				return nil
			default:
			}
		}
	}
}

func onlyHolds(ctx context.Context, m *lock.Mutex, locked func(), stop <-chan struct{}) error {
	return m.Do(ctx, func(context.Context) error {
		locked()
		<-stop
		return nil
	})
}

// cost watches n new clients for a slice, once each has had a lock and has settled.
func (h habit) cost(s site, n int, slice time.Duration) (sample, error) {
	var traffic wire
	s.dialer = traffic.dial
	f, err := ours.open(s, n, defaultLease)
	if err != nil {
		return nil, err
	}
	defer f.close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*slice+2*redistest.Patience)
	defer cancel()

	var ops, begun atomic.Int64
	stop, done := make(chan struct{}), make(chan error, 1)
	go func() {
		done <- inParallel(n, n, func(i int) error {
			begin := sync.OnceFunc(func() { begun.Add(1) })
			defer begin() // so that a failure is not waited for
			return h(ctx, f.clients[i].holdfast.Mutex(freshName()), func() { begin(); ops.Add(1) }, stop)
		})
	}()
	redistest.Poll(redistest.Patience, func() bool { return begun.Load() == int64(n) })
	time.Sleep(slice / 5)

	var locks, dials, sent, received int64
	used, err := s.measure(func() error {
		for _, counter := range []*atomic.Int64{&ops, &traffic.dials, &traffic.sent, &traffic.received} {
			counter.Store(0)
		}
		time.Sleep(slice)
		locks, dials, sent, received = ops.Load(), traffic.dials.Load(), traffic.sent.Load(), traffic.received.Load()
		return nil
	})
	close(stop)

	result, seconds := used.per(locks), used.elapsed.Seconds()
	maps.Copy(result, used.perSecond())
	result[idleDials] = float64(dials) / seconds
	result[byteRate] = float64(sent+received) / seconds
	result[pulledDaily] = float64(received) / seconds * (24 * time.Hour).Seconds() / 1e6
	return result, errors.Join(err, <-done)
}

// afterPause times one Lock on each of n clients, which has done nothing since it
// unlocked so long before. The clients take turns.
func afterPause(s site, n int, pause time.Duration) (sample, error) {
	f, err := ours.open(s, n, defaultLease)
	if err != nil {
		return nil, err
	}
	defer f.close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*pause+redistest.Patience)
	defer cancel()
	times := make([]float64, n)
	err = inParallel(n, n, func(i int) error {
		time.Sleep(pause / 10 * time.Duration(i) / time.Duration(n))
		m := f.clients[i].holdfast.Mutex(freshName())
		if err := m.Do(ctx, nothing); err != nil {
			return err
		}
		time.Sleep(pause)
		asked := time.Now()
		return m.Do(ctx, func(context.Context) error {
			times[i] = micros(time.Since(asked))
			return nil
		})
	})
	return timings(times), err
}

// A wire counts clients' dials, and their bytes as the network carries them, with
// TLS's own. The server's counts would include the benchmark's INFO.
type wire struct{ dials, sent, received atomic.Int64 }

func (w *wire) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	w.dials.Add(1)
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return countedConn{c.(*net.TCPConn), w}, nil
}

// A countedConn keeps TCP's methods, so that a client treats it as any other.
type countedConn struct {
	*net.TCPConn
	wire *wire
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.wire.received.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	c.wire.sent.Add(int64(n))
	return n, err
}
