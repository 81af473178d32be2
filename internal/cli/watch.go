package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/lock"
)

type watchCommand struct {
	server
	json bool
}

func (*watchCommand) help() manual {
	return manual{
		usage: "holdfast watch [flags] NAME",
		about: `Prints who holds the lock, and then a line for each change, until it is
interrupted. It outlasts outages, which it reports on standard error. A hold of
a few milliseconds may pass unseen.`,
		examples: `  holdfast watch leader
  holdfast watch --json leader | jq -r '.holders[0].note'`,
	}
}

func (c *watchCommand) flags() []flag {
	return append([]flag{{"", "json", "", "print a JSON object on each line", enable(&c.json)}}, c.server.flags()...)
}

// changeView is a line of watch --json.
type changeView struct {
	Time string `json:"time"`
	lockView
}

func (c *watchCommand) execute(args arguments) (int, error) {
	return c.onLock(args, nil, func(ctx context.Context, client *lock.Client, m *lock.Mutex) (int, error) {
		defer reportOutages(ctx, client)()
		for status, err := range m.Watch(ctx) {
			if err == nil {
				err = c.print(status)
			}
			if err != nil {
				return exitFailure, err
			}
		}
		return exitOK, nil
	})
}

func (c *watchCommand) print(s lock.Status) error {
	now := timestamp(time.Now())
	if c.json {
		return outputJSONLine(changeView{now, newLockView(s)})
	}
	return output(fmt.Sprintf("%s %s\n", now, summary(s, len(s.Holders))))
}
