package simulation

import (
	"bytes"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestStrategyCanHastenRenewalsButNotDelayThemTooFar(t *testing.T) {
	for wait, want := range map[time.Duration]int64{time.Second: 120, time.Hour: 6} {
		simulate(t, 1, func(w *world) {
			p := w.process()
			h := w.take(p.Mutex(name, lock.Renewal(func(watchdog.Progress) (time.Duration, bool) { return wait, false })))
			harness.WantHeldFor(w, 2*time.Minute+time.Second/2, h)
			harness.Equal(w, "renewals", want, int64(p.Stats().Renewed))
		})
	}
}

func TestGiveUpAfterEndsTheHoldAtThatFailure(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h := w.take(p.Mutex(name, lock.Renewal(watchdog.GiveUpAfter(2))))
		p.on(toServer, "renew", cut)
		harness.WantErr(w, harness.AwaitEnd(w, h), lock.ErrLost, watchdog.Vetoed)
		harness.Equal(w, "failed renewals", 2, p.Stats().Retried)
	})
}

func TestStatsShowEachStateOfALease(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		var states []watchdog.State
		look := func(after time.Duration) {
			time.Sleep(after)
			for state, n := range p.Stats().Leases {
				states = append(states, slices.Repeat([]watchdog.State{watchdog.State(state)}, n)...)
			}
		}
		h := w.take(p.Mutex(name, lock.Lease(lease)))
		look(lease / 4)
		mend := p.refuse()
		look(lease / 4)
		mend()
		look(lease / 3)
		p.once(toClient, "release", delay(time.Second))
		go func() { _ = h.Unlock() }()
		look(moment)
		look(2 * time.Second)
		harness.Equal(w, "the states", []watchdog.State{watchdog.Initial, watchdog.Retrying, watchdog.Running, watchdog.Terminating}, states)
	})
}

func TestManyChangesToAKeyShareChecks(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.process()
		h := w.take(p.RWMutex(name).Reader())
		checks := p.on(toServer, "check", pass)
		for range 2000 {
			time.Sleep(10 * time.Millisecond)
			w.redis("PEXPIRE", name, "60000")
		}
		if n := checks.hits.Load(); n < 10 || n > 25 {
			w.Errorf("%d checks in 20 s of changes", n)
		}
		time.Sleep(time.Minute)
		w.redis("DEL", name)
		w.wantTook("the time to notice after a quiet minute", 0, 2*time.Second, func() { _ = harness.AwaitEnd(w, h) })
	})
}

func TestManyFailingLeasesMakeFewLogLines(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const holds = 10_000
		var log bytes.Buffer
		var once sync.Once
		stuck := func(watchdog.Event) { once.Do(func() { time.Sleep(time.Minute) }) }
		p := w.processWith(lock.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Listeners: []watchdog.Listener{stuck}})
		harness.InParallel(w, holds, func(i int) error {
			_, err := p.Mutex(strconv.Itoa(i), lock.Lease(lease)).TryLock(w.Context())
			return err
		})
		p.die()
		time.Sleep(2 * time.Minute)
		if stats := p.Stats(); stats.Lost[watchdog.Unreachable] != holds || stats.DroppedEvents == 0 {
			w.Errorf("lost %v, and dropped %d events", stats.Lost, stats.DroppedEvents)
		}
		p.close()
		if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "keep failing") || !strings.Contains(text, "lock lost") {
			w.Errorf("log:\n%s", text)
		}
	})
}

// slowLog takes a second over each line.
type slowLog struct{ lines int }

func (l *slowLog) Write(line []byte) (int, error) {
	time.Sleep(time.Second)
	l.lines++
	return len(line), nil
}

func TestCloseWaitsForTheLog(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var log slowLog
		p := w.processWith(lock.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		h := w.take(p.Mutex(name))
		w.redis("DEL", name)
		harness.WantErr(w, h.Unlock(), lock.ErrLost)
		p.close()
		harness.Equal(w, "the lines written by the time that Close returned", 1, log.lines)
	})
}
