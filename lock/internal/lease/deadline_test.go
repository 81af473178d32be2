package lease

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/wheel"
	"github.com/holdfast/holdfast/watchdog"
)

// onRenewal applies f to each renewal, and returns a function that gives their times.
func (r *rig) onRenewal(f func(try int, key string) mishap) (times func() []time.Time) {
	var all []time.Time
	r.onScript(func(operation, key string) mishap {
		if operation != "renew" {
			return mishap{}
		}
		all = append(all, time.Now())
		return f(len(all), key)
	})
	return func() []time.Time {
		r.mu.Lock()
		defer r.mu.Unlock()
		return all
	}
}

func served(int, string) mishap  { return mishap{} }
func refused(int, string) mishap { return mishap{refused: true} }

func (r *rig) wantLost(h *holder, cause error, from, to time.Duration) {
	r.Helper()
	synctest.Wait()
	select {
	case at := <-h.ended:
		if err := h.signal.Err(); !errors.Is(err, cause) || !errors.Is(err, fault.ErrLost) || at < from || at > to {
			r.Errorf("a lease of %v ended at %v with %v, want %v from %v to %v", h.Terms().Length, at, err, cause, from, to)
		}
	default:
		r.Errorf("a lease of %v has not ended", h.Terms().Length)
	}
}

func (r *rig) wantLive(h *holder) {
	r.Helper()
	if err := h.Err(); err != nil {
		r.Errorf("a lease of %v: %v", h.Terms().Length, err)
	}
}

func TestHolderStopsFirstWhateverTheLease(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		k, random := r.keeper(conn.Config{Quarantine: time.Minute}), rand.New(rand.NewPCG(1, 2))
		r.onRenewal(func(try int, _ string) mishap { return mishap{refused: try%2 == 0, ignored: try%2 == 1} })
		var holders []*holder
		for i := range 300 {
			terms := mutexTerms(fmt.Sprint(i), 10*time.Millisecond+time.Duration(random.Int64N(int64(time.Minute)>>random.IntN(12))))
			terms.Fixed = i%3 == 0
			holders = append(holders, r.take(k, terms))
		}
		pass(time.Minute)
		for _, h := range holders {
			cause, length := watchdog.Unreachable, h.Terms().Length
			if h.Terms().Fixed {
				cause = watchdog.Expired
			}
			r.wantLost(h, cause, length*7/8-2*wheel.Tick, length*7/8+wheel.Tick)
		}
	})
}

func TestRenewalCountsFromItsSend(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		k := r.keeper(conn.Config{})
		r.warmUp(k)
		renewals := r.onRenewal(func(try int, _ string) mishap { return mishap{replyDelay: 1500 * time.Millisecond, refused: try > 1} })
		h := r.take(k, mutexTerms("a", 3*time.Second))
		pass(time.Minute)
		deadline := renewals()[0].Sub(h.asked) + 3*time.Second*7/8
		r.wantLost(h, watchdog.Unreachable, deadline-wheel.Tick, deadline)
	})
}

// stepWall moves the wall clock alone, as a machine's sleep does.
func stepWall(k *Keeper, by time.Duration) {
	pass(time.Nanosecond)
	k.mu.Lock()
	defer k.mu.Unlock()
	stepped := time.Now()
	k.clock.wall = func(t time.Time) int64 {
		if t.Before(stepped) {
			return t.UnixNano()
		}
		return t.Add(by).UnixNano()
	}
}

func TestDeadlineThatPassedInSleepIsFinal(t *testing.T) {
	for name, look := range map[string]func(*rig, *holder){
		"seen by Err":       func(_ *rig, h *holder) { _ = h.Err() },
		"seen by the timer": func(*rig, *holder) { pass(maxSleep) },
		"seen by a renewal": func(_ *rig, h *holder) { h.lease.renew() },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(r *rig) {
				k := r.keeper(conn.Config{})
				h := r.take(k, mutexTerms("a", 30*time.Second))
				pass(time.Second)
				stepWall(k, time.Minute)
				look(r, h)
				r.wantLost(h, watchdog.Unreachable, time.Second, time.Second+maxSleep+wheel.Tick)
			})
		})
	}
}

func TestStepOfTheWallClockNeverLengthensALease(t *testing.T) {
	for _, step := range []time.Duration{20 * time.Second, -time.Hour} {
		onFakeTime(t, func(r *rig) {
			k, cutOff := r.keeper(conn.Config{}), r.keeper(conn.Config{})
			r.onRenewal(func(_ int, key string) mishap { return mishap{refused: key == "dark"} })
			dark, renewed := r.take(cutOff, mutexTerms("dark", 30*time.Second)), r.take(k, mutexTerms("renewed", 30*time.Second))
			stepWall(k, step)
			stepWall(cutOff, step)
			pass(time.Minute)
			r.wantLost(dark, watchdog.Unreachable, 26*time.Second-max(0, step), 27*time.Second-max(0, step))
			r.wantLive(renewed)
		})
	}
}

