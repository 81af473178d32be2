package cli

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
)

// onLock connects, and calls act with the lock that args names. limit is nil
// for a subcommand without -w.
func (s *server) onLock(args arguments, limit *waitLimit, act func(context.Context, *lock.Client, *lock.Mutex) (int, error), opts ...lock.Option) (int, error) {
	job.DieOfSignals()
	name, err := args.lockName()
	if err != nil {
		return exitFailure, err
	}
	cfg, err := s.config()
	if err != nil {
		return exitFailure, err
	}
	if limit == nil {
		limit = &waitLimit{length: unset}
	}
	ctx, cancel := limit.start(context.Background(), s.replyTimeout())
	defer cancel()
	client, err := limit.dial(ctx, cfg, s.resolveURL())
	if err != nil {
		return exitFailure, err
	}
	defer client.Close()
	m := client.Mutex(name, opts...)
	// A program may take any name, so one that is held is not a mistake.
	if stray := checkStray("name", name); stray != nil {
		if status, err := m.Status(ctx); err != nil || !status.Locked() {
			return exitFailure, cmp.Or(err, stray)
		}
	}
	return act(ctx, client, m)
}

// inBackground runs report until stop, which waits for it.
func inBackground(ctx context.Context, report func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { report(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// reportOutages says when Redis goes and comes back. The library waits through
// an outage in silence, which a person would take for a lock that has not changed.
func reportOutages(ctx context.Context, client *lock.Client) (stop func()) {
	return inBackground(ctx, func(ctx context.Context) {
		for wasAway := false; sleep(ctx, time.Second); {
			err := client.Ping(ctx)
			away := errors.Is(err, lock.ErrUnavailable) && !errors.As(err, new(*lock.QuarantineError))
			switch {
			case ctx.Err() != nil:
			case away && !wasAway:
				say("%v", err)
			case wasAway && !away:
				say("Redis answers again")
			}
			wasAway = away
		}
	})
}
