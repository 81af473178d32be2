package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock"
)

type unlockCommand struct {
	server
	force, json bool
	holder      string
}

func (*unlockCommand) help() manual {
	return manual{
		usage: "holdfast unlock [flags] NAME",
		about: `Revokes the lock: tells its holders to stop, and returns when each has unlocked
or its lease is over. Nobody else gets the lock before that. Interrupting the
wait does not undo the revocation.

--force deletes the lock instead. The next waiter enters at once, so a holder
that is still alive overlaps with it until it notices.

Exits with 1 if somebody other than --holder has the lock. A key that is not a
lock is left alone.`,
		examples: `  holdfast unlock deploy
  holdfast unlock --holder web1/7379/ccf6aa7023cf6ca4:1 deploy
  holdfast unlock --force deploy`,
	}
}

func (c *unlockCommand) flags() []flag {
	return append([]flag{
		{"", "holder", "ID", "act only on this holder, as status shows it", text(&c.holder)},
		{"f", "force", "", "delete the lock without waiting for its holder", enable(&c.force)},
		{"", "json", "", "print the lock as it was, as JSON", enable(&c.json)},
	}, c.server.flags()...)
}

func (c *unlockCommand) execute(args arguments) (int, error) {
	var opts []lock.Option
	if c.holder = strings.TrimSpace(c.holder); c.holder != "" {
		opts = append(opts, lock.OnlyHolder(c.holder))
	}
	return c.onLock(args, nil, func(ctx context.Context, client *lock.Client, m *lock.Mutex) (int, error) {
		defer reportOutages(ctx, client)()
		was, err := c.unlock(ctx, m)
		if errors.Is(err, lock.ErrNotHeld) {
			if was, err = m.Status(ctx); err == nil && was.Locked() {
				return exitBusy, fmt.Errorf("%s was left alone: --holder is not among its holders; it is %s", word(m.Name()), summary(was, fewHolders))
			}
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = fmt.Errorf("%w; stop it by other means, or use --force", err)
		}
		if err != nil {
			return exitFailure, err
		}
		return outcome(c.print(was))
	}, opts...)
}

func (c *unlockCommand) print(was lock.Status) error {
	switch {
	case c.json:
		return outputJSON(newLockView(was))
	case !was.Locked():
		return output(word(was.Name) + " was not locked\n")
	}
	verb := "revoked"
	if c.force {
		verb = "broke"
	}
	var b strings.Builder
	if len(was.Holders) == 0 {
		fmt.Fprintf(&b, "%s the lock %s, %s\n", verb, word(was.Name), summary(was, 0))
	}
	for _, h := range was.Holders {
		switch {
		case c.holder != "" && c.holder != h.ID:
		case (h.Finished || h.Detached) && !c.force:
			fmt.Fprintf(&b, "freed the %s lock %s, %s by %s\n", was.Kind, word(was.Name), holderState(h), who(h))
		default:
			fmt.Fprintf(&b, "%s the %s lock %s, held by %s\n", verb, was.Kind, word(was.Name), who(h))
		}
	}
	return output(b.String())
}

func (c *unlockCommand) unlock(ctx context.Context, m *lock.Mutex) (lock.Status, error) {
	if c.force {
		return m.ForceUnlock(ctx)
	}
	defer inBackground(ctx, func(ctx context.Context) { reportRevoked(ctx, m) })()
	return m.Revoke(ctx)
}

// reportRevoked says what a revocation waits for, once for each holder.
func reportRevoked(ctx context.Context, m *lock.Mutex) {
	var reported []string
	for s, err := range m.Watch(ctx) {
		if err != nil {
			return // Revoke reports it
		}
		for _, h := range s.Holders {
			if !h.Revoked || h.Detached || slices.Contains(reported, h.ID) {
				continue
			}
			reported = append(reported, h.ID)
			limit := "its lease ends within " + timeLeft(s)
			if s.TTL < 0 {
				limit = "the key has no expiry, so use --force if it is dead"
			}
			if s.TTL > time.Minute {
				limit += " (that includes any --min-hold; use --force if it is dead)"
			}
			say("waiting for %s to stop; %s", who(h), limit)
		}
	}
}
