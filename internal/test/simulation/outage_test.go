package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// longestRetry is the longest pause between tries in an outage.
const longestRetry = 2 * time.Second

// eachOutage runs a test with a server that refuses, and with one that hangs.
func eachOutage(t *testing.T, test func(w *world, p *process, begin func() (end func()))) {
	t.Run("refused", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			p := w.process()
			test(w, p, p.refuse)
		})
	})
	t.Run("hung", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			p := w.process()
			test(w, p, func() func() {
				heal := p.stall(toServer, toClient)
				return func() {
					p.strike(drop) // what was sent is lost
					p.server.world.locked(p.forgetLocked)
					heal()
				}
			})
		})
	})
}

// forgetLocked loses all that is on its way.
func (l *link) forgetLocked() {
	for _, c := range l.server.connections {
		if c.link == l {
			c.queues = [2][]*packet{}
		}
	}
}

func wantUnavailable(t testing.TB, err error, more ...error) {
	t.Helper()
	harness.WantFailure(t, err)
	harness.WantErr(t, err, lock.ErrUnavailable, more...)
}

// Errors

func TestOutageIsUnavailableForEveryKind(t *testing.T) {
	eachKind(t, func(w *world, k kind) {
		p := w.process()
		p.die()
		_, err := k.open(p).TryLock(w.Context())
		wantUnavailable(w, err)
		_, err = k.open(p).Status(w.Context())
		wantUnavailable(w, err)
	})
}

func TestContextErrorAlsoMatchesWhatWasLastKnown(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		lockFor := func(d time.Duration) (err error) {
			ctx, cancel := context.WithTimeout(w.Context(), d)
			defer cancel()
			w.wantTook("Lock", d, d, func() { _, err = p.Mutex(name).Lock(ctx) })
			return err
		}
		w.take(w.process().Mutex(name))
		err := lockFor(time.Second)
		harness.WantErr(w, err, context.DeadlineExceeded, lock.ErrBusy)
		harness.Equal(w, "it matches ErrUnavailable", false, errors.Is(err, lock.ErrUnavailable))

		time.AfterFunc(3*pollPeriod, func() { begin() })
		wantUnavailable(w, lockFor(20*time.Second), context.DeadlineExceeded)
	})
}

func TestWaitThatEndsInAnOutageIsNotBusy(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		w.take(w.process().Mutex(name))
		waiter := w.wait(p.Mutex(name, lock.MaxWait(20*time.Second)))
		time.Sleep(3 * pollPeriod) // by when it relies on key tracking
		begin()
		wantUnavailable(w, waiter.Err(w))
	})
}

func TestNewcomerInAnOutageIsNotToldBusy(t *testing.T) {
	for _, limit := range []time.Duration{0, 100 * time.Millisecond, time.Second} {
		t.Run(fmt.Sprint("MaxWait ", limit), func(t *testing.T) {
			eachOutage(t, func(w *world, p *process, begin func() func()) {
				w.take(w.process().Mutex(name))
				w.wait(p.Mutex(name))
				begin()
				time.Sleep(2 * time.Second)
				_, err := p.Mutex(name, lock.MaxWait(limit)).Lock(w.Context())
				wantUnavailable(w, err)
			})
		})
	}
}

func TestWaiterWaitsThroughAnOutage(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		h := w.take(w.process().Mutex(name))
		waiter := w.wait(p.Mutex(name))
		end := begin()
		harness.Release(w, h)
		time.Sleep(time.Minute)
		end()
		w.wantTook("the wait after the outage", 0, defaultTimeout+longestRetry, func() { waiter.Held(w) })
	})
}

func TestLeaseShorterThanARoundTripFailsAlone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, p := w.take(w.process().Mutex(name)), w.process()
		hopeless, next := w.wait(p.Mutex(name, lock.Lease(10*time.Millisecond))), w.wait(p.Mutex(name))
		p.slow(20 * time.Millisecond)
		harness.Release(w, h)
		harness.WantFailure(w, hopeless.Err(w), "lease")
		next.Held(w)
	})
}

func TestMemberLostWhileTheOthersCameIsUnavailable(t *testing.T) {
	simulate(t, 3, func(w *world) {
		p := w.process()
		harness.Release(w, w.take(quorum(p))) // which loads the scripts
		p.links[1].once(toClient, "acquire", delay(time.Second))
		p.links[2].refuse()
		_, err := lock.Quorum(p.Mutex(name, lock.FixedLease(time.Second/2)), p.clients[1].Mutex(name), p.clients[2].Mutex(name)).TryLock(w.Context())
		wantUnavailable(w, err)
		harness.Equal(w, "it matches ErrLost, though nothing was held", false, errors.Is(err, lock.ErrLost))
	})
}

func TestContextBoundsALockWhoseReplyIsCutShort(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const limit = 500 * time.Millisecond
		p := w.process()
		harness.Release(w, w.take(p.Mutex(name))) // an idle connection lets the caller do its own I/O
		fault := p.once(toClient, "acquire", truncate)
		ctx, cancel := context.WithTimeout(w.Context(), limit)
		defer cancel()
		w.wantTook("Lock", limit, limit, func() {
			_, err := p.Mutex(name).Lock(ctx)
			harness.WantErr(w, err, context.DeadlineExceeded)
		})
		w.wantStruck(fault)
		w.wantNoKeysAfter(defaultTimeout + longestRetry)
	})
}

// Unlock and Do

func TestUnlockWaitsOneTimeoutAndGoesOnInTheBackground(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		h := w.take(p.Mutex(name, lock.Lease(time.Hour)))
		end := begin()
		w.wantTook("Unlock", 0, defaultTimeout, func() { wantUnavailable(w, h.Unlock()) })
		harness.WantErr(w, h.Err(), lock.ErrNotHeld)
		time.Sleep(time.Minute)
		end()
		w.wantNoKeysAfter(2*defaultTimeout + longestRetry)
	})
}

