package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/lock"
)

var waitingSeeds = flag.Int("waits", 72, "how many seeds TestSeededWaiting runs")

// mixes are the locks that may compete in one run.
var mixes = [][]opener{
	{mutex("rw")},
	{mutex("rw", lock.Fair())},
	{mutex("rw"), mutex("rw", lock.Fair()), mutex("rw", lock.Fenced())},
	{reader, writer},
	{semaphore("rw", 4)},
	{semaphore("rw", 4), semaphore("rw", 4, lock.Weight(2)), semaphore("rw", 4, lock.Weight(4))},
	{eitherOfTwo},
	{eitherOfTwo, bothOfTwo, mutex("b")},
}

func eitherOfTwo(p *process, opts ...lock.Option) *lock.Mutex { return anyOf(p, "ab", opts...) }

func bothOfTwo(p *process, opts ...lock.Option) *lock.Mutex {
	return lock.All(p.Mutex("a", opts...), p.Mutex("b", opts...))
}

// roughness is how badly the network behaves.
type roughness int

const (
	sound roughness = iota
	delaying
	cutting // and delaying
	roughnesses
)

// longestIdle is how long every lock may stay free while a caller waits.
var longestIdle = [roughnesses]time.Duration{sound: 400 * time.Millisecond, delaying: 2500 * time.Millisecond, cutting: 7 * time.Second}

// Callers come, give up and unlock at random. A free lock must not keep them waiting, and
// nothing of their waiting may be left.
func TestSeededWaiting(t *testing.T) {
	for seed := range *waitingSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			runBustle(t, seed)
		})
	}
}

// In about one run in five of this seed, a semaphore refuses one of a client's two tries and
// then grants the other, which takes the client out of the list. The replies swap places.
func TestARefusalThatAGrantOvertookDoesNotStallItsCaller(t *testing.T) {
	for range 20 {
		runBustle(t, 18653)
	}
}

func runBustle(t *testing.T, seed int) {
	simulate(t, 1, func(w *world) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		b := &bustle{
			world: w, mix: mixes[seed%len(mixes)], network: roughness(seed/len(mixes)) % roughnesses,
			scales: 2 + random.IntN(len(timeScales)-1),
		}
		b.run(random)
		time.Sleep(2 * waiterTimeout)
		if b.network != cutting { // or else a request to leave may have been lost
			w.wantNoKeysAfter(0)
		}
		w.wantNoChannels()
	})
}

// bustle is one run of TestSeededWaiting.
type bustle struct {
	*world
	mix     []opener
	network roughness
	scales  int // how many of timeScales its callers use

	mu               sync.Mutex
	waiters, holders int
	idleSince        time.Time
}

var timeScales = []time.Duration{latency, 3 * time.Millisecond, 30 * time.Millisecond, 300 * time.Millisecond, 2500 * time.Millisecond}

// someTime returns a duration on one of the first n time scales.
func someTime(random *rand.Rand, n int) time.Duration {
	return time.Duration(random.Int64N(int64(timeScales[random.IntN(n)])))
}

func (b *bustle) run(random *rand.Rand) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }
	var callers sync.WaitGroup
	for range 1 + random.IntN(5) {
		p := b.processAt(latency * time.Duration(1+random.IntN(30)))
		p.on(toServer, "", b.disturb(fork()))
		p.on(toClient, "", b.disturb(fork()))
		for range 1 + random.IntN(6) {
			own := fork()
			callers.Go(func() {
				for range 6 {
					time.Sleep(someTime(own, b.scales))
					b.call(ctx, p, own)
				}
			})
		}
	}
	go func() {
		for sleep(ctx, 100*time.Millisecond) {
			if b.idleFor() > longestIdle[b.network] {
				b.Errorf("at %v, callers have long waited for a free lock; the keys are %v", time.Since(b.began), b.keys())
				stop()
			}
		}
	}()
	callers.Wait()
}

func (b *bustle) disturb(random *rand.Rand) action {
	return func(c *connection, way direction, p *packet) bool {
		if b.network == cutting && random.IntN(60) == 0 {
			return cut(c, way, p)
		}
		if b.network != sound && random.IntN(6) == 0 {
			p.due = p.due.Add(someTime(random, 4))
		}
		return true
	}
}

// call locks and unlocks once. Half of the calls have a deadline or a MaxWait.
func (b *bustle) call(ctx context.Context, p *process, random *rand.Rand) {
	var opts []lock.Option
	switch patience := someTime(random, b.scales); random.IntN(4) {
	case 0:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	case 1:
		opts = append(opts, lock.MaxWait(patience))
	}
	b.count(+1, 0)
	h, err := b.mix[random.IntN(len(b.mix))](p, opts...).Lock(ctx)
	if err != nil {
		if b.count(-1, 0); b.network == sound && ctx.Err() == nil && !errors.Is(err, lock.ErrBusy) {
			b.Error(err)
		}
		return
	}
	b.count(-1, +1)
	time.Sleep(someTime(random, b.scales))
	if err := h.Unlock(); err != nil && b.network == sound {
		b.Error(err)
	}
	b.count(0, -1)
}

func (b *bustle) count(waiters, holders int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiters, b.holders = b.waiters+waiters, b.holders+holders
	if b.waiters == 0 || b.holders > 0 {
		b.idleSince = time.Time{}
	} else if b.idleSince.IsZero() {
		b.idleSince = time.Now()
	}
}

// idleFor returns for how long callers have waited while nobody held a lock.
func (b *bustle) idleFor() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.idleSince.IsZero() {
		return 0
	}
	return time.Since(b.idleSince)
}
