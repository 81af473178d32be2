package chaos

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// workerVariable holds a job as JSON. The test binary becomes a worker when it is set.
const workerVariable = "HOLDFAST_CHAOS_WORKER"

const (
	tick    = 10 * time.Millisecond // between a holder's looks at its context
	frozen  = 3 * tick              // a longer gap means that the process stood still
	permits = 2
)

// names lists every name that workers lock.
var names = []string{"mutex", "fair", "rw", "semaphore", "left", "right", "long"}

// longKind is the kind of the one lock that has the long lease.
const longKind = "long"

// habits are the settings that a scenario chooses for its workers.
type habits struct {
	Lease      time.Duration
	Replicas   int           // for lock.Config
	Quarantine time.Duration // for lock.Config
	Cling      bool          // hold each lock until it is lost
	Late       time.Duration // go on for this long after a loss
}

// job is all that a worker process is told.
type job struct {
	habits
	Host   string
	Name   string // of the process
	Seed   uint64
	URLs   []string          // several make each lock a Quorum
	Routes map[string]string // the proxy to dial for each server
}

// target is a lock, and what holding it claims.
type target struct {
	kind   string
	mutex  *lock.Mutex
	claims []harness.Claim
}

const exclusive, shared = harness.Exclusive, harness.Shared

func on(name string, limit int) []harness.Claim { return []harness.Claim{{Name: name, Limit: limit}} }

// worker takes locks and writes each change to a Hold on its standard output.
type worker struct {
	job
	born   time.Time
	finish context.Context // ends when standard input does
	busy   atomic.Bool     // set from standard input: holders have more work

	mu     sync.Mutex
	joined time.Time
	out    *json.Encoder
	serial int
}

// work is a worker process's main function. It has a goroutine for each target.
func work(spec string) {
	finish, cancel := context.WithCancel(context.Background())
	w := &worker{born: time.Now(), finish: finish, out: json.NewEncoder(os.Stdout)}
	go func() {
		defer cancel()
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			w.busy.Store(in.Text() == "true")
		}
	}()
	if err := json.Unmarshal([]byte(spec), &w.job); err != nil {
		log.Fatal(err)
	}
	var clients []*lock.Client
	for _, url := range w.URLs {
		c := w.dial(url)
		defer c.Close()
		clients = append(clients, c)
	}
	w.join()
	list := targets(clients[0], max(w.Lease, longLease))
	if len(clients) > 1 {
		list = quorums(clients)
	}
	var contenders sync.WaitGroup
	for i, t := range list {
		contenders.Go(func() { w.contend(t, rand.New(rand.NewPCG(w.Seed, uint64(i)))) })
	}
	contenders.Wait()
}

// targets returns every kind of lock that one deployment can have.
func targets(c *lock.Client, long time.Duration) []target {
	fenced := lock.Fenced()
	left, right, rw := c.Mutex("left"), c.Mutex("right"), c.RWMutex("rw", fenced)
	both := append(on("left", exclusive), on("right", exclusive)...)
	return []target{
		// Twice, so that the mutex is also handed over within one client.
		{"mutex", c.Mutex("mutex", fenced), on("mutex", exclusive)},
		{"mutex", c.Mutex("mutex", fenced), on("mutex", exclusive)},
		{"plain", left, both[:1]},
		{"fair", c.Mutex("fair", fenced, lock.Fair()), on("fair", exclusive)},
		{"read", rw.Reader(), on("rw", shared)},
		{"write", rw.Writer(), on("rw", exclusive)},
		{"semaphore", c.Semaphore("semaphore", permits, fenced), on("semaphore", permits)},
		{"weight", c.Semaphore("semaphore", permits, lock.Weight(permits)), []harness.Claim{{Name: "semaphore", Limit: permits, Weight: permits}}},
		{"all", lock.All(left, right), both},
		{"all", lock.All(right, left), both},
		{longKind, c.Mutex("long", fenced, lock.Lease(long)), on("long", exclusive)},
	}
}

// quorums returns locks that have a member on each client.
func quorums(clients []*lock.Client) []target {
	quorum := func(kind string, claims []harness.Claim, member func(*lock.Client) *lock.Mutex) target {
		var members []*lock.Mutex
		for _, c := range clients {
			members = append(members, member(c))
		}
		return target{kind, lock.Quorum(members...), claims}
	}
	mutex := quorum("mutex", on("mutex", exclusive), func(c *lock.Client) *lock.Mutex { return c.Mutex("mutex") })
	return []target{
		mutex, mutex,
		quorum("plain", on("left", exclusive), func(c *lock.Client) *lock.Mutex { return c.Mutex("left") }),
		quorum("read", on("rw", shared), func(c *lock.Client) *lock.Mutex { return c.RWMutex("rw").Reader() }),
		quorum("write", on("rw", exclusive), func(c *lock.Client) *lock.Mutex { return c.RWMutex("rw").Writer() }),
		quorum(longKind, on("long", exclusive), func(c *lock.Client) *lock.Mutex { return c.Mutex("long", lock.Lease(longLease)) }),
	}
}

