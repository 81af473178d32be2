package network

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestHoldSurvivesABriefOutage(t *testing.T) {
	t.Parallel()
	for fault, begin := range map[string]func(*proxy.Proxy){
		"renewal swallowed":   func(p *proxy.Proxy) { p.Once(proxy.Request(renew), proxy.Blackhole) },
		"reply swallowed":     func(p *proxy.Proxy) { p.Once(proxy.ReplyTo(renew), proxy.Blackhole) },
		"connections refused": (*proxy.Proxy).Refuse,
		"server busy": func(p *proxy.Proxy) {
			p.On(proxy.Request("EVAL"), proxy.Answer("-BUSY Redis is busy running a script.\r\n"))
		},
	} {
		t.Run(fault, func(t *testing.T) {
			s := harness.Pair(t, lock.Config{})
			h := s.A.Take(lock.Lease(lease))
			time.Sleep(lease / 6) // so that the outage spans the first renewal
			begin(s.A.Net)
			redistest.Eventually(s, "a renewal to fail", func() bool { return s.A.Stats().Retried > 0 })
			time.Sleep(time.Until(h.Expiry().Add(-lease / 2)))
			s.A.Heal()

			harness.WantHeldFor(s, 5*lease/2, h)
			s.WantCount(h, 1)
		})
	}
}

// wantToldFirst has b wait for the lock that h is about to lose.
func wantToldFirst(s *harness.Scene, h *lock.Held, cause watchdog.Cause) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), redistest.Patience)
	defer cancel()
	_, err := s.B.Mutex(name).Lock(ctx)
	harness.WantErr(s, context.Cause(h.Context()), lock.ErrLost, cause)
	s.Must(err)
}

func TestHolderOnADarkNetworkIsToldBeforeTheNextEnters(t *testing.T) {
	t.Parallel()
	for _, renewals := range []uint64{0, 1} {
		t.Run(fmt.Sprintf("after %d renewals", renewals), func(t *testing.T) {
			s := harness.Pair(t, impatient)
			h := s.A.Take(lock.Lease(lease))
			redistest.Eventually(s, "the renewals", func() bool { return s.A.Stats().Renewed >= renewals })
			s.A.Net.Blackhole()
			wantToldFirst(s, h, watchdog.Unreachable)

			// Lost is final, and renewals that arrive late touch nothing.
			s.A.Heal()
			next := s.Redis.Hash(s, name)
			harness.WantErr(s, h.Unlock(), lock.ErrLost)
			if now := s.Redis.Hash(s, name); len(now) != 1 || !maps.Equal(now, next) {
				s.Errorf("the next hold went from %v to %v", next, now)
			}
		})
	}
}

func TestGrantThatArrivesAfterItsLeaseIsNotAHold(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	late := s.A.Net.Once(proxy.ReplyTo(acquire), proxy.Hold)
	w := s.Start(s.A.Mutex(name, lock.Lease(100*time.Millisecond), lock.MaxWait(0)))
	s.Await(late)
	next := s.Start(s.B.Mutex(name)).Held(s)
	late.Remove()

	if w.Err(s) == nil {
		s.Error("Lock succeeded while another client held the name")
	}
	s.WantCount(next, 1)
}

func TestRepeatedFailuresAreHeardLoggedAndCanEndTheHold(t *testing.T) {
	var logged harness.Log
	retries := make(chan int, 100)
	s := harness.Pair(t, lock.Config{Logger: logged.Logger(), Listeners: []watchdog.Listener{func(e watchdog.Event) {
		if e.Kind == watchdog.Retried {
			retries <- e.Failures
		}
	}}})
	s.A.Net.On(proxy.Request(renew), proxy.Answer("-LOADING Redis is loading the dataset in memory\r\n"))
	h := s.A.Take(lock.Lease(3*lease), lock.Renewal(watchdog.GiveUpAfter(4)))

	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Vetoed)
	for want := 1; want <= 3; want++ {
		if got := redistest.Receive(s, "a retry", retries); got != want {
			s.Errorf("retry %d reported %d failures", want, got)
		}
	}
	redistest.Eventually(s, "a warning", func() bool { return len(logged.Lines("LOADING")) > 0 })
}

