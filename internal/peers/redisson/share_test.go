package redisson_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	goredis "github.com/redis/go-redis/v9"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var additions = flag.Int("additions", 4_000, "additions to the shared counter, split evenly among four kinds of lock")

func TestSharing(t *testing.T) {
	worlds := startWorlds(t, watchdog, redisson.V4, redisson.V3)
	for _, step := range []struct {
		label string
		test  func(*world, *testing.T)
		slow  bool // it mostly waits, so it runs in all worlds at once
	}{
		{"exclusion", (*world).testExclusion, false},
		{"names", (*world).testNames, false},
		{"wakeup", (*world).testWakeup, false},
		{"variants", (*world).testVariants, false},
		{"tokens", (*world).testTokens, false},
		{"status", (*world).testStatus, false},
		{"force", (*world).testForce, false},
		{"revoke", (*world).testRevoke, false},
		{"detach", (*world).testDetach, false},
		{"finished", (*world).testFinished, false},
		{"notes", (*world).testNotes, false},
		{"records", (*world).testRecords, false},
		{"format", (*world).testFormat, false},
		{"turns", (*world).testTurns, false},
		{"a shortened lease", (*world).testShortenedLease, true},
		{"bench", (*world).testBench, true},
		{"fair order", (*world).testFairOrder, true},
		{"readers", (*world).testReaders, true},
		{"a shorter watchdog", (*world).testShorterWatchdog, true},
		{"lapsed timeout keys", (*world).testLapsedTimeoutKeys, true},
		{"counter", (*world).testCounter, true},
		{"killed Go", (*world).testKilledGo, true},
		{"killed Java", (*world).testKilledJava, true}, // last, since it ends the JVMs
	} {
		t.Run(step.label, func(t *testing.T) {
			for _, w := range worlds {
				t.Run(w.label, func(t *testing.T) {
					if step.slow {
						t.Parallel()
					}
					step.test(w, t)
				})
			}
		})
	}
}

func (w *world) testExclusion(t *testing.T) {
	for _, c := range conflicts {
		w.bothWays(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T, first, second language) {
			takeTurns(t, first(t, c.held, nameFor(t)), second(t, c.wanted, nameFor(t)))
		})
	}
}

// Redisson's other mutexes are stored as the plain and the fair one are.
func (w *world) testVariants(t *testing.T) {
	variants := map[kind]kind{"spin": plain}
	if w.version == redisson.V4 {
		variants["nonReentrant"], variants["nonReentrantFair"] = plain, fair
	}
	for variant, k := range variants {
		parallel(t, string(variant), func(t *testing.T) {
			name := nameFor(t)
			java, golang := w.inJava(t, variant, name), w.inGo(t, k, name)
			takeTurns(t, java, golang)
			w.handOver(t, name, java, golang)
			if variant != "spin" { // which polls, and so is never seen to wait
				w.handOver(t, name+"2", w.inGo(t, k, name+"2"), w.inJava(t, variant, name+"2"))
			}
		})
	}
}

func takeTurns(t *testing.T, a, b owner) {
	t.Helper()
	wantTry(t, a, true)
	wantTry(t, b, false)
	must(t, a.unlock())
	wantTry(t, b, true)
	wantTry(t, a, false)
	must(t, b.unlock())
}

// A name with a hash tag has its other keys and its channel spelt differently.
func (w *world) testNames(t *testing.T) {
	for _, c := range conflicts {
		w.bothWays(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T, first, second language) {
			name := "{租户:7}:" + nameFor(t)
			w.handOver(t, name, first(t, c.held, name), second(t, c.wanted, name))
		})
	}
}

