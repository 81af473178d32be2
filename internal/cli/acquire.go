package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock"
)

// quietWait is how long run waits before it says for whom.
const quietWait = 200 * time.Millisecond

func (r *runCommand) acquire(ctx context.Context, client *lock.Client) (*lock.Held, error) {
	mutex := r.mutex(client)
	if err := r.refuseNesting(ctx, mutex); err != nil {
		return nil, err
	}
	if r.talkative() {
		defer r.announceWait(ctx, mutex)()
	}
	start := time.Now()
	held, err := mutex.Lock(ctx)
	if errors.Is(err, lock.ErrBusy) && r.talkative() {
		if status, statusErr := mutex.Status(ctx); statusErr == nil && status.Locked() {
			err = fmt.Errorf("%w (held by %s)", err, holders(status))
		}
	}
	if err == nil && r.verbose {
		say("got %s after %v, as %s", word(r.name), rounded(time.Since(start)), word(held.ID()))
	}
	return held, err
}

func (r *runCommand) mutex(client *lock.Client) *lock.Mutex {
	opts := []lock.Option{lock.Lease(r.lease)}
	if r.wait != unset {
		opts = append(opts, lock.MaxWait(r.wait))
	}
	if r.minHold > 0 {
		opts = append(opts, lock.MinHold(r.minHold))
	}
	if r.fence {
		opts = append(opts, lock.Fenced())
	}
	switch {
	case r.shared:
		return client.RWMutex(r.name, opts...).Reader()
	case r.exclusive:
		return client.RWMutex(r.name, opts...).Writer()
	case r.permits > 0:
		return client.Semaphore(r.name, r.permits, opts...)
	case r.fair:
		opts = append(opts, lock.Fair())
	}
	return client.Mutex(r.name, opts...)
}

// refuseNesting fails if a run that encloses this one holds the lock. It asks
// Redis, since the outer run may be on another server, or long over.
func (r *runCommand) refuseNesting(ctx context.Context, mutex *lock.Mutex) error {
	outer := os.Getenv(envHeld)
	if outer == "" {
		return nil
	}
	status, err := mutex.Status(ctx)
	if err != nil {
		return err
	}
	for _, holder := range status.Holders {
		if slices.Contains(strings.Split(outer, "\n"), holder.ID) {
			return fmt.Errorf("%s is held by the holdfast run that started this one, which would wait for itself", word(r.name))
		}
	}
	return nil
}

// announceWait says who holds the lock, unless stop is called soon.
func (r *runCommand) announceWait(ctx context.Context, mutex *lock.Mutex) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-ctx.Done():
			return
		case <-time.After(quietWait):
		}
		status, err := mutex.Status(ctx)
		if err == nil && status.Locked() && !slices.ContainsFunc(status.Holders, isSelf) {
			say("waiting for %s, held by %s", word(r.name), holders(status))
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// isSelf picks out a grant whose reply is still on its way.
func isSelf(h lock.Holder) bool {
	host, _ := os.Hostname()
	return h.PID == os.Getpid() && h.Host == host
}
