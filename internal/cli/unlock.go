package cli

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/lock"
)

type unlockCommand struct {
	server
	force, json bool
}

func (*unlockCommand) help() manual {
	return manual{
		usage: "holdfast unlock --force [flags] NAME",
		about: `Breaks the lock, whatever its kind, and says whose it was. The next waiter enters
at once, so a holder that is still alive may overlap with it until it notices.
A key that is not a lock is left alone.`,
		examples: "  holdfast unlock --force deploy",
	}
}

func (c *unlockCommand) flags() []flag {
	return append([]flag{
		{"f", "force", "", "break the lock (required)", enable(&c.force)},
		{"", "json", "", "print the lock as it was, as JSON", enable(&c.json)},
	}, c.server.flags()...)
}

func (c *unlockCommand) execute(args arguments) (int, error) {
	if !c.force {
		return exitFailure, usageError("unlock takes a lock away from its holder, so it needs --force")
	}
	broken, err := c.onLock(args, (*lock.Mutex).ForceUnlock)
	switch {
	case err != nil:
		return exitFailure, err
	case c.json:
		return outcome(outputJSON(newLockView(broken)))
	case !broken.Locked():
		return outcome(output(word(args.name) + " was not locked\n"))
	}
	var b strings.Builder
	for _, h := range broken.Holders {
		fmt.Fprintf(&b, "broke the %s lock %s, held by %s\n", broken.Kind, word(args.name), who(h))
	}
	return outcome(output(b.String()))
}
