package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// These tests check that a client goes on hearing of messages and changes after a fault.

// A pool that cannot dial takes the connection on which Redis tracks the lock, and later closes it.
func TestDeletionIsNoticedAfterDialsHaveFailed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.newProcess()
		var noDials atomic.Bool
		c, err := lock.Config{Logger: slog.New(slog.DiscardHandler), Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if noDials.Load() {
				return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.EMFILE}
			}
			return p.link.dial(ctx, network, addr)
		}}.Dial(w.Context(), "redis://server0")
		harness.Must(w, err)
		defer c.Close()
		h := w.take(c.Mutex(name, lock.FixedLease(time.Hour)))
		time.Sleep(2 * time.Second)

		noDials.Store(true)
		end := p.slow(20 * time.Millisecond)
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() { _, _ = c.Mutex(fmt.Sprint(i)).Status(w.Context()) })
			time.Sleep(6 * time.Millisecond)
		}
		callers.Wait()
		end()
		noDials.Store(false)

		time.Sleep(70 * time.Second)
		w.redis("DEL", name)
		w.wantTook("the time to notice", 0, time.Second, func() { <-h.Context().Done() })
	})
}

// refuseNext answers the next command of that name with BUSY, after skip others.
func refuseNext(l *link, command string, skip int) {
	standIn := regexp.MustCompile(`\*3\r\n\$11\r\nunsubscribe\r\n\$4\r\nbusy\r\n:\d+`)
	l.on(toClient, "busy", func(_ *connection, _ direction, p *packet) bool {
		p.reply = standIn.ReplaceAll(p.reply, []byte("-BUSY Redis is busy running a script"))
		return true
	})
	l.on(toServer, command, func(_ *connection, _ direction, p *packet) bool {
		for i, args := range p.commands {
			if args[0] == command {
				if skip--; skip == -1 {
					p.commands[i] = []string{"UNSUBSCRIBE", "busy"}
				}
			}
		}
		return true
	})
}

func TestSubscriptionsAreRightAfterBusy(t *testing.T) {
	for command, want := range map[string]int64{"SUBSCRIBE": 1, "UNSUBSCRIBE": 0} {
		t.Run(command, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				p := w.newProcess()
				c, err := conn.Config{Dialer: p.link.dial, InUse: func() bool { return true }}.Dial(w.Context(), "redis://server0")
				harness.Must(w, err)
				defer c.Close()
				c.Subscribe("other", func() {})
				time.Sleep(time.Second)
				refuseNext(p.link, command, int(want))
				c.Subscribe("ch", func() {})()
				if want == 1 {
					c.Subscribe("ch", func() {})
				}
				time.Sleep(5 * time.Minute)
				harness.Equal(w, "subscribers", want, w.redis("PUBLISH", "ch", "hi").Int)
			})
		})
	}
}
