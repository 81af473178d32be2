// Package single takes one lock on one deployment. It joins the kernel, package lease,
// to the scheduler, package wait, and to the observer, package monitor. Re-entry, groups
// and inspection are built on it.
package single

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/monitor"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/track"
	"github.com/holdfast/holdfast/lock/internal/wait"
	"github.com/holdfast/holdfast/watchdog"
)

// Client is all that one lock.Client has. It is safe for concurrent use.
type Client struct {
	retry.Policy
	Keeper  *lease.Keeper
	Room    *wait.Room
	Monitor *monitor.Monitor
	Awaited track.Tracker // the keys that it waits for or watches
	// Open ends when the client begins to shut down, and so takes no more locks.
	Open context.Context

	Attempts atomic.Int64 // single locks and quorums that are being taken
	Quorums  atomic.Int64 // quorums that are awaited or held, and have a member here

	log       *monitor.Log
	commons   commons
	endOpen   context.CancelFunc
	ready     atomic.Bool // the fields above are set, so conn's callbacks may use them
	closeOnce sync.Once
	closing   chan struct{} // Policy.Closed
	finished  chan struct{} // closed once nothing of the client is left
}

// Settings are what a Client needs besides its connections.
type Settings struct {
	Retries   int
	Log       *monitor.Log
	Listeners []watchdog.Listener
}

// Dial connects to url. It sets config's callbacks.
func Dial(ctx context.Context, url string, config conn.Config, settings Settings) (*Client, error) {
	c := &Client{log: settings.Log, closing: make(chan struct{}), finished: make(chan struct{})}
	config.Warn = func(msg string, err error) { c.log.Warn(msg, "err", err) }
	config.InUse, config.Disrupted, config.Changed = c.inUse, c.disrupted, c.keyChanged
	shieldDials(&config)
	connections, err := config.Dial(ctx, url)
	if err != nil {
		c.log.Close()
		return nil, err
	}
	// The random part makes the fields unique. The rest is for people to read.
	host, _ := os.Hostname()
	id := fmt.Sprintf("%s/%d/%016x:", host, os.Getpid(), rand.Uint64())
	c.Policy = retry.Policy{Conn: connections, Retries: settings.Retries, Closed: c.closing}
	c.Monitor = monitor.New(&c.Policy, c.log, settings.Listeners)
	c.Keeper = lease.NewKeeper(&c.Policy, id, c.Monitor.Observer())
	c.Room = wait.NewRoom(&c.Policy, id, &c.Awaited)
	c.Awaited.Conn, c.commons.values = connections, map[any]*common{}
	c.Open, c.endOpen = context.WithCancel(context.Background())
	c.ready.Store(true)
	return c, nil
}

// inUse reports whether the client holds, awaits or watches anything.
func (c *Client) inUse() bool {
	awaited, _ := c.Awaited.Count("")
	return c.Attempts.Load()+c.Quorums.Load() > 0 || awaited > 0 || c.ready.Load() && c.Keeper.Holding()
}

// disrupted renews at once the leases whose connections broke or moved.
func (c *Client) disrupted(affected func(key string) bool) {
	if c.ready.Load() {
		c.Keeper.Hurry(affected)
	}
	c.Awaited.Notify("") // a waiter that relies on tracking would not learn of the outage
}

// keyChanged tells holders first, because theirs is the urgent news.
func (c *Client) keyChanged(key string) {
	if c.ready.Load() {
		c.Monitor.KeyChanged(key)
	}
	c.Awaited.Notify(key)
}

func (c *Client) failWaiters() {
	c.Room.Close()
	c.endOpen()
}

// Drain fails all waiters, and returns once every holder has unlocked or ctx has ended.
func (c *Client) Drain(ctx context.Context) error {
	c.failWaiters()
	return pollWhile(ctx, func() bool { return c.Attempts.Load() > 0 || c.Keeper.Holding() })
}

// Close fails all waiters and ends every hold. It leaves to a goroutine all that can
// block, and returns a channel that is closed when that is done.
func (c *Client) Close() <-chan struct{} {
	c.closeOnce.Do(func() {
		c.failWaiters()
		close(c.closing)
		c.Keeper.Close()
		c.Awaited.Close()
		c.Awaited.Notify("") // so that watchers see that it is closed
		go func() {
			defer close(c.finished)
			ctx, cancel := context.WithTimeout(context.Background(), c.Conn.Timeout())
			defer cancel()
			_ = pollWhile(ctx, func() bool {
				return c.Attempts.Load() > 0 || c.Keeper.Busy() || c.Room.Leaving() || c.Monitor.Busy() || c.Awaited.Busy()
			})
			c.Conn.Close()
			c.log.Close()
		}()
	})
	return c.finished
}

// pollWhile returns once isBusy is false, or else ctx's error. Polling keeps the cost of
// closing out of Lock and Unlock.
func pollWhile(ctx context.Context, isBusy func() bool) error {
	// Often all that is left is to deliver the last Unlock's event, which takes far less
	// than the millisecond that the shortest sleep does.
	for tries := 0; tries < 100 && isBusy(); tries++ {
		runtime.Gosched()
	}
	for began := time.Now(); isBusy(); {
		select {
		case <-time.After(min(100*time.Microsecond+time.Since(began)/16, 4*time.Millisecond)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
