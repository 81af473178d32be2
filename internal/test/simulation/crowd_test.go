package simulation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

// These are the crowds whose counts depend on how long a turn takes. The others
// are in package crowd, on real servers.

// holdOnce takes m for so long, and calls granted as it begins.
func holdOnce(ctx context.Context, m *lock.Mutex, hold time.Duration, granted func()) error {
	return m.Do(ctx, func(context.Context) error {
		granted()
		time.Sleep(hold)
		return nil
	})
}

func TestClientsThatComeTogetherAreServedWithLittleIdleTime(t *testing.T) {
	for _, clients := range []int{40, 100} {
		for _, hold := range []time.Duration{time.Millisecond, 5 * time.Millisecond} {
			t.Run(fmt.Sprint(clients, " held for ", hold), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					var mutexes []*lock.Mutex
					for range clients {
						mutexes = append(mutexes, w.process().Mutex(name))
					}
					work := time.Duration(clients) * (hold + 2*roundTrip)
					w.wantTook("serving them", work/2, work+moment, func() {
						harness.InParallel(w, clients, func(i int) error {
							time.Sleep(time.Duration(i) * roundTrip)
							return holdOnce(w.Context(), mutexes[i], hold, func() {})
						})
					})
				})
			})
		}
	}
}

func TestOtherListenersDoNotDelayAWaiter(t *testing.T) {
	for label, open := range map[string]opener{"mutex": mutex("rw"), "writer": writer, "semaphore": semaphore("rw", 1)} {
		t.Run(label, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				for range 50 {
					foreign, err := w.newProcess().links[0].dial(w.Context(), "", "")
					harness.Must(w, err)
					defer foreign.Close()
					_, err = foreign.Write(resp.AppendCommand(nil, "SUBSCRIBE", "redisson_lock__channel:{rw}", "redisson_rwlock:{rw}"))
					harness.Must(w, err)
				}
				h := w.take(open(w.process()))
				waiter := w.wait(open(w.process()))
				time.Sleep(pollPeriod / 2)
				unlocked := time.Now()
				harness.Release(w, h)
				harness.WantWithin(w, "the wait after the unlock", waiter.GrantedAt(w).Sub(unlocked), 0, 3*roundTrip)
			})
		})
	}
}

func TestWaitingReadersDoNotMakeAWriterPoll(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.take(writer(w.process()))
		for range 60 {
			w.wait(reader(w.process()))
		}
		w.wait(writer(w.process()))
		harness.Equal(w, "the listeners", 61, w.redis("PUBSUB", "NUMSUB", "redisson_rwlock:{rw}").At(1).Int)
	})
}

func TestEveryWaitingReaderEntersAfterOneWrite(t *testing.T) {
	const readers, hold = 200, 10 * time.Millisecond
	for _, writers := range []int{1, 4} {
		for _, apart := range []bool{false, true} {
			t.Run(fmt.Sprintf("writers=%d,apart=%t", writers, apart), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					writing := w.process()
					reading := writing
					if apart {
						reading = w.process()
					}
					var writes atomic.Int64
					var loopers, callers sync.WaitGroup
					ctx, stop := context.WithCancel(w.Context())
					for range writers {
						loopers.Go(func() {
							for holdOnce(ctx, writer(writing), hold, func() { writes.Add(1) }) == nil {
								continue
							}
						})
					}
					time.Sleep(hold * 5 / 2)

					before, passed := writes.Load(), make([]int64, readers)
					for i := range readers {
						callers.Go(func() {
							if err := holdOnce(ctx, reader(reading), hold, func() { passed[i] = writes.Load() - before }); err != nil {
								w.Error(err)
							}
						})
					}
					callers.Wait()
					if got := slices.Max(passed); before == 0 || got > 1 {
						w.Errorf("after %d writes, %d more passed a waiting reader; want at most 1", before, got)
					}
					before = writes.Load()
					if time.Sleep(moment); writes.Load() == before {
						w.Error("no writer entered after the readers")
					}
					stop()
					loopers.Wait()
				})
			})
		}
	}
}
