package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// tryLock takes a lock, shows that a second client is kept out, waits for a
// renewal, and hands the lock to that client.
func (d *doctorCommand) tryLock(ctx context.Context) {
	renewed := newNudge()
	cfg := d.cfg
	cfg.Listeners = []watchdog.Listener{func(e watchdog.Event) {
		if e.Kind == watchdog.Renewed {
			renewed.send()
		}
	}}
	holder, err := cfg.Dial(ctx, d.resolveURL())
	if err != nil {
		d.report(failed("lock", err))
		return
	}
	defer holder.Close()

	lease := lock.Lease(max(1500*time.Millisecond, 20*d.rtt))
	start := time.Now()
	held, err := holder.Mutex(d.name, lease).TryLock(ctx)
	if err != nil {
		d.report(failed("lock", err))
		return
	}
	took := time.Since(start)
	rival := d.locks.Mutex(d.name, lease)
	if _, err := rival.TryLock(ctx); !errors.Is(err, lock.ErrBusy) {
		d.report(failed("lock", cmp.Or(err, errors.New("two clients were granted one lock"))))
		return
	}
	d.report(finding{healthy, "lock", fmt.Sprintf("taken in %v, and refused to a second client", rounded(took)), ""})

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	entered := make(chan handover, 1)
	go func() {
		next, err := rival.Lock(ctx)
		at := time.Now()
		if err == nil {
			err = next.Unlock()
		}
		entered <- handover{at, err}
	}()

	select {
	case <-renewed:
		d.report(finding{healthy, "renewal", "confirmed", ""})
		d.report(d.tryWakeup(held, entered))
	case <-held.Context().Done():
		d.report(failed("renewal", held.Err()))
	}
}

// handover is when a waiter got the lock, or why not.
type handover struct {
	at  time.Time
	err error
}

// tryWakeup listens for the unlock's message itself, since a waiter that
// missed it would get the lock anyway, by polling.
func (d *doctorCommand) tryWakeup(held *lock.Held, entered <-chan handover) finding {
	patience := d.replyTimeout()
	heard := newNudge()
	defer d.nodes.Subscribe(d.channel(), heard.send)()
	subscribed := heard.within(patience)

	start := time.Now()
	if err := held.Unlock(); err != nil {
		return failed("wakeup", err)
	}
	select {
	case next := <-entered:
		if next.err != nil {
			return failed("wakeup", next.err)
		}
		if !subscribed || !heard.within(patience) {
			return finding{
				warning, "wakeup", "no message came, so waiters poll about once a second",
				"allow PUBLISH and SUBSCRIBE on the channels redisson_*, in the ACL and any proxy",
			}
		}
		return finding{healthy, "wakeup", fmt.Sprintf("the waiter entered %v after the unlock", rounded(next.at.Sub(start))), ""}
	case <-time.After(patience + time.Second):
		return failed("wakeup", errors.New("the waiter did not get the released lock"))
	}
}

// channel is where the trial lock's release is announced.
func (d *doctorCommand) channel() string { return d.related("redisson_lock__channel") }

// related names a key or channel that goes with the trial lock.
func (d *doctorCommand) related(prefix string) string {
	if strings.Contains(d.name, "{") {
		return prefix + ":" + d.name
	}
	return prefix + ":{" + d.name + "}"
}
