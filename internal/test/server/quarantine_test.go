package server

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// witness returns a client that has used a server and then seen it restart.
func witness(t *testing.T, config lock.Config) (*lock.Client, *redistest.Server) {
	t.Helper()
	s := redistest.Start(t)
	c := harness.DialWith(t, config, s.URL())
	harness.Release(t, harness.Take(t.Context(), t, c.Mutex("a")))
	harness.Must(t, s.Restart())
	return c, s
}

// wantQuarantine fails unless a try for m is refused for a quarantine.
func wantQuarantine(t *testing.T, m *lock.Mutex) lock.QuarantineError {
	t.Helper()
	_, err := m.TryLock(t.Context())
	harness.WantErr(t, err, lock.ErrUnavailable)
	harness.WantFailure(t, err)
	var quarantine *lock.QuarantineError
	if !errors.As(err, &quarantine) {
		t.Fatalf("got error %v, want a quarantine", err)
	}
	return *quarantine
}

func TestQuarantineSaysWhyAndForHowLong(t *testing.T) {
	t.Parallel()
	var log harness.Log
	before := time.Now()
	c, s := witness(t, lock.Config{Logger: log.Logger()})

	quarantine := wantQuarantine(t, c.Mutex("a"))
	harness.WantWithin(t, "end of the quarantine", quarantine.Until.Sub(before), 33*time.Second, 34*time.Second+time.Since(before))
	wantQuarantine(t, c.Mutex("b"))
	_, err := c.Mutex("c", lock.MaxWait(50*time.Millisecond)).Lock(t.Context())
	harness.WantErr(t, err, lock.ErrUnavailable)
	harness.WantFailure(t, err)
	harness.WantErr(t, c.Ping(t.Context()), lock.ErrUnavailable)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = c.Mutex("d").Lock(ctx)
	harness.WantErr(t, err, context.DeadlineExceeded, lock.ErrUnavailable)
	if keys := s.Keys(t); len(keys) > 0 {
		t.Errorf("the server has %q", keys)
	}

	harness.Must(t, c.Close()) // which waits for the log
	lines := log.Lines("quarantine")
	if len(lines) != 1 {
		t.Fatalf("got log %q, want one line about the quarantine", log.Lines(""))
	}
	duration := regexp.MustCompile(`\b\d+(\.\d+)? ?s\b`)
	for _, text := range []string{quarantine.Error(), lines[0]} {
		if !strings.Contains(text, "restart") || !duration.MatchString(text) {
			t.Errorf("%q does not say why and for how long", text)
		}
	}
}

func TestQuarantineLastsForTheLeaseThatIsAskedFor(t *testing.T) {
	t.Parallel()
	before := time.Now()
	c, _ := witness(t, lock.Config{})
	// It is longer than the retries, through which Lock must wait.
	waiter := harness.Wait(t.Context(), c.Mutex("a", lock.Lease(contestLease)))
	if waited := waiter.GrantedAt(t).Sub(before); waited < contestLease {
		t.Errorf("granted after %v, want %v or more", waited, contestLease)
	}
	wantQuarantine(t, c.Mutex("b"))
}

func TestClientThatDialsDuringAQuarantineKeepsIt(t *testing.T) {
	t.Parallel()
	c, s := witness(t, lock.Config{})
	first := wantQuarantine(t, c.Mutex("a"))
	harness.Must(t, c.Close())
	late := wantQuarantine(t, harness.Dial(t, s.URL()).Mutex("a"))
	harness.WantWithin(t, "the newcomer's quarantine ends later by", late.Until.Sub(first.Until), -time.Second, time.Second)
}

// Each run of the command is such a newcomer.
func TestNewcomersDoNotProlongAQuarantine(t *testing.T) {
	t.Parallel()
	c, s := witness(t, lock.Config{})
	wantQuarantine(t, c.Mutex("a"))
	redistest.Eventually(t, "a newcomer to be granted a lock", func() bool {
		time.Sleep(200 * time.Millisecond)
		newcomer := harness.DialWith(t, lock.Config{Retries: -1}, s.URL())
		defer newcomer.Close()
		_, err := newcomer.Mutex("a", lock.Lease(contestLease)).TryLock(t.Context())
		return err == nil
	})
}

func TestConfigCapsTheQuarantine(t *testing.T) {
	t.Parallel()
	t.Run("at two minutes by default", func(t *testing.T) {
		t.Parallel()
		c, _ := witness(t, lock.Config{})
		harness.WantWithin(t, "time left", time.Until(wantQuarantine(t, c.Mutex("a", lock.Lease(time.Hour))).Until), 110*time.Second, 124*time.Second)
	})
	t.Run("higher", func(t *testing.T) {
		t.Parallel()
		c, _ := witness(t, lock.Config{Quarantine: 10 * time.Minute})
		harness.WantWithin(t, "time left", time.Until(wantQuarantine(t, c.Mutex("a", lock.Lease(time.Hour))).Until), 9*time.Minute, 10*time.Minute+4*time.Second)
	})
	t.Run("lower", func(t *testing.T) {
		t.Parallel()
		before := time.Now()
		c, _ := witness(t, lock.Config{Quarantine: time.Second})
		if waited := harness.Wait(t.Context(), c.Mutex("a", lock.Lease(time.Hour))).GrantedAt(t).Sub(before); waited < time.Second {
			t.Errorf("granted after %v, want 1s or more", waited)
		}
	})
	t.Run("none", func(t *testing.T) {
		t.Parallel()
		var log harness.Log
		c, _ := witness(t, lock.Config{Quarantine: -1, Logger: log.Logger()})
		harness.Release(t, harness.Take(t.Context(), t, c.Mutex("a")))
		if lines := log.Lines("quarantine"); len(lines) > 0 {
			t.Errorf("got log %q", lines)
		}
	})
}

