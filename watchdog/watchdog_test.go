package watchdog

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

var (
	errDown   = errors.New("down")
	errClosed = errors.New("closed")
)

// holder records what the watchdog asks of it. Times count from its start.
type holder struct {
	Lease
	terms   Terms
	started time.Time
	answer  func(h *holder, try int) // nil never answers

	mu     sync.Mutex
	asked  []time.Duration
	length time.Duration // that the last renewal asked for
	checks []time.Duration
	lostAt time.Duration
	cause  error
}

func confirm(h *holder, _ int) { h.Confirm(time.Now(), h.length) }
func refuse(h *holder, _ int)  { h.Fail(errDown) }

func (h *holder) Terms() *Terms { return &h.terms }

func (h *holder) Trust() time.Duration {
	if h.terms.Name == "distrusted" {
		return 8 * time.Second
	}
	return 0
}

func (h *holder) Renew(length time.Duration, _ bool) {
	h.mu.Lock()
	h.length = length
	h.asked = append(h.asked, time.Since(h.started))
	try := len(h.asked)
	h.mu.Unlock()
	if h.answer != nil {
		h.answer(h, try)
	}
}

func (h *holder) Check() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks = append(h.checks, time.Since(h.started))
}

func (h *holder) Lost(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lostAt, h.cause = time.Since(h.started), cause
}

// bubble runs f on fake time, with a watchdog that it closes afterwards.
func bubble(t *testing.T, f func(t *testing.T, d *Watchdog), listeners ...Listener) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		d := New(slog.New(slog.DiscardHandler), listeners...)
		defer d.Wait()
		defer d.Close(errClosed)
		f(t, d)
	})
}

func start(t *testing.T, d *Watchdog, terms Terms, answer func(*holder, int)) *holder {
	t.Helper()
	h := &holder{terms: terms, started: time.Now(), answer: answer}
	if err := d.Start(&h.Lease, h, h.started); err != nil {
		t.Fatal(err)
	}
	return h
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// stepWall moves the wall clock alone, as a machine's sleep does.
func stepWall(d *Watchdog, by time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wall, stepped := d.wall, time.Now()
	d.wall = func(t time.Time) time.Duration {
		if t.Before(stepped) {
			return wall(t)
		}
		return wall(t) + by
	}
}

func wantLost(t *testing.T, h *holder, cause Cause, from, to time.Duration) {
	t.Helper()
	if !errors.Is(h.cause, cause) || h.lostAt < from || h.lostAt > to {
		t.Errorf("lease of %v: lost at %v with %v, want %v from %v to %v", h.terms.Length, h.lostAt, h.cause, cause, from, to)
	}
}

func TestRenewsEveryThird(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: 30 * time.Second}, confirm)
		pass(10 * time.Minute)
		if err := h.Err(); err != nil || len(h.asked) < 60 {
			t.Fatalf("after %d renewals: %v", len(h.asked), err)
		}
		last := time.Duration(0)
		for _, at := range h.asked {
			if gap := at - last; gap > 10*time.Second || gap < 10*time.Second*31/32 {
				t.Fatalf("%v between renewals", gap)
			}
			last = at
		}
	})
}

func TestHolderStopsFirstWhateverTheLease(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		random := rand.New(rand.NewPCG(1, 2))
		var holders []*holder
		for i := range 600 {
			terms := Terms{Length: 10*time.Millisecond + time.Duration(random.Int64N(int64(time.Minute)>>random.IntN(12))), Fixed: i%3 == 0}
			holders = append(holders, start(t, d, terms, []func(*holder, int){nil, refuse}[i%2]))
			time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
		}
		pass(time.Minute)
		for _, h := range holders {
			cause := Unreachable
			if h.terms.Fixed {
				cause = Expired
			}
			wantLost(t, h, cause, h.terms.Length*7/8-2*tick, max(h.terms.Length*9/10, h.terms.Length*7/8+tick))
		}
	})
}

func TestLeaseCountsFromTheSend(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: 3 * time.Second}, func(h *holder, try int) {
			if sent := time.Now(); try == 1 {
				time.AfterFunc(1500*time.Millisecond, func() { h.Confirm(sent, h.terms.Length) })
			}
		})
		pass(time.Minute)
		wantLost(t, h, Unreachable, h.asked[0]+2600*time.Millisecond, h.asked[0]+2700*time.Millisecond)

		var late holder
		late.terms.Length = time.Second
		if err := d.Start(&late.Lease, &late, time.Now().Add(-900*time.Millisecond)); !errors.Is(err, ErrStale) {
			t.Errorf("a grant that took 90%% of its lease: %v", err)
		}
	})
}