// Without a message, a Java waiter would sleep for Go's lease of 30 s, and a Go
// waiter until its poll, about a second after it subscribed.
func (w *world) testWakeup(t *testing.T) {
	const sooner = 400 * time.Millisecond
	for _, c := range conflicts {
		w.bothWays(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T, first, second language) {
			var delays []time.Duration
			for round := range 5 {
				name := nameFor(t, round)
				delays = append(delays, w.handOver(t, name, first(t, c.held, name), second(t, c.wanted, name)))
			}
			slices.Sort(delays)
			t.Logf("from unlock to the next holder: %v", delays)
			if median := delays[len(delays)/2]; median > sooner {
				t.Errorf("the median is over %v, so a timer woke the waiter", sooner)
			}
		})
	}
	parallel(t, "downgrade", func(t *testing.T) {
		ctx, rw := lock.WithOwner(t.Context()), w.dial(t).RWMutex(nameFor(t))
		writing, err := rw.Writer().Lock(ctx)
		must(t, err)
		reading, err := rw.Reader().Lock(ctx)
		must(t, err)
		reader := w.inJava(t, read, nameFor(t))
		entered := background(reader.lock)
		w.awaitSleeper(t, nameFor(t))
		must(t, writing.Unlock())
		must(t, redistest.Receive(t, "the Java reader", entered))
		must(t, reader.unlock())
		must(t, reading.Unlock())
	})
}

// handOver passes a lock to a sleeping waiter, and returns how long that took.
func (w *world) handOver(t *testing.T, name string, holder, waiter owner) time.Duration {
	t.Helper()
	must(t, holder.lock())
	entered := background(waiter.lock)
	w.awaitSleeper(t, name)
	if len(entered) > 0 {
		t.Fatalf("the waiter returned %v while the lock was held", <-entered)
	}
	start := time.Now()
	must(t, holder.unlock())
	must(t, redistest.Receive(t, "the waiter", entered))
	delay := time.Since(start)
	must(t, waiter.unlock())
	return delay
}

func (w *world) testTokens(t *testing.T) {
	java, golang := w.inJava(t, fenced, nameFor(t)), w.inGo(t, fenced, nameFor(t))
	var tokens []int64
	for range 5 {
		tokens = append(tokens, java.token(t, "lockAndGetToken"))
		if got, err := golang.mutex.Status(t.Context()); err != nil || got.Token != tokens[len(tokens)-1] {
			t.Errorf("Go reads the counter as %d, %v after the tokens %d", got.Token, err, tokens)
		}
		must(t, java.unlock())

		must(t, golang.lock())
		token, _ := golang.held.Token()
		tokens = append(tokens, token)
		if got := java.token(t, "getToken"); got != token {
			t.Errorf("Java reads the counter as %d, want %d", got, token)
		}
		must(t, golang.unlock())
	}
	for i := 1; i < len(tokens); i++ {
		if tokens[i] <= tokens[i-1] {
			t.Fatalf("tokens did not grow: %d", tokens)
		}
	}
}

func (w *world) testStatus(t *testing.T) {
	for k, stored := range map[kind]lock.Kind{
		plain: lock.KindMutex, fenced: lock.KindMutex, fair: lock.KindMutex, read: lock.KindRead, write: lock.KindWrite,
	} {
		parallel(t, string(k), func(t *testing.T) {
			java := w.inJava(t, k, nameFor(t))
			must(t, java.lease())
			must(t, java.lease())
			got := w.status(t, java.name)
			harness.WantWithin(t, "TTL", got.TTL, time.Minute/2, 2*time.Minute) // a writer's re-entry adds a lease
			id := java.id(t)
			if k == write {
				id += ":write"
			}
			want := lock.Status{
				Name: java.name, Kind: stored, TTL: got.TTL,
				Holders: []lock.Holder{{ID: id, Count: 2, Writer: k == write}},
			}
			if k == fenced {
				want.Token = java.token(t, "getToken")
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("Status (-want +got):\n%s", diff)
			}
			must(t, java.unlock())
			must(t, java.unlock())

			golang := w.inGo(t, k, java.name)
			must(t, golang.lock())
			if locked, err := java.ask("isLocked"); !locked || err != nil {
				t.Errorf("Java's isLocked = %v, %v under a Go holder", locked, err)
			}
			must(t, golang.unlock())
		})
	}
}