func TestBadListenerDelaysNoRenewalAndNoLoss(t *testing.T) {
	t.Parallel()
	for fault, misbehave := range map[string]func(context.Context){
		"blocks": func(ctx context.Context) { <-ctx.Done() },
		"panics": func(context.Context) { panic("a listener's bug") },
	} {
		t.Run(fault, func(t *testing.T) {
			var called atomic.Bool
			listener := func(watchdog.Event) {
				called.Store(true)
				misbehave(t.Context())
			}
			s := harness.Pair(t, lock.Config{Listeners: []watchdog.Listener{listener}})
			var holds []*lock.Held
			for i := range 10 {
				holds = append(holds, s.Take(s.A.Mutex(strconv.Itoa(i), lock.Lease(lease))))
			}
			wantToldFirst(s, s.A.Take(lock.FixedLease(lease)), watchdog.Expired)
			harness.WantHeldFor(s, lease/2, holds...)
			s.Unlock(holds...)
			harness.Equal(s, "the listener was called", true, called.Load())
		})
	}
}

func TestBadStrategyLeavesRenewalAtItsDefault(t *testing.T) {
	t.Parallel()
	for fault, misbehave := range map[string]func(context.Context){
		"blocks": func(ctx context.Context) { <-ctx.Done() },
		"panics": func(context.Context) { panic("a strategy's bug") },
	} {
		t.Run(fault, func(t *testing.T) {
			s := harness.Pair(t, lock.Config{})
			var called atomic.Bool
			other := s.Take(s.A.Mutex("other", lock.Lease(lease)))
			h := s.A.Take(lock.Lease(lease), lock.Renewal(func(p watchdog.Progress) (time.Duration, bool) {
				if p.Held > lease/6 {
					called.Store(true)
					misbehave(s.Context())
				}
				return p.Wait, false
			}))
			harness.WantHeldFor(s, 2*lease, h, other)
			harness.Equal(s, "the strategy misbehaved", true, called.Load())
			s.WantCount(h, 1)
		})
	}
}

// holderURL in the environment makes the test binary run holdAndReport.
const holderURL = "HOLDFAST_TEST_HOLDER_URL"

// holdAndReport takes the lock, and after a line of input prints whether it is lost.
func holdAndReport(url string) {
	c, err := lock.Dial(context.Background(), url)
	if err != nil {
		log.Fatal(err)
	}
	h, err := c.Mutex(name, lock.Lease(lease)).Lock(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("held")
	bufio.NewScanner(os.Stdin).Scan()
	fmt.Println("lost:", errors.Is(h.Err(), lock.ErrLost))
	fmt.Println("lost at Unlock:", errors.Is(h.Unlock(), lock.ErrLost))
}

func TestStoppedHolderKnowsAtOnceWhenItResumes(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	holder := exec.Command(os.Args[0])
	holder.Env = append(os.Environ(), holderURL+"="+s.Redis.URL())
	stdin, err := holder.StdinPipe()
	s.Must(err)
	stdout, w, err := os.Pipe()
	s.Must(err)
	holder.Stdout = w
	exited, err := redistest.Spawn(holder)
	s.Must(errors.Join(err, w.Close()))
	defer func() {
		_ = holder.Process.Kill()
		<-exited
		_ = stdout.Close()
	}()
	lines := bufio.NewScanner(stdout)
	wantLine := func(want string) {
		s.Helper()
		if lines.Scan(); lines.Text() != want {
			s.Fatalf("the holder said %q, want %q", lines.Text(), want)
		}
	}

	wantLine("held")
	if err := redistest.Pause(holder.Process); err != nil {
		s.Skipf("cannot stop a process: %v", err)
	}
	next := s.Start(s.B.Mutex(name)).Held(s)
	time.Sleep(lease)
	// The question is waiting when it wakes, so no timer need have run.
	_, err = fmt.Fprintln(stdin)
	s.Must(errors.Join(err, redistest.Resume(holder.Process)))

	wantLine("lost: true")
	wantLine("lost at Unlock: true")
	s.WantCount(next, 1)
}