// dial keeps trying, since a worker may be born in the middle of a fault.
func (w *worker) dial(url string) *lock.Client {
	lazy := len(w.URLs) > 1
	identified := sync.OnceFunc(func() {
		if lazy { // whose Dial may have returned before this
			w.join()
		}
	})
	config := lock.Config{
		Replicas:   w.Replicas,
		Quarantine: w.Quarantine,
		Lazy:       lazy,
		Logger:     slog.New(slog.DiscardHandler),
		Defaults:   []lock.Option{lock.Lease(w.Lease)},
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			route, ok := w.Routes[addr]
			if !ok {
				log.Fatalf("asked to dial %q, which is none of the servers", addr)
			}
			cn, err := new(net.Dialer).DialContext(ctx, network, route)
			if err == nil {
				cn = identifying{cn, identified}
			}
			return cn, err
		},
	}
	for {
		if c, err := config.Dial(context.Background(), url); err == nil {
			return c
		}
		time.Sleep(10 * tick)
	}
}

func (w *worker) join() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.joined = time.Now()
}

func (w *worker) joinedAt() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.joined
}

// identifying is a connection that calls identified when its server answers a beat,
// which is the only time that it is asked about its memory.
type identifying struct {
	net.Conn
	identified func()
}

func (c identifying) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("maxmemory_policy:")) {
		c.identified()
	}
	return n, err
}

// contend takes one lock again and again. It asks once more after being told to
// finish, which shows that the healed system serves everyone.
func (w *worker) contend(t target, random *rand.Rand) {
	for last := false; !last; {
		last = w.finish.Err() != nil
		h := &Hold{ID: w.nextID(), Host: w.Host, Born: w.born, Since: time.Now(), Kind: t.kind, Claims: t.claims, State: Waiting}
		held := w.acquire(t.mutex, h, random)
		w.hold(held, h, w.holdTime(t, random))
		if h.State = Released; h.Err != "" {
			h.State = Lost
		}
		w.report(h)
		_ = held.Unlock() // fails under faults, and then the lease runs out
		time.Sleep(between(random, 0, 20*tick))
	}
}

// holdTime is mostly short, for many grants, and otherwise long enough to span
// renewals and to outlast the lease under a fault.
func (w *worker) holdTime(t target, random *rand.Rand) time.Duration {
	switch {
	case w.Cling:
		return time.Hour
	case t.kind == longKind, random.IntN(12) == 0:
		return between(random, 0, 3*w.Lease)
	case t.kind == "mutex" && random.IntN(3) == 0: // so that the worker's other waiter replaces it
		return 0
	default:
		return between(random, 0, 5*tick)
	}
}

// acquire tries until it has the lock. Some attempts are cancelled in flight.
func (w *worker) acquire(m *lock.Mutex, h *Hold, random *rand.Rand) *lock.Held {
	for {
		patience := time.Hour
		if random.IntN(5) == 0 {
			patience = between(random, 0, tick)
		}
		h.Asked = time.Now()
		w.report(h)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		held, err := m.Lock(ctx)
		cancel()
		if err == nil {
			h.Joined, h.Granted, h.State, h.Err = w.joinedAt(), time.Now(), Holding, ""
			h.Token, _ = held.Token()
			return held
		}
		h.Err = err.Error()
		time.Sleep(5 * tick)
	}
}

// hold stands for work that goes on until its context ends. It reads the clock
// before each look, so the holder did take itself for one at h.Until.
func (w *worker) hold(held *lock.Held, h *Hold, length time.Duration) {
	var noticed, reported time.Time
	for now := h.Granted; ; now = time.Now() {
		err := context.Cause(held.Context())
		if now.Sub(h.Until) > frozen {
			// A process that wakes may run this before its timers, so it asks
			// the clock, as any holder should before it acts.
			err = held.Err()
		}
		if err != nil && noticed.IsZero() {
			noticed, h.Err = now, err.Error()
		}
		if err != nil && now.Sub(noticed) >= w.Late {
			return
		}
		h.Until = now
		if now.Sub(h.Granted) >= length && !w.busy.Load() || w.finish.Err() != nil {
			return
		}
		if now.Sub(reported) >= 5*tick {
			w.report(h) // the last word, should the worker be killed
			reported = now
		}
		time.Sleep(tick)
	}
}

func (w *worker) nextID() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serial++
	return fmt.Sprintf("%s#%d", w.Name, w.serial)
}

func (w *worker) report(h *Hold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.Encode(h); err != nil {
		panic(err)
	}
}

func between(random *rand.Rand, shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(random.Int64N(int64(longest-shortest)))
}
