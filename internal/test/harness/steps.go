// Package harness has the steps and checks that tests of the public API share.
package harness

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Main is [redistest.Main] for tests that mostly wait for leases: it runs more
// of them at once than there are cores, unless -parallel says otherwise.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	redistest.Main(m)
}

// Dial returns a client with default settings that is closed after the test.
func Dial(t testing.TB, url string) *lock.Client {
	t.Helper()
	return DialWith(t, lock.Config{}, url)
}

// DialWith is Dial with a Config. Warnings go to the test's log by default.
func DialWith(t testing.TB, config lock.Config, url string) *lock.Client {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	c, err := config.Dial(t.Context(), url)
	if err != nil {
		t.Fatalf("Dial: %v", err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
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
	done chan struct{}
	held *lock.Held
	err  error
	at   time.Time
}

// Wait starts m.Lock(ctx).
func Wait(ctx context.Context, m *lock.Mutex) *Waiter {
	w := &Waiter{done: make(chan struct{})}
	go func() {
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

// Channel returns the channel on which a mutex's unlock is announced.
func Channel(name string) string { return "redisson_lock__channel:{" + name + "}" }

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

// AwaitEnd waits for h's context to end, and returns the cause.
func AwaitEnd(t testing.TB, h *lock.Held) error {
	t.Helper()
	redistest.Receive(t, "the hold's context to end", h.Context().Done())
	return context.Cause(h.Context())
}

// WantHeldFor fails unless the holds all last for d more.
func WantHeldFor(t testing.TB, d time.Duration, holds ...*lock.Held) {
	t.Helper()
	time.Sleep(d)
	for _, h := range holds {
		if err := errors.Join(h.Err(), context.Cause(h.Context())); err != nil {
			t.Fatalf("the hold did not last %v: %v", d, err)
		}
	}
}

// WantBusy fails unless a new owner is refused m.
func WantBusy(t testing.TB, m *lock.Mutex) {
	t.Helper()
	_, err := m.TryLock(t.Context())
	WantErr(t, err, lock.ErrBusy)
}

// WantErr fails unless err matches every target. A nil target wants no error.
func WantErr(t testing.TB, err, target error, more ...error) {
	t.Helper()
	for _, target := range append(more, target) {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

// WantFailure fails unless err is an error other than ErrBusy whose text has
// all the given words.
func WantFailure(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, lock.ErrBusy) {
		t.Fatalf("got error %v, want a failure", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

// WantWithin fails unless low <= got <= high.
func WantWithin(t testing.TB, what string, got, low, high time.Duration) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

// Log collects what a client logs.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write adds one line.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// Lines returns the lines that contain text.
func (l *Log) Lines(text string) (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}
