package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock"
)

// The pauses between tries in an outage double from the first to the last.
const (
	firstPause = 50 * time.Millisecond
	lastPause  = time.Second
)

// waitLimit is the -w of a subcommand.
type waitLimit struct {
	length    time.Duration // unset if there is none
	end       time.Time
	talkative bool // say that an outage has begun
}

// start begins the wait. The context leaves time for an answer to a request
// made at the last moment, so it ends only if Redis hangs.
func (w *waitLimit) start(ctx context.Context, replyTimeout time.Duration) (context.Context, context.CancelFunc) {
	w.end = time.Now().Add(w.length)
	if w.length <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, w.end.Add(max(replyTimeout, lastPause)))
}

func (w *waitLimit) left() time.Duration { return max(time.Until(w.end), 0) }

// outlast calls try until Redis is available or the time is up. Without a limit
// it tries once: a mistyped address should fail, not hang.
func (w *waitLimit) outlast(ctx context.Context, try func() error) error {
	var outage error
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		switch err := try(); {
		case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, lock.ErrBusy) && outage != nil:
			return outage // which names the cause
		case !errors.Is(err, lock.ErrUnavailable) || w.left() == 0:
			return err
		default:
			if w.talkative && outage == nil {
				sayWaiting(err)
			}
			outage = err
		}
		if !sleep(ctx, min(pause, w.left())) {
			return outage
		}
	}
}

func sayWaiting(outage error) {
	say("waiting for Redis: %s", strings.TrimPrefix(outage.Error(), "holdfast: "))
}

// dial connects, through an outage if there is time.
func (w *waitLimit) dial(ctx context.Context, cfg lock.Config, url string) (client *lock.Client, err error) {
	err = w.outlast(ctx, func() (err error) {
		client, err = cfg.Dial(ctx, url)
		return err
	})
	return client, err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// bound returns a context that ends with the wait.
func (w *waitLimit) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if w.length == unset {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, w.end)
}
