package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// In these tests, some clients find a primary through its sentinels, and others by its name.

// processByName returns a process that reaches a group's primary by a plain URL, even if there are sentinels.
func (w *world) processByName() *process {
	p := w.newProcess()
	c, err := lock.Config{Dialer: p.dialGroup, Logger: slog.New(slog.DiscardHandler)}.Dial(w.Context(), "redis://"+groupName)
	harness.Must(w, err)
	p.Client, p.clients = c, []*lock.Client{c}
	w.Cleanup(p.close)
	return p
}

func afterOneFailover(t *testing.T, test func(w *world, p *process)) {
	simulateGroup(t, layout{replicas: 1, sentinels: 3}, func(w *world) {
		p := w.process()
		w.group.promote(w.servers[1])
		w.settle(w.servers[1])
		time.Sleep(5 * time.Minute)
		harness.Release(w, w.take(p.Mutex(name)))
		test(w, p)
	})
}

func TestPlainURLToASentinelsPrimaryStartsNoQuarantine(t *testing.T) {
	afterOneFailover(t, func(w *world, p *process) {
		visitor := w.processByName()
		time.Sleep(time.Second)
		visitor.close()
		time.Sleep(5 * time.Second)
		_, err := p.Mutex(name).TryLock(w.Context())
		harness.Must(w, err)
	})
}

func TestPlainAndSentinelClientsShareAPrimary(t *testing.T) {
	afterOneFailover(t, func(w *world, p *process) {
		h := w.take(p.Mutex("held"))
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Minute)
		defer cancel()
		var both sync.WaitGroup
		for i, c := range []*process{p, w.processByName()} {
			both.Go(func() {
				time.Sleep(5 * time.Second)
				if _, err := c.Mutex(fmt.Sprint("free", i)).Lock(ctx); err != nil {
					w.Errorf("client %d, after %v: %v", i, time.Since(w.began), err)
				}
			})
		}
		both.Wait()
		if err := h.Err(); err != nil {
			w.Errorf("the running hold: %v", err)
		}
	})
}

func TestPlainAndSentinelClientsPauseOnceForAFailover(t *testing.T) {
	for offset := time.Duration(0); offset < 2*time.Second; offset += 300 * time.Millisecond {
		afterOneFailover(t, func(w *world, p *process) {
			time.Sleep(offset)
			plain := w.processByName()
			h := w.take(plain.Mutex(name))
			pause := w.longestPause(p, func() {
				w.servers[1].kill()
				w.group.promote(w.servers[0])
				w.servers[1].start(nil)
				w.settle(w.servers[0])
			})
			harness.WantWithin(w, "the pause", pause, quarantine, quarantine+2*beatPeriod)
			harness.WantHeldFor(w, 0, h)
		})
	}
}
