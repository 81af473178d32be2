package cli

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
)

type statusCommand struct {
	server
	json bool
}

func (*statusCommand) help() manual {
	return manual{
		usage: "holdfast status [flags] NAME",
		about: `Shows the lock's kind, holders, time left, fencing token and queue. Exits with 0
whether the lock is held or free.`,
		examples: `  holdfast status deploy
  holdfast status --json deploy | jq -e .locked`,
	}
}

func (c *statusCommand) flags() []flag {
	return append([]flag{{"", "json", "", "print JSON", enable(&c.json)}}, c.server.flags()...)
}

func (c *statusCommand) execute(args arguments) (int, error) {
	status, err := c.onLock(args, (*lock.Mutex).Status)
	if err != nil {
		return exitFailure, err
	}
	if c.json {
		return outcome(outputJSON(newLockView(status)))
	}
	return outcome(output(describe(status)))
}

// onLock connects and applies op to the lock that args names.
func (s *server) onLock(args arguments, op func(*lock.Mutex, context.Context) (lock.Status, error)) (lock.Status, error) {
	job.DieOfSignals()
	name, err := args.lockName()
	if err != nil {
		return lock.Status{}, err
	}
	cfg, err := s.config()
	if err != nil {
		return lock.Status{}, err
	}
	ctx := context.Background()
	client, err := cfg.Dial(ctx, s.resolveURL())
	if err != nil {
		return lock.Status{}, err
	}
	defer client.Close()
	return op(client.Mutex(name), ctx)
}

func describe(s lock.Status) string {
	facts := []string{"Name:\t" + word(s.Name)}
	if s.Locked() {
		facts = append(facts, "State:\theld", "Kind:\t"+string(s.Kind), "Time left:\t"+timeLeft(s))
	} else {
		facts = append(facts, "State:\tfree")
	}
	if s.Permits > 0 {
		facts = append(facts, fmt.Sprintf("Permits:\t%d of %d taken", len(s.Holders), s.Permits))
	}
	if s.Token != 0 {
		facts = append(facts, "Last token:\t"+cell(s.Token))
	}
	text := table(facts)

	if s.Locked() {
		rows := []string{"HOST\tPID\tCOUNT\tHOLDER"}
		for _, h := range s.Holders {
			row := fmt.Sprintf("%s\t%s\t%d\t%s", cell(h.Host), cell(h.PID), h.Count, word(h.ID))
			if h.Writer {
				row += " (writer)"
			}
			rows = append(rows, row)
		}
		text += "\n" + table(rows)
	}
	if len(s.Queue) > 0 {
		rows := []string{"PLACE\tWAITER"}
		for i, id := range s.Queue {
			rows = append(rows, fmt.Sprintf("%d\t%s", i+1, word(id)))
		}
		text += "\n" + table(rows)
	}
	return text
}
