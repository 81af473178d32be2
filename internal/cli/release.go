package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
)

// release gives up the lock and the client. Its error is a loss.
func (r *runCommand) release(client *lock.Client, held *lock.Held, result job.Result, signals <-chan os.Signal) error {
	unlocked := make(chan error, 1)
	lost := held.Err()
	go func() {
		err := held.Unlock()
		_ = client.Close()
		unlocked <- err
	}()
	err := r.awaitRelease(unlocked, result.Interrupted || result.Cut, signals)
	if lost != nil {
		err = lost
	}

	switch {
	case errors.Is(err, lock.ErrLost) && result.Cut:
		return fmt.Errorf("%w; the command was ended", err)
	case errors.Is(err, lock.ErrLost):
		return err
	case err != nil:
		// The command did not outlast the lock, so its code stands.
		say("%v; the lock will be free within %v", err, max(r.lease, r.minHold))
	case r.verbose:
		say("released %s", word(r.name))
	}
	return nil
}

// awaitRelease sits out the library's retries, unless somebody wants this
// process gone: then Redis gets one timeout more.
func (r *runCommand) awaitRelease(unlocked <-chan error, hurried bool, signals <-chan os.Signal) error {
	if !hurried {
		select {
		case err := <-unlocked:
			return err
		case <-signals:
		}
	}
	select {
	case err := <-unlocked:
		return err
	case <-time.After(r.replyTimeout()):
		return fmt.Errorf("%q: release not confirmed", r.name)
	}
}