func TestWallClockStep(t *testing.T) {
	for name, look := range map[string]func(*holder){
		"seen by Err":       func(h *holder) { _ = h.Err() },
		"seen by the wheel": func(*holder) { pass(maxSleep) },
		"seen by a reply":   func(h *holder) { confirm(h, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, d *Watchdog) {
				h := start(t, d, Terms{Length: 30 * time.Second}, confirm)
				pass(time.Second)
				stepWall(d, time.Minute)
				look(h)
				wantLost(t, h, Unreachable, time.Second, time.Second+maxSleep)
			})
		})
	}
	for name, by := range map[string]time.Duration{"short sleep": 20 * time.Second, "set back": -time.Hour} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, d *Watchdog) {
				dark := start(t, d, Terms{Length: 30 * time.Second}, nil)
				served := start(t, d, Terms{Length: 30 * time.Second}, confirm)
				stepWall(d, by)
				pass(time.Minute)
				wantLost(t, dark, Unreachable, 26*time.Second-max(0, by), 27*time.Second-max(0, by))
				if err := served.Err(); err != nil {
					t.Errorf("the lease that was renewed: %v", err)
				}
			})
		})
	}
}

func TestLostIsFinal(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: time.Second}, nil)
		pass(900 * time.Millisecond)
		asked := len(h.asked)
		confirm(h, 0)
		pass(time.Minute)
		if err := h.Stop(); !errors.Is(err, Unreachable) || len(h.asked) != asked {
			t.Errorf("Stop: %v, after %d more renewals", err, len(h.asked)-asked)
		}
	})
}

func TestBackoff(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: 5 * time.Minute}, refuse)
		pass(5 * time.Minute)
		for i := range 12 {
			want := min(minBackoff<<i, maxBackoff)
			if gap := h.asked[i+1] - h.asked[i]; gap < want*31/32 || gap > min(want*3/2, maxBackoff) {
				t.Errorf("wait %d is %v, want about %v", i+1, gap, want)
			}
		}
		if before := h.lostAt - h.asked[len(h.asked)-1]; before > h.terms.Length/50 {
			t.Errorf("the last try came %v before the loss", before)
		}
		if !errors.Is(h.cause, errDown) {
			t.Errorf("the loss does not say why: %v", h.cause)
		}
	})
}

func TestUnansweredRenewalLeavesRoomForARetry(t *testing.T) {
	for _, length := range []time.Duration{50 * time.Millisecond, time.Second, time.Hour} {
		bubble(t, func(t *testing.T, d *Watchdog) {
			h := start(t, d, Terms{Length: length}, func(h *holder, try int) {
				if try%2 == 0 {
					confirm(h, try)
				}
			})
			pass(5 * length)
			if err := h.Err(); err != nil {
				t.Errorf("lease of %v: %v", length, err)
			}
		})
	}
}

func TestLeasesThatAreDueTogetherMeet(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		var holders []*holder
		for range 1000 {
			holders = append(holders, start(t, d, Terms{Length: 30 * time.Second}, confirm))
			time.Sleep(time.Millisecond)
		}
		pass(10 * time.Second)
		moments := map[time.Time]bool{}
		for _, h := range holders {
			moments[h.started.Add(h.asked[0])] = true
		}
		if len(moments) > 5 {
			t.Errorf("renewals went out at %d moments", len(moments))
		}
	})
}

func TestHurryAndChecks(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		a := start(t, d, Terms{Name: "a", Length: time.Minute}, confirm)
		b := start(t, d, Terms{Name: "b", Length: time.Minute}, confirm)
		fixed := start(t, d, Terms{Name: "a", Length: time.Minute, Fixed: true}, confirm)
		pass(time.Second)
		d.Hurry(func(name string) bool { return name == "a" })
		b.Recheck(50*time.Millisecond, 0)
		pass(time.Second)
		if diff := cmp.Diff([]int{1, 0, 0}, []int{len(a.asked), len(b.asked), len(fixed.asked)}); diff != "" {
			t.Errorf("renewals (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff([]time.Duration{firstCheck, 1050 * time.Millisecond}, b.checks); diff != "" {
			t.Errorf("checks (-want +got):\n%s", diff)
		}
	})
}

func TestRepeatedChangesShareChecks(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: time.Hour}, confirm)
		for range 2000 {
			pass(10 * time.Millisecond)
			h.Recheck(0, 2*time.Second)
		}
		if n := len(h.checks); n < 10 || n > checkBurst+10 {
			t.Errorf("%d checks in 20 s of changes", n)
		}
		pass(time.Minute)
		h.Recheck(time.Minute, 0) // one that is far off must not hold up the next
		h.Recheck(0, 2*time.Second)
		pass(tick)
		if last := h.checks[len(h.checks)-1]; last < 80*time.Second {
			t.Errorf("after a quiet minute, the last check was at %v", last)
		}
	})
}

func TestOneConfirmationIsTrustedOnlySoLong(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		fixed := Terms{Length: 8 * time.Minute, Fixed: true, Name: "distrusted"}
		reached, extended, cutOff := start(t, d, fixed, confirm), start(t, d, fixed, confirm), start(t, d, fixed, refuse)
		renewed := start(t, d, Terms{Length: time.Hour, Name: "distrusted"}, refuse)
		extended.Extend(time.Now(), 16*time.Minute)
		pass(time.Hour)
		wantLost(t, reached, Expired, 7*time.Minute-tick, 7*time.Minute)
		wantLost(t, extended, Expired, 14*time.Minute-tick, 14*time.Minute)
		wantLost(t, cutOff, Unreachable, 7*time.Second-tick, 7*time.Second)
		wantLost(t, renewed, Unreachable, 7*time.Second-tick, 7*time.Second)
		if end := reached.asked[len(reached.asked)-1] + reached.length; end > fixed.Length {
			t.Errorf("a renewal made the fixed lease last until %v", end)
		}
	})
}

