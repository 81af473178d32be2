package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
)

type waitCommand struct {
	server
	wait     waitLimit
	busyCode int
}

func newWait() *waitCommand { return &waitCommand{wait: waitLimit{length: unset}, busyCode: exitBusy} }

func (*waitCommand) help() manual {
	return manual{
		usage: "holdfast wait [flags] NAME",
		about: `Returns once the lock is free, without taking it, so it may be held again a
moment later. Exits with 0 then, with 1 if it is still held when -w runs out, and
with 125 if Redis cannot say.`,
		examples: `  holdfast wait -w 10m migrate && ./start-server
  holdfast wait -w 0 deploy || echo 'a deploy is under way'`,
	}
}

func (c *waitCommand) flags() []flag {
	return append([]flag{
		{"w", "wait", "DURATION", "give up after this long (default: never)", duration(&c.wait.length, 0)},
		{"E", "conflict-exit-code", "N", "exit with N on giving up (default 1)", number(&c.busyCode, 0, 255)},
	}, c.server.flags()...)
}

func (c *waitCommand) execute(args arguments) (int, error) {
	return c.onLock(args, &c.wait, func(ctx context.Context, _ *lock.Client, m *lock.Mutex) (int, error) {
		waiting, cancel := c.wait.bound(ctx)
		defer cancel()
		if err := m.WaitFree(waiting); !errors.Is(err, context.DeadlineExceeded) {
			return outcome(err)
		}
		// Only Redis can say that the lock is still held.
		status, err := m.Status(ctx)
		switch {
		case err != nil || !status.Locked():
			return outcome(err)
		case job.IsTerminal(os.Stderr):
			return c.busyCode, fmt.Errorf("%s is still %s", word(m.Name()), summary(status, fewHolders))
		}
		return c.busyCode, nil
	})
}
