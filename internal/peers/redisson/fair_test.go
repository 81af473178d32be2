package redisson_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// fairQueue is a held fair lock. Each waiter unlocks as soon as it is served.
type fairQueue struct {
	*world
	t      *testing.T
	name   string
	holder owner
	joined int
	served chan int // the waiters' numbers, from 0
}

// fairQueue gives the holder a fixed lease, so that however slowly the waiters
// join, no renewal hides the wait time of the first.
func (w *world) fairQueue(t *testing.T, holderInJava bool) *fairQueue {
	t.Helper()
	q := w.freeFairQueue(t)
	if holderInJava {
		java := w.inJava(t, fair, q.name)
		_, err := java.call("lease", "120000")
		must(t, err)
		q.holder = java
	} else {
		q.holder = w.inGo(t, fair, q.name, lock.FixedLease(2*time.Minute))
		must(t, q.holder.lock())
	}
	return q
}

func (w *world) freeFairQueue(t *testing.T) *fairQueue {
	return &fairQueue{world: w, t: t, name: nameFor(t), served: make(chan int, 16)}
}

func (q *fairQueue) golang() owner { return q.inGo(q.t, fair, q.name) }

// java returns a thread that calls tryLock(wait), or lock() if wait is 0.
func (q *fairQueue) java(wait time.Duration) owner {
	thread := q.inJava(q.t, fair, q.name)
	if wait == 0 {
		return thread
	}
	return timed{thread, wait}
}

// join returns once the waiter is the last in the queue, and asleep.
func (q *fairQueue) join(waiter owner) <-chan error {
	q.t.Helper()
	server, key := q.server(q.t, q.name), "redisson_lock_queue:{"+q.name+"}"
	before, number := server.Strings(q.t, "LRANGE", key, "0", "-1"), q.joined
	q.joined++
	done := background(func() error {
		if err := waiter.lock(); err != nil {
			return err
		}
		q.served <- number
		return waiter.unlock()
	})
	var last string
	redistest.Eventually(q.t, "the waiter to queue", func() bool {
		time.Sleep(50 * time.Millisecond) // many tests ask at once
		last = server.Must(q.t, "LINDEX", key, "-1").Str
		return last != "" && !slices.Contains(before, last)
	})
	q.awaitSleeper(q.t, "{"+q.name+"}:"+last)
	return done
}

// joinMortal queues a Go waiter, and returns the function that kills it.
func (q *fairQueue) joinMortal() (kill func()) {
	q.t.Helper()
	client, kill := q.dialMortal(q.t)
	q.join(&goOwner{ctx: q.t.Context(), mutex: fair.mutex(client, q.name)})
	return kill
}

// wantServed unlocks, and wants these waiters to be served promptly, in order.
func (q *fairQueue) wantServed(want ...int) {
	q.t.Helper()
	must(q.t, q.holder.unlock())
	start := time.Now()
	var got []int
	for range want {
		got = append(got, redistest.Receive(q.t, "a waiter's turn", q.served))
	}
	if !slices.Equal(got, want) {
		q.t.Fatalf("served in the order %v, want %v", got, want)
	}
	q.t.Logf("served after %v", time.Since(start))
	harness.WantWithin(q.t, "the time to serve them", time.Since(start), 0, prompt)
}

// A Java waiter that leaves takes its own wait time off the deadlines behind it.
// A Go waiter there must be left with neither too little, and lose its place,
// nor too much, and block the lock when it is dead.
func (w *world) fairOrders(all cases) {
	for _, inJava := range []bool{false, true} {
		for _, waits := range [][]time.Duration{{10 * time.Minute}, {time.Minute}, {0}, {2 * time.Minute, time.Hour, 0}} {
			all[fmt.Sprint("fair order,Java holds:", inJava, ",behind ", strings.Trim(fmt.Sprint(waits), "[]"))] = func(t *testing.T) {
				q := w.fairQueue(t, inJava)
				for _, wait := range waits {
					q.join(q.java(wait))
					q.join(q.golang())
				}
				q.join(q.java(0))
				if len(waits) > 1 {
					time.Sleep(6 * time.Second) // longer than a deadline lasts unrefreshed
				}
				q.wantServed([]int{0, 1, 2, 3, 4, 5, 6}[:q.joined]...)
			}
		}
	}
	all["fair order,behind one that gives up"] = func(t *testing.T) {
		q := w.fairQueue(t, true)
		first := q.join(q.java(8 * time.Second))
		q.join(q.golang())
		q.join(q.java(0))
		if err := redistest.Receive(t, "the first waiter", first); !errors.Is(err, errGaveUp) {
			t.Fatalf("the first waiter returned %v", err)
		}
		q.wantServed(1, 2)
	}
	all["fair order,behind one that has waited through a renewal"] = func(t *testing.T) {
		q := w.freeFairQueue(t)
		q.holder = q.java(0)
		must(t, q.holder.lock())
		q.join(q.java(0))
		time.Sleep(11 * time.Second)
		q.join(q.golang())
		q.join(q.java(0))
		q.wantServed(0, 1, 2)
	}
}

func (w *world) deadFairWaiters(all cases) {
	for _, wait := range []time.Duration{time.Minute, 0, 10 * time.Minute} {
		for _, inJava := range []bool{false, true} {
			all[fmt.Sprint("dead waiter behind Java's wait of ", wait, ",Java asks:", inJava)] = func(t *testing.T) {
				q := w.fairQueue(t, false)
				q.join(q.java(wait))
				q.joinMortal()()
				q.wantServed(0)
				newcomer := q.golang()
				if inJava {
					newcomer = q.java(0)
				}
				enters := func() bool {
					time.Sleep(250 * time.Millisecond)
					ok, err := newcomer.tryLock()
					must(t, err)
					return ok
				}
				if !redistest.Poll(prompt, enters) {
					t.Fatalf("the free lock is still refused after %v", prompt)
				}
				must(t, newcomer.unlock())
			}
		}
	}

	// The waiter is killed before or after it has seen Java behind it, and the
	// holder unlocks before or after the waiter counts as dead.
	for _, lives := range []time.Duration{0, 6 * time.Second} {
		for _, dead := range []time.Duration{0, 6 * time.Second} {
			for _, inJava := range []bool{false, true} {
				all[fmt.Sprint("Java behind a waiter that lives ", lives, ",dead for ", dead, ",Java holds:", inJava)] = func(t *testing.T) {
					q := w.fairQueue(t, inJava)
					kill := q.joinMortal()
					q.join(q.java(0))
					time.Sleep(lives)
					kill()
					time.Sleep(dead)
					if inJava && dead == 0 {
						// Java's unlock wakes only the dead head, so it takes a live Go waiter.
						q.join(q.golang())
						q.wantServed(1, 2)
						return
					}
					q.wantServed(1)
				}
			}
		}
	}
}