func TestPassingCountsTwoHolds(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: time.Minute}, confirm)
		pass(time.Second)
		h.Pass()
		pass(2 * time.Second)
		h.Finish(h.Stop())
		if s := d.Stats(); s.Acquired != 2 || s.Released != 2 || s.HoldTime.Count != 2 || s.HoldTime.Sum != 3*time.Second {
			t.Errorf("stats: %+v", s)
		}
	})
}

func TestStrategies(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		terms := func(s Strategy) Terms { return Terms{Length: 30 * time.Second, Strategy: s} }
		every := func(wait time.Duration) Strategy {
			return func(Progress) (time.Duration, bool) { return wait, false }
		}
		stuck := make(chan struct{})
		defer close(stuck)
		limited := start(t, d, terms(MaxHold(45*time.Second)), confirm)
		quitter := start(t, d, terms(GiveUpAfter(2)), refuse)
		eager := start(t, d, terms(every(time.Second)), confirm)
		survivors := []*holder{
			eager,
			start(t, d, terms(every(time.Hour)), confirm),
			start(t, d, terms(func(Progress) (time.Duration, bool) { panic("strategy") }), confirm),
			start(t, d, terms(func(Progress) (time.Duration, bool) { <-stuck; return 0, false }), confirm),
		}
		pass(2 * time.Minute)
		wantLost(t, limited, Vetoed, 45*time.Second, 45*time.Second+5*tick)
		wantLost(t, quitter, Vetoed, quitter.asked[1], quitter.asked[1])
		if len(eager.asked) != 120 {
			t.Errorf("%d renewals in 120 s, at one a second", len(eager.asked))
		}
		for i, h := range survivors {
			if err := h.Err(); err != nil {
				t.Errorf("lease %d: %v", i, err)
			}
		}
	})
}

func TestEventsStatesAndStats(t *testing.T) {
	var kinds []EventKind
	listeners := []Listener{func(Event) { panic("listener") }, func(e Event) { kinds = append(kinds, e.Kind) }}
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: 3 * time.Second}, func(h *holder, try int) {
			[]func(*holder, int){confirm, refuse}[try%2](h, try)
		})
		var states []State
		look := func(after time.Duration) {
			pass(after)
			for state, n := range d.Stats().Leases {
				states = append(states, slices.Repeat([]State{State(state)}, n)...)
			}
		}
		look(0)
		look(time.Second)
		look(200 * time.Millisecond)
		if err := h.Stop(); err != nil {
			t.Fatal(err)
		}
		look(time.Minute)
		h.Finish(nil)
		look(0)
		if diff := cmp.Diff([]State{Initial, Retrying, Running, Terminating}, states); diff != "" {
			t.Errorf("states (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff([]EventKind{Acquired, Retried, Renewed, Released}, kinds); diff != "" {
			t.Errorf("events (-want +got):\n%s", diff)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.alarmAt != never {
			t.Error("the watchdog still wakes, with no lease left")
		}
	}, listeners...)
}

func TestManyFailingLeasesMakeFewLogLines(t *testing.T) {
	var log bytes.Buffer
	var once sync.Once
	stuck := func(Event) { once.Do(func() { time.Sleep(time.Minute) }) }
	bubble(t, func(t *testing.T, d *Watchdog) {
		d.logger = slog.New(slog.NewTextHandler(&log, nil))
		for range 10000 {
			start(t, d, Terms{Length: 3 * time.Second}, refuse)
		}
		pass(5 * time.Minute)
		if stats := d.Stats(); stats.Lost[Unreachable] != 10000 || stats.DroppedEvents == 0 {
			t.Errorf("lost %v, dropped %d events", stats.Lost, stats.DroppedEvents)
		}
		if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "keep failing") || !strings.Contains(text, "lock lost") {
			t.Errorf("log:\n%s", text)
		}
	}, stuck)
}

func TestCloseEndsEveryLease(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		h := start(t, d, Terms{Length: time.Minute}, confirm)
		d.Close(errClosed)
		d.Wait()
		if err := d.Start(new(Lease), h, time.Now()); !errors.Is(h.cause, errClosed) || !errors.Is(err, errClosed) {
			t.Errorf("the holder heard %v; Start gave %v", h.cause, err)
		}
	})
}

// slowLog takes a second over each line.
type slowLog struct{ lines int }

func (l *slowLog) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	l.lines++
	return len(p), nil
}

func TestCloseWaitsForTheLog(t *testing.T) {
	bubble(t, func(t *testing.T, d *Watchdog) {
		var log slowLog
		d.logger = slog.New(slog.NewTextHandler(&log, nil))
		start(t, d, Terms{Length: time.Minute}, confirm).Lose(Deleted)
		d.Close(errClosed)
		d.Wait()
		if log.lines != 1 {
			t.Errorf("%d lines were written by the time Close returned, want 1", log.lines)
		}
	})
}
