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

// connectAndLock returns the client too, unless it fails.
func (r *runCommand) connectAndLock(ctx context.Context, cfg lock.Config) (*lock.Client, *lock.Held, error) {
	bounded, cancel := r.wait.start(ctx, r.replyTimeout())
	defer cancel()
	if !r.noWait { // which waits out a quarantine, however long
		ctx = bounded
	}
	r.wait.talkative = r.talkative()
	client, err := r.wait.dial(bounded, cfg, r.resolveURL())
	if err != nil {
		return nil, nil, err
	}
	held, err := r.acquire(ctx, client)
	if err != nil {
		_ = client.Close() // which undoes a grant that came too late
		return nil, nil, err
	}
	return client, held, nil
}

func (r *runCommand) acquire(ctx context.Context, client *lock.Client) (held *lock.Held, err error) {
	mutex := client.Mutex(r.name)
	err = r.wait.outlast(ctx, func() (err error) {
		r.nested, err = isNested(ctx, mutex)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.talkative() {
		defer r.announceWait(ctx, client)()
	}
	start := time.Now()
	err = r.wait.outlast(ctx, func() (err error) {
		held, err = r.lock(ctx, client)
		return err
	})
	if errors.Is(err, lock.ErrBusy) && r.nested {
		return nil, fmt.Errorf("%s is busy, and held by the holdfast run that started this one, which would wait for itself", word(r.name))
	}
	if errors.Is(err, lock.ErrBusy) && r.talkative() {
		if status, statusErr := mutex.Status(ctx); statusErr == nil && status.Locked() {
			err = fmt.Errorf("%w (%s)", err, summary(status, fewHolders))
		}
	}
	if err == nil && r.verbose {
		say("got %s after %v, as %s", word(r.name), rounded(time.Since(start)), word(held.ID()))
	}
	return held, err
}

// lock asks again after the refusals that say nothing of the lock.
func (r *runCommand) lock(ctx context.Context, client *lock.Client) (*lock.Held, error) {
	for {
		held, err := r.mutex(client).Lock(ctx)
		var quarantine *lock.QuarantineError
		switch {
		case err == nil, errors.Is(err, lock.ErrBusy), ctx.Err() != nil:
			return held, err
		case errors.As(err, &quarantine) && (r.noWait || r.nested):
			// -n skips a run because another host has it. Here none can have it.
			sleep(ctx, max(time.Until(quarantine.Until), firstPause))
		case !errors.Is(err, lock.ErrUnavailable) && r.note.dropDefault():
			// The note has a key of its own, which an ACL or a cluster may refuse.
		default:
			return nil, err
		}
	}
}

func (r *runCommand) mutex(client *lock.Client) *lock.Mutex {
	var opts []lock.Option
	// A nested run may share the lock, as a second reader does, but it must not
	// wait: whoever is ahead of it may be waiting for the run around it.
	if r.noWait || r.nested {
		opts = append(opts, lock.MaxWait(0))
	} else if r.wait.length != unset {
		opts = append(opts, lock.MaxWait(r.wait.left()))
	}
	if r.note.text != "" {
		opts = append(opts, lock.Note(r.note.text))
	}
	if r.minHold > 0 {
		opts = append(opts, lock.MinHold(r.minHold))
	}
	if r.weight > 0 {
		opts = append(opts, lock.Weight(r.weight))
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

// isNested reports whether a run that encloses this one holds the lock. It asks
// Redis, since the outer run may be on another server, or long over.
func isNested(ctx context.Context, mutex *lock.Mutex) (bool, error) {
	outer := strings.Split(os.Getenv(envHeld), "\n")
	if outer[0] == "" {
		return false, nil
	}
	status, err := mutex.Status(ctx)
	return slices.ContainsFunc(status.Holders, func(h lock.Holder) bool { return !h.Finished && slices.Contains(outer, h.ID) }), err
}

// announceWait says what run waits for, unless stop is called soon.
func (r *runCommand) announceWait(ctx context.Context, client *lock.Client) (stop func()) {
	return inBackground(ctx, func(ctx context.Context) {
		if !sleep(ctx, quietWait) {
			return
		}
		status, err := client.Mutex(r.name).Status(ctx)
		if err == nil && !status.Locked() {
			err = client.Ping(ctx) // which names a quarantine
		}
		switch {
		case errors.Is(err, lock.ErrUnavailable) && ctx.Err() == nil:
			sayWaiting(err)
		case err == nil && status.Locked() && !slices.ContainsFunc(status.Holders, isSelf):
			say("waiting for %s, %s", word(r.name), summary(status, fewHolders))
		}
	})
}

// isSelf picks out a grant whose reply is still on its way.
func isSelf(h lock.Holder) bool {
	host, _ := os.Hostname()
	return h.PID == os.Getpid() && h.Host == host
}
