package lease

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/mutant"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// dice is a seeded source of choices that goroutines can share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.roll(int(limit))) }

// faulty is a Waiter with every bug at once. It gives the same Baton to many callers, and
// gives them copies, old ones, and ones for other names and other clients. It also releases Batons
// that it has handed on.
type faulty struct {
	*dice
	batons [3]atomic.Pointer[Baton]
}

func (w *faulty) Next(ctx context.Context, _ Miss) (Turn, error) {
	time.Sleep(w.upTo(4 * time.Millisecond))
	turn := Turn{Waits: w.roll(2) == 0, Followed: w.roll(2) == 0}
	if w.roll(3) > 0 {
		turn.Baton = w.batons[w.roll(len(w.batons))].Load()
	}
	if turn.Baton != nil && w.roll(10) == 0 {
		turn.Baton.Drop()
	}
	return turn, ctx.Err()
}

func (*faulty) Granted(int)         {}
func (*faulty) Abandoned(script.ID) {}

// referee knows the holds of each name whose contexts have not ended. It goes by the
// context alone, as a holder does, and so does not help the kernel by reading the clock.
type referee struct {
	*testing.T
	mu             sync.Mutex
	last           map[string]*Hold
	grants, passes int
}

func (r *referee) granted(key string, h *Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.last[key]
	if last != nil && last.signal.Err() == nil && h.signal.Err() == nil && !r.Failed() {
		r.Errorf("two holders of %s: %s and %s", key, last.lease.Field(), h.lease.Field())
	}
	if last != nil && last.lease == h.lease {
		r.passes++
	}
	r.last[key] = h
	r.grants++
}

func TestFaultyWaiterCannotMakeTwoHolders(t *testing.T) {
	const length = 40 * time.Millisecond
	onFakeTime(t, func(r *rig) {
		d := &dice{random: rand.New(rand.NewPCG(1, 2))}
		w, judge := &faulty{dice: d}, &referee{T: r.T, last: map[string]*Hold{}}
		r.onScript(func(operation, _ string) mishap {
			m := mishap{refused: operation == "renew" && d.roll(4) > 0}
			if d.roll(4) == 0 {
				m.replyDelay = d.upTo(length / 2)
			}
			return m
		})
		ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
		defer cancel()
		work := func(k *Keeper) {
			terms := mutexTerms(fmt.Sprint("name", d.roll(2)), length)
			terms.Fenced, terms.Fixed = d.roll(8) == 0, d.roll(8) == 0
			try, stop := context.WithTimeout(ctx, d.upTo(2*length))
			defer stop()
			h, err := k.Acquire(try, terms, Origin{}, w)
			if err != nil {
				return
			}
			judge.granted(terms.Key, h)
			time.Sleep(d.upTo([]time.Duration{time.Millisecond, 5 * time.Millisecond, 3 * length}[d.roll(3)]))
			for range 1 + d.roll(2) { // sometimes it unlocks twice
				if b, _ := h.Finish(); b != nil {
					twin := *b
					w.batons[d.roll(len(w.batons))].Store(b)
					w.batons[d.roll(len(w.batons))].Store(&twin)
				}
				time.Sleep(d.upTo(5 * time.Millisecond))
			}
		}
		var workers sync.WaitGroup
		for range 2 {
			k := r.keeper(conn.Config{})
			for range 4 {
				workers.Go(func() {
					for ctx.Err() == nil && !r.Failed() {
						work(k)
					}
				})
			}
		}
		workers.Wait()
		r.Logf("%d grants, %d of them by passing a lease", judge.grants, judge.passes)
		if !r.Failed() && (judge.grants < 500 || judge.passes < 20) {
			r.Error("that is too few to show anything")
		}
	})
}

func TestEachRuleIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the package once for each rule")
	}
	for broken, edit := range map[string]mutant.Edit{
		"1: a refusal starts a lease": {
			File: "acquire.go", Old: "switch answer.Verdict {\n\tcase script.Granted:\n\t\tc.room", New: "switch min(answer.Verdict, script.Granted) {\n\tcase script.Granted:\n\t\tc.room",
		},
		"1: a lease is timed from the reply": {File: "acquire.go", Old: "l.start(call.Sent,", New: "l.start(time.Now(),"},
		"2: a failed renewal moves the deadline": {
			File: "renewal.go", Old: "case err == nil:", New: "case !call.Sent.IsZero():",
		},
		"3: the deadline does not end the hold": {File: "keeper.go", Old: "_ = l.err()", New: "_ = l"},
		"3: a baton works twice":                {File: "baton.go", Old: "if b.used || !l.hasBaton {", New: "if b.used || l.ended != nil {"},
		"4: a hold outlives its baton":          {File: "hold.go", Old: "h.signal.End(fault.ErrNotHeld)", New: "h.signal.Err()"},
	} {
		t.Run(broken, func(t *testing.T) { mutant.WantCaught(t, "^TestFaultyWaiter", "two holders", edit) })
	}
	// The timer ends a hold on time unless the machine sleeps, which the faulty waiter cannot cause.
	t.Run("2: a deadline moves after it has passed", func(t *testing.T) {
		mutant.WantCaught(t, "^TestDeadlineThatPassed", "has not ended",
			mutant.Edit{File: "lease.go", Old: "\tl.expireLocked(now)\n\tif l.ended == nil {\n\t\tchange", New: "\tif l.ended == nil {\n\t\tchange"})
	})
}
