package harness

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

const (
	// Name is the lock's name in a scene that has its servers to itself.
	Name = "app:x"
	// Lease is for holds that a test outlives. The others keep the default, which
	// is longer than any wait here, so expiry cannot hide a failed release.
	Lease = 1500 * time.Millisecond
	// Slack allows for a poll and a loaded machine.
	Slack = 2500 * time.Millisecond
)

// Main is [redistest.Main] for tests that mostly wait for leases: it runs more
// of them at once than there are cores, unless -parallel says otherwise.
func Main(m *testing.M) { MainWith(m, 12) }

// MainWith is Main with the number of tests to run at once.
func MainWith(m interface{ Run() int }, parallel int) {
	if err := flag.Set("test.parallel", strconv.Itoa(parallel)); err != nil {
		panic(err)
	}
	redistest.Main(m)
}

// Slow marks a test that -short leaves out.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

// Dial returns a client with default settings that is closed after the test.
func Dial(t testing.TB, url string) *lock.Client {
	t.Helper()
	return DialWith(t, lock.Config{}, url)
}

// DialWith is Dial with a Config. Warnings go to the test's log by default.
func DialWith(t testing.TB, config lock.Config, url string) *lock.Client {
	t.Helper()
	return dialAll(t, config, []string{url})[0]
}

// dialAll dials all the URLs at once, because each Dial to a new server waits a moment.
func dialAll(t testing.TB, config lock.Config, urls []string) []*lock.Client {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	clients, errs := make([]*lock.Client, len(urls)), make([]error, len(urls))
	var dials sync.WaitGroup
	for i, url := range urls {
		dials.Go(func() {
			if clients[i], errs[i] = config.Dial(t.Context(), url); errs[i] == nil {
				t.Cleanup(func() { _ = clients[i].Close() })
			}
		})
	}
	dials.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("Dial: %v", err)
	}
	return clients
}

// Take locks m, which must be free for ctx's owner.
func Take(ctx context.Context, t testing.TB, m *lock.Mutex) *lock.Held {
	t.Helper()
	h, err := m.TryLock(ctx)
	if err != nil {
		t.Fatalf("TryLock: %v", err)
	}
	return h
}

// TakeEventually locks a free m once its client has caught up with a fault.
func TakeEventually(t testing.TB, m *lock.Mutex) (h *lock.Held) {
	t.Helper()
	var err error
	if !redistest.Poll(redistest.Patience, func() bool {
		h, err = m.TryLock(t.Context())
		return err == nil
	}) {
		t.Fatalf("TryLock keeps failing: %v", err)
	}
	return h
}

// Release unlocks h, which must still be held.
func Release(t testing.TB, h *lock.Held) {
	t.Helper()
	if err := h.Unlock(); err != nil {
		t.Fatalf("Unlock: %v", err)
	}
}

// Token returns h's fencing token, which it must have.
func Token(t testing.TB, h *lock.Held) int64 {
	t.Helper()
	token, ok := h.Token()
	if !ok {
		t.Fatal("the hold has no token")
	}
	return token
}

// Waiter is a call of Lock in the background.
type Waiter struct {
	cancel context.CancelFunc
	done   chan struct{}
	held   *lock.Held
	err    error
	at     time.Time
}

// Wait starts m.Lock(ctx).
func Wait(ctx context.Context, m *lock.Mutex) *Waiter {
	ctx, cancel := context.WithCancel(ctx)
	w := &Waiter{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer cancel()
		defer close(w.done)
		w.held, w.err = m.Lock(ctx)
		w.at = time.Now()
	}()
	return w
}

// Held waits for the call, which must succeed.
func (w *Waiter) Held(t testing.TB) *lock.Held {
	t.Helper()
	if err := w.Err(t); err != nil {
		t.Fatalf("Lock: %v", err)
	}
	return w.held
}

// Err waits for the call and returns its error.
func (w *Waiter) Err(t testing.TB) error {
	t.Helper()
	redistest.Receive(t, "Lock to return", w.done)
	return w.err
}

// GrantedAt waits for the call, which must succeed, and says when it returned.
func (w *Waiter) GrantedAt(t testing.TB) time.Time {
	t.Helper()
	w.Held(t)
	return w.at
}

// Abandon cancels the call, which must still be waiting.
func (w *Waiter) Abandon(t testing.TB) {
	t.Helper()
	w.cancel()
	WantErr(t, w.Err(t), context.Canceled)
}

// Channel returns the channel on which a mutex's unlock is announced.
func Channel(name string) string { return "redisson_lock__channel:{" + name + "}" }

// Signed puts a sign before the serial number of an ID.
func Signed(id, sign string) string {
	serial := strings.LastIndex(id, ":") + 1
	return id[:serial] + sign + id[serial:]
}

// AwaitWaiter waits until some client has been told that the mutex is busy and
// has subscribed to its channel.
func AwaitWaiter(t testing.TB, redis redistest.Endpoint, name string) {
	t.Helper()
	redistest.Eventually(t, "a waiter to subscribe", func() bool {
		return redis.Must(t, "PUBSUB", "NUMSUB", Channel(name)).At(1).Int > 0
	})
}

// AwaitNoChannels waits until nobody is subscribed to any mutex's channel.
func AwaitNoChannels(t testing.TB, redis redistest.Endpoint) {
	t.Helper()
	redistest.Eventually(t, "every subscription to end", func() bool {
		return len(redis.Strings(t, "PUBSUB", "CHANNELS", "redisson_lock*")) == 0
	})
}

// AwaitGone waits until the key no longer exists.
func AwaitGone(t testing.TB, redis redistest.Endpoint, key string) {
	t.Helper()
	redistest.Eventually(t, "the key to go", func() bool { return !redis.Exists(t, key) })
}

// AwaitRenewal waits until h is renewed by a request sent from now on.
func AwaitRenewal(t testing.TB, h *lock.Held, lease time.Duration) {
	t.Helper()
	due := time.Now().Add(lease)
	if !redistest.Poll(lease, func() bool { return h.Err() != nil || h.Expiry().After(due) }) {
		t.Fatal("the hold was not renewed")
	}
	Must(t, h.Err())
}

// AwaitEnd waits for h's context to end, and returns the cause.
func AwaitEnd(t testing.TB, h *lock.Held) error {
	t.Helper()
	redistest.Receive(t, "the hold's context to end", h.Context().Done())
	return context.Cause(h.Context())
}

// InParallel runs step for 0 to n-1, and fails t if any of them does.
func InParallel(t testing.TB, n int, step func(i int) error) {
	t.Helper()
	errs := make([]error, 64)
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			for i := w; i < n && errs[w] == nil; i += len(errs) {
				errs[w] = step(i)
			}
		})
	}
	workers.Wait()
	Must(t, errors.Join(errs...))
}