func (w *world) testForce(t *testing.T) {
	for _, k := range kinds {
		parallel(t, string(k), func(t *testing.T) {
			java, golang := w.inJava(t, k, nameFor(t)), w.inGo(t, k, nameFor(t))
			must(t, java.lease())
			if broken, err := golang.mutex.ForceUnlock(t.Context()); err != nil || len(broken.Holders) != 1 {
				t.Fatalf("ForceUnlock = %+v, %v; want the Java holder", broken, err)
			}
			wantTry(t, golang, true)
			if broke, err := java.ask("forceUnlock"); !broke || err != nil {
				t.Fatalf("Java's forceUnlock = %v, %v", broke, err)
			}
			harness.WantErr(t, harness.AwaitEnd(t, golang.held), lock.ErrLost)
		})
	}
}

// The queue stands for longer than a Go waiter's place lasts unrefreshed.
func (w *world) testFairOrder(t *testing.T) {
	w.bothWays(t, "queue", func(t *testing.T, first, second language) {
		name := nameFor(t)
		holder := first(t, fair, name)
		must(t, holder.lock())

		arrivals := []language{second, first, second, second, first, first, second, first}
		served, server := make(chan int, len(arrivals)), w.server(t, name)
		var want, got []int
		var turns []<-chan error
		for i, in := range arrivals {
			waiter := in(t, fair, name)
			want = append(want, i)
			turns = append(turns, background(func() error {
				if err := waiter.lock(); err != nil {
					return err
				}
				served <- i
				return waiter.unlock()
			}))
			redistest.Eventually(t, "the waiter to queue", func() bool {
				return server.Must(t, "LLEN", "redisson_lock_queue:{"+name+"}").Int == int64(i+1)
			})
		}
		time.Sleep(6 * time.Second)
		if queue := w.status(t, name).Queue; len(queue) != len(arrivals) {
			t.Errorf("Status shows the queue %q, want %d waiters", queue, len(arrivals))
		}
		must(t, holder.unlock())
		for _, turn := range turns {
			must(t, redistest.Receive(t, "a waiter's turn", turn))
			got = append(got, <-served)
		}
		if !slices.Equal(got, want) {
			t.Errorf("served in the order %v", got)
		}
	})
}

func (w *world) testCounter(t *testing.T) {
	const workers = 2 // in each language
	exclusive := []kind{plain, fenced, fair, write}
	each := *additions / len(exclusive) / (2 * workers)
	counter := nameFor(t)
	server := w.server(t, counter)
	server.Must(t, "SET", counter, "0")
	redis := goredis.NewClient(&goredis.Options{Addr: server.Addr})
	defer redis.Close()
	addOne := func(ctx context.Context) error {
		n, err := redis.Get(ctx, counter).Int()
		if err != nil {
			return err
		}
		return redis.Set(ctx, counter, n+1, 0).Err()
	}

	for i, k := range exclusive {
		var running []<-chan error
		start := time.Now()
		for range workers {
			java, mutex := w.inJava(t, k, nameFor(t, k)), k.mutex(w.dial(t), nameFor(t, k))
			running = append(running, background(func() error {
				_, err := java.call("add", counter, strconv.Itoa(each))
				return err
			}), background(func() (err error) {
				for n := 0; n < each && err == nil; n++ {
					err = mutex.Do(t.Context(), addOne)
				}
				return err
			}))
		}
		for _, done := range running {
			must(t, <-done)
		}
		got, want := server.Must(t, "GET", counter).Str, strconv.Itoa((i+1)*2*workers*each)
		t.Logf("%s: the counter is at %s after %v", k, got, time.Since(start))
		if got != want {
			t.Fatalf("under %s the counter came to %s, want %s", k, got, want)
		}
	}
}

func (w *world) testBench(t *testing.T) {
	if cycles, err := w.jvm.Bench(t.Context(), 2, 300*time.Millisecond); cycles == 0 || err != nil {
		t.Errorf("Bench = %d, %v; want some cycles", cycles, err)
	}
}