func TestUnlockThatNeverGetsThroughStopsRenewing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h := w.take(p.Mutex(name, lock.Lease(lease)))
		expiry, waiter := h.Expiry(), w.wait(w.process().Mutex(name))
		p.on(toServer, "release", cut)
		harness.WantFailure(w, h.Unlock(), name)
		harness.WantWithin(w, "from Expiry to the next hold", waiter.GrantedAt(w).Sub(expiry), 0, moment)
	})
}

func TestExtendedLeaseIsReleasedAfterAnOutage(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		h := w.take(p.Mutex(name, lock.FixedLease(500*time.Millisecond)))
		harness.Must(w, h.Extend(w.Context(), time.Hour))
		end := begin()
		harness.WantFailure(w, h.Unlock())
		time.Sleep(10 * time.Second)
		end()
		w.wantNoKeysAfter(2*defaultTimeout + longestRetry)
	})
}

func TestExtensionWithNoReplyIsReleasedToo(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h := w.take(p.Mutex(name, lock.FixedLease(500*time.Millisecond)))
		p.on(toClient, "renew", drop)
		harness.WantFailure(w, h.Extend(h.Context(), time.Hour))
		harness.WantWithin(w, "the key's TTL", time.Duration(w.redis("PTTL", name).Int)*time.Millisecond, 59*time.Minute, time.Hour)
		end := p.refuse()
		harness.WantErr(w, h.Unlock(), lock.ErrLost)
		time.Sleep(10 * time.Second)
		end()
		w.wantNoKeysAfter(2*defaultTimeout + longestRetry)
	})
}

func TestDoReturnsTheResultOfWorkThatWasDone(t *testing.T) {
	for _, result := range []error{nil, errWork} {
		eachOutage(t, func(w *world, p *process, begin func() func()) {
			var end func()
			w.wantTook("Do", 0, defaultTimeout+moment, func() {
				err := p.Mutex(name).Do(w.Context(), func(context.Context) error {
					end = begin()
					return result
				})
				harness.Equal(w, "Do's error", fmt.Sprint(result), fmt.Sprint(err))
			})
			end()
			w.wantNoKeysAfter(2*defaultTimeout + longestRetry)
		})
	}
}

func TestUnlocksInAnOutageCostNoGoroutineAndNoWaitEach(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		holds := make([]*lock.Held, 5000)
		harness.InParallel(w, len(holds), func(i int) (err error) {
			holds[i], err = p.Mutex(strconv.Itoa(i), lock.FixedLease(time.Hour)).TryLock(w.Context())
			return err
		})
		time.Sleep(time.Second)
		end, goroutines := begin(), runtime.NumGoroutine()
		for i, began := 0, time.Now(); i < len(holds); i++ {
			harness.WantFailure(w, holds[i].Unlock())
			if time.Since(began) > 3*defaultTimeout {
				w.Fatalf("%d unlocks took %v", i+1, time.Since(began))
			}
		}
		synctest.Wait()
		if more := runtime.NumGoroutine() - goroutines; more > 50 {
			w.Errorf("the releases have %d goroutines", more)
		}
		end()
		w.wantNoKeysAfter(2*defaultTimeout + longestRetry)
	})
}

// Close and Shutdown

func TestCloseGivesAReleaseOneTimeout(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		h := w.take(p.Mutex(name, lock.Lease(time.Hour)))
		begin()
		harness.WantFailure(w, h.Unlock())
		w.wantTook("Close", 0, defaultTimeout+moment, p.close)
	})
}

func wantPromptShutdown(w *world, p *process) {
	const limit = 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(w.Context(), limit)
	defer cancel()
	w.wantTook("Shutdown", 0, limit+moment, func() { _ = p.Shutdown(ctx) })
}

func TestContextBoundsShutdownInAnOutage(t *testing.T) {
	eachOutage(t, func(w *world, p *process, begin func() func()) {
		h := w.take(p.Mutex(name))
		begin()
		harness.WantFailure(w, h.Unlock())
		wantPromptShutdown(w, p)
	})
}

// stuckWriter blocks each write for a minute.
type stuckWriter struct{ called atomic.Bool }

func (s *stuckWriter) Write(line []byte) (int, error) {
	s.called.Store(true)
	time.Sleep(time.Minute)
	return len(line), nil
}

func TestContextBoundsShutdownWhileTheLogHangs(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var log stuckWriter
		p := w.processWith(lock.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		w.take(p.Mutex(name, lock.FixedLease(time.Second)))
		w.take(p.Mutex("other"))
		time.Sleep(time.Second)
		harness.Equal(w, "the loss is being logged", true, log.called.Load())
		wantPromptShutdown(w, p)
	})
}

// A scheduled job is skipped on ErrBusy, although here nobody would have run it.
func TestOwnUnansweredGrantIsNotBusy(t *testing.T) {
	for label, open := range listedKinds {
		for outage := 5 * time.Second; outage < 7*time.Second; outage += 500 * time.Millisecond {
			t.Run(fmt.Sprint(label, " ", outage), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					p := w.process()
					m := open(p)
					harness.Release(w, w.take(m)) // which loads the scripts
					grant := p.once(toClient, "rw", drop)
					time.AfterFunc(moment, func() { time.AfterFunc(outage, p.refuse()) })
					h, err := m.TryLock(w.Context())
					w.wantStruck(grant)
					for wantUnavailable(w, err); errors.Is(err, lock.ErrUnavailable); time.Sleep(moment) {
						h, err = m.TryLock(w.Context())
					}
					harness.Must(w, err)
					harness.Release(w, h)
				})
			})
		}
	}
}
