package monitor

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/watchdog"
)

// warnEvery is the least time between two log lines of one kind.
const warnEvery = 10 * time.Second

// Log writes a client's warnings. Each line has a goroutine of its own, so a logger that
// blocks or panics harms nothing else.
type Log struct {
	logger     *slog.Logger
	lines      sync.WaitGroup
	recordOnce sync.Once

	mu                         sync.Mutex // guards the following fields
	closed                     bool
	failing, losing, panicking sampler
}

// sampler lets one line through at a time, and counts the rest.
type sampler struct {
	quietUntil time.Time
	skipped    int
}

// NewLog returns a Log that writes to logger.
func NewLog(logger *slog.Logger) *Log { return &Log{logger: logger} }

// Warn logs one line, without waiting for it.
func (l *Log) Warn(msg string, attributes ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.lines.Go(func() {
			defer func() { _ = recover() }() // there is nowhere left to report it
			l.logger.Warn("holdfast: "+msg, attributes...)
		})
	}
}

// Close waits for the lines under way. Once it returns, the logger is no longer used.
func (l *Log) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.lines.Wait()
}

func (l *Log) sample(s *sampler, msg, name string, err error) {
	l.mu.Lock()
	now, skipped := time.Now(), s.skipped
	isQuiet := now.Before(s.quietUntil)
	if s.skipped++; !isQuiet {
		*s = sampler{quietUntil: now.Add(warnEvery)}
	}
	l.mu.Unlock()
	if !isQuiet {
		l.Warn(msg, "lock", name, "err", err, "skipped", skipped)
	}
}

func (l *Log) observe(e *lease.Event) {
	switch {
	case e.Kind == watchdog.Lost:
		l.sample(&l.losing, "lock lost", e.Terms.Name(), e.Err)
	case e.Kind == watchdog.Retried && e.Failures == 3:
		l.sample(&l.failing, "renewals keep failing", e.Terms.Name(), e.Err)
	}
}

func (l *Log) recordRefused(name string) {
	l.recordOnce.Do(func() {
		l.Warn("the server may evict locks, and refuses the record that would guard them; "+
			"allow the keys holdfast_leases:* and TIME, or allow INFO and set maxmemory-policy to noeviction", "lock", name)
	})
}

// guard runs users' code, whose panic must not end the process and every hold in it.
func (l *Log) guard(role string, f func()) {
	defer func() {
		if p := recover(); p != nil {
			l.sample(&l.panicking, "a "+role+" panicked", "", fmt.Errorf("%v", p))
		}
	}()
	f()
}
