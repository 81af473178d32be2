package redisson_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// victimURL is the environment variable that turns the test binary into a
// holder to be killed.
const victimURL = "HOLDFAST_TEST_VICTIM_URL"

// holdUntilKilled takes a lock for each of the conflicts, under these names.
func holdUntilKilled(url string, names []string) {
	ctx := context.Background()
	c, err := lock.Dial(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	for i, name := range names {
		if _, err := conflicts[i].held.mutex(c, name, lock.Lease(watchdog)).Lock(ctx); err != nil {
			log.Fatal(err)
		}
	}
	time.Sleep(time.Minute)
	log.Fatal("never killed")
}

func (w *world) testKilledGo(t *testing.T) {
	names := conflictNames(t)
	victim := exec.CommandContext(t.Context(), os.Args[0], names...)
	victim.Env = append(os.Environ(), victimURL+"="+w.nodes[0].URL())
	victim.Stderr = os.Stderr
	exited, err := redistest.Spawn(victim)
	must(t, err)

	var heirs []owner
	for i, name := range names {
		server := w.server(t, name)
		redistest.Eventually(t, "the victim to hold "+name, func() bool { return server.Exists(t, name) })
		heirs = append(heirs, w.inJava(t, conflicts[i].wanted, name))
		if conflicts[i].wanted == fair && w.version == redisson.OldV3 {
			// Its fair waiter sleeps through the expiry of a lease that was renewed.
			heirs[i] = w.inGo(t, fair, name)
		}
	}
	inherit(t, heirs, func() {
		must(t, victim.Process.Kill())
		<-exited
	})
}

func (w *world) testKilledJava(t *testing.T) {
	var heirs []owner
	for i, name := range conflictNames(t) {
		must(t, w.inJava(t, conflicts[i].held, name).lock())
		heirs = append(heirs, w.inGo(t, conflicts[i].wanted, name))
	}
	inherit(t, heirs, w.jvm.Close)
}

func conflictNames(t *testing.T) (names []string) {
	for _, c := range conflicts {
		names = append(names, nameFor(t, c.held, c.wanted))
	}
	return names
}

// inherit checks that the heirs wait for as long as the holder lives and
// renews, and that each has its lock about one lease after the kill.
func inherit(t *testing.T, heirs []owner, kill func()) {
	t.Helper()
	var entered []<-chan error
	for _, heir := range heirs {
		entered = append(entered, background(heir.lock))
	}
	time.Sleep(watchdog + time.Second/2)
	for i, c := range conflicts {
		if len(entered[i]) > 0 {
			t.Fatalf("%s returned %v under a live %s", c.wanted, <-entered[i], c.held)
		}
	}
	kill()
	killed := time.Now()
	for i, c := range conflicts {
		must(t, redistest.Receive(t, fmt.Sprint(c.wanted, " after a killed ", c.held), entered[i]))
		must(t, heirs[i].unlock())
	}
	if took := time.Since(killed); took > 2*watchdog {
		t.Errorf("the locks passed on %v after the kill, with a lease of %v", took, watchdog)
	}
}