func TestRenewalsBackOffAndTheLastComesJustInTime(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		const length = 5 * time.Minute
		renewals := r.onRenewal(refused)
		h := r.take(r.keeper(conn.Config{Quarantine: length}), mutexTerms("a", length))
		pass(length)
		times := renewals()
		for i := range 12 {
			want := min(minBackoff<<i, maxBackoff)
			if gap := times[i+1].Sub(times[i]); gap < want*31/32 || gap > min(want*3/2, maxBackoff) {
				r.Errorf("wait %d is %v, want about %v", i+1, gap, want)
			}
		}
		if before := <-h.ended - times[len(times)-1].Sub(h.asked); before < 0 || before > length/50 {
			r.Errorf("the last try came %v before the loss", before)
		}
		if err := h.Err(); err == nil || !strings.Contains(err.Error(), "LOADING down") {
			r.Errorf("the loss does not say why: %v", err)
		}
	})
}

func TestUnansweredRenewalLeavesRoomForARetry(t *testing.T) {
	for _, length := range []time.Duration{50 * time.Millisecond, time.Second, time.Minute} {
		onFakeTime(t, func(r *rig) {
			k := r.keeper(conn.Config{})
			r.warmUp(k)
			r.onRenewal(func(try int, _ string) mishap { return mishap{ignored: try == 1 || try == 3} })
			h := r.take(k, mutexTerms("a", length))
			pass(5 * length)
			r.wantLive(h)
		})
	}
}

func TestLeasesThatAreDueTogetherShareTheirRenewals(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		k, renewals := r.keeper(conn.Config{}), r.onRenewal(served)
		for i := range 1000 {
			r.take(k, mutexTerms(fmt.Sprint(i), 30*time.Second))
			time.Sleep(time.Millisecond)
		}
		pass(10 * time.Second)
		moments := map[time.Time]bool{}
		for _, at := range renewals() {
			moments[at] = true
		}
		if stats, _ := k.Stats(); stats.Renewed != 1000 || len(moments) > 5 {
			r.Errorf("%d renewals went out at %d moments", stats.Renewed, len(moments))
		}
	})
}

func TestOneAnswerIsTrustedForAQuarantineAtMost(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		const length = 8 * time.Minute
		config := conn.Config{Quarantine: 8 * time.Second}
		k, cutOff := r.keeper(config), r.keeper(config)
		r.onRenewal(func(_ int, key string) mishap { return mishap{refused: strings.HasPrefix(key, "dark")} })
		reached, extended := r.take(k, fixedTerms("a", length)), r.take(k, fixedTerms("b", length))
		darkFixed, darkRenewed := r.take(cutOff, fixedTerms("dark 1", length)), r.take(cutOff, mutexTerms("dark 2", time.Hour))
		if err := extended.Extend(r.Context(), 2*length); err != nil {
			r.Fatal(err)
		}
		pass(length + wheel.Tick)
		r.mu.Lock()
		if left := r.server.Do("PTTL", "a").Int; left != -2 {
			r.Errorf("renewals made the fixed lease last %d ms too long", left)
		}
		r.mu.Unlock()
		pass(length)
		r.wantLost(reached, watchdog.Expired, 7*time.Minute-wheel.Tick, 7*time.Minute)
		r.wantLost(extended, watchdog.Expired, 14*time.Minute-wheel.Tick, 14*time.Minute)
		r.wantLost(darkFixed, watchdog.Unreachable, 7*time.Second-wheel.Tick, 7*time.Second)
		r.wantLost(darkRenewed, watchdog.Unreachable, 7*time.Second-wheel.Tick, 7*time.Second)
	})
}

// A rival's pause after a restart goes by the lock's lease, of which an extension says nothing.
func TestExtensionIsTrustedNoLongerThanTheLease(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		h := r.take(r.keeper(conn.Config{}), fixedTerms("a", 8*time.Second))
		if err := h.Extend(r.Context(), time.Hour); err != nil {
			r.Fatal(err)
		}
		pass(time.Minute)
		r.wantLive(h)
		r.onRenewal(refused)
		pass(time.Hour)
		r.wantLost(h, watchdog.Unreachable, time.Minute, time.Minute+7*time.Second)
	})
}

func TestLeaseWhoseBatonIsNeverUsedRunsOut(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		k := r.keeper(conn.Config{})
		if _, err := r.take(k, mutexTerms("a", time.Second)).Finish(); err != nil {
			r.Fatal(err)
		}
		pass(time.Second + wheel.Tick)
		r.take(r.keeper(conn.Config{}), mutexTerms("a", time.Second))
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.wheel.Len() != 0 || k.alarmAt != never {
			r.Error("the timer still runs, with no lease left")
		}
	})
}

func TestPassingALeaseCountsTwoHolds(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		k, terms := r.keeper(conn.Config{}), mutexTerms("a", time.Minute)
		first := r.take(k, terms)
		pass(time.Millisecond)
		b, _ := first.Finish()
		second, err := k.Acquire(r.Context(), terms, Origin{}, tryOnce{b})
		if err != nil || second.lease != first.lease {
			r.Fatalf("the lease did not pass: %v", err)
		}
		pass(2 * time.Millisecond)
		b, _ = second.Finish()
		b.Release()
		if s, _ := k.Stats(); s.Acquired != 2 || s.Released != 2 || s.HoldTime.Count != 2 || s.HoldTime.Sum != 3*time.Millisecond {
			r.Errorf("stats: %+v", s)
		}
	})
}