func TestRenewalsAndReleasesGoOnInAQuarantine(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "appendonly yes", "appendfsync no")
	c := harness.Dial(t, s.URL())
	h := harness.Take(t.Context(), t, c.Mutex("a", lock.Lease(restartLease)))
	harness.Must(t, s.Restart())

	harness.WantHeldFor(t, restartLease, h)
	harness.Release(t, h)
	if s.Exists(t, "a") {
		t.Error("the lock is still there")
	}
	wantQuarantine(t, c.Mutex("a"))
}

// A Java client keeps no quarantine, and may have been in and out.
func TestHolderDoesNotReclaimALockThatARestartLost(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a"))
	harness.Must(t, s.Restart())
	harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost)
	if s.Exists(t, "a") {
		t.Error("the key was made again")
	}
}

func TestFirstBootIsNoQuarantine(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			c, err := lock.Config{Retries: -1}.Dial(t.Context(), s.URL())
			if err == nil {
				defer c.Close()
				_, err = c.Mutex(fmt.Sprint(i)).TryLock(t.Context())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	harness.Equal(t, "the keys that are left", nil, s.Strings(t, "KEYS", "holdfast*"))
}

func TestStrictClientTakesAFirstBootForARestart(t *testing.T) {
	t.Parallel()
	before := time.Now()
	c := harness.Dial(t, redistest.Start(t).URL()+"?strict=true")
	wantQuarantine(t, c.Mutex("a"))
	harness.WantNoSooner(t, "the grant", harness.Wait(t.Context(), c.Mutex("a", lock.Lease(time.Second))).GrantedAt(t), before.Add(4*time.Second))
}

func TestRestartPausesEvenIfReplicasAreTrusted(t *testing.T) {
	t.Parallel()
	s, _ := redistest.Config{}.StartReplicated(t, 1)
	c := harness.DialWith(t, lock.Config{TrustReplicas: true}, s.URL())
	s.Must(t, "SAVE") // from Redis 7, it then names its former self as a promoted replica would
	harness.Must(t, s.Restart())
	wantQuarantine(t, c.Mutex("a"))
	wantQuarantine(t, harness.DialWith(t, lock.Config{TrustReplicas: true}, s.URL()).Mutex("a"))
}

func TestQuarantineIsSharedWhenMemoryIsFull(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "maxmemory 1")
	c := harness.Dial(t, s.URL())
	harness.Must(t, s.Restart())
	wantQuarantine(t, c.Mutex("a"))
	wantQuarantine(t, harness.Dial(t, s.URL()).Mutex("a"))
}

func TestClientThatMayNotShareAQuarantineKeepsItAndWarnsOnce(t *testing.T) {
	t.Parallel()
	for _, rights := range []string{"~a +@all", "%R~* ~a +@all"} {
		t.Run(rights, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			if _, err := s.Do(append([]string{"ACL", "SETUSER", "app", "on", ">pw", "&*"}, strings.Fields(rights)...)...); err != nil {
				t.Skipf("this server has no such rule: %v", err)
			}
			s.Must(t, "CONFIG", "REWRITE")
			var log harness.Log
			c := harness.DialWith(t, lock.Config{Logger: log.Logger()}, "redis://app:pw@"+s.Addr)
			harness.Must(t, s.Restart())
			wantQuarantine(t, c.Mutex("a"))
			harness.Release(t, harness.TakeEventually(t, c.Mutex("a", lock.Lease(time.Second))))
			harness.Must(t, c.Close())
			harness.Equal(t, "warnings of the refusal", 1, len(log.Lines("holdfast_leases:term is refused")))
		})
	}
}

func TestLostConnectionsAndScriptsAreNoRestart(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := harness.Dial(t, s.URL())
	for _, disturb := range [][]string{{"CLIENT", "KILL", "TYPE", "normal"}, {"SCRIPT", "FLUSH"}, {"CONFIG", "RESETSTAT"}, {"PING"}} {
		harness.Release(t, harness.Take(t.Context(), t, c.Mutex("a")))
		s.Must(t, disturb...)
	}
}

// Counted in Redis, so that commands inside scripts count too.
func TestUncontendedLockCostsTwoScriptsWhereNothingIsEvicted(t *testing.T) {
	t.Parallel()
	const cycles, commandsInACycle = 200, 7
	s := redistest.Start(t, redistest.Evicting("noeviction")...)
	p := proxy.Start(t, s.Addr)
	m := harness.Dial(t, p.URL()).Mutex("a")
	harness.Release(t, harness.Take(t.Context(), t, m))

	requests := p.On(proxy.Request(""), proxy.Pass)
	s.Must(t, "CONFIG", "RESETSTAT")
	began := time.Now()
	for range cycles {
		harness.Release(t, harness.Take(t.Context(), t, m))
	}
	stats, err := s.Info("stats")
	harness.Must(t, err)
	var commands int
	_, err = fmt.Sscan(stats["total_commands_processed"], &commands)
	harness.Must(t, err)

	background := 10 + int(time.Since(began)/(20*time.Millisecond)) // surveys, and holds slow enough to be watched
	if got := requests.Hits(); got < 2*cycles || got > 2*cycles+background {
		t.Errorf("got %d round trips for %d cycles, want 2 for each", got, cycles)
	}
	if commands > commandsInACycle*cycles+background {
		t.Errorf("Redis ran %d commands for %d cycles, want at most %d for each", commands, cycles, commandsInACycle)
	}
}
