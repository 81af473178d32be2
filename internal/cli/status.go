package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/lock"
)

type statusCommand struct {
	server
	json bool
}

func (*statusCommand) help() manual {
	return manual{
		usage: "holdfast status [flags] NAME",
		about: `Shows the lock's state, kind, time left, fencing token and waiters, and each
holder with its note and age. Exits with 0 whether the lock is held or free.`,
		examples: `  holdfast status deploy
  holdfast status --json deploy | jq -e .locked`,
	}
}

func (c *statusCommand) flags() []flag {
	return append([]flag{{"", "json", "", "print JSON", enable(&c.json)}}, c.server.flags()...)
}

func (c *statusCommand) execute(args arguments) (int, error) {
	return c.onLock(args, nil, func(ctx context.Context, client *lock.Client, m *lock.Mutex) (int, error) {
		status, err := m.Status(ctx)
		var quarantine *lock.QuarantineError
		if err == nil && !status.Locked() && errors.As(client.Ping(ctx), &quarantine) {
			say("a holder from before may still be at work: Redis is %v", quarantine)
		}
		switch {
		case err != nil:
			return exitFailure, err
		case c.json:
			return outcome(outputJSON(newLockView(status)))
		}
		return outcome(output(describe(status)))
	})
}

// stateHelp says what the rarer states mean.
var stateHelp = map[state]string{
	stateRevoked:  " (told to stop; the name is taken until it has, or its lease ends)",
	stateFinished: " (the work has ended; its minimum hold keeps the name taken)",
}

func describe(s lock.Status) string {
	state := lockState(s)
	facts := []string{"Name:\t" + word(s.Name), "State:\t" + string(state) + stateHelp[state]}
	if s.Locked() {
		facts = append(facts, "Kind:\t"+string(s.Kind), "Time left:\t"+timeLeft(s))
	}
	if s.Evicted {
		facts = append(facts, "Key:\tdeleted or evicted; the name stays taken while its holder may be at work, or until unlock --force")
	}
	if n := waiting(s); n > 0 {
		facts = append(facts, fmt.Sprintf("Waiting:\tat least %d", n))
	}
	if s.Permits > 0 {
		facts = append(facts, fmt.Sprintf("Permits:\t%d of %d taken", len(s.Holders), s.Permits))
	}
	if s.Token != 0 {
		facts = append(facts, "Last token:\t"+cell(s.Token))
	}
	text := table(facts)

	if len(s.Holders) > 0 {
		text += "\n" + holderTable(s.Holders)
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

// holderTable has the columns AGE and NOTE only if a holder has a note.
func holderTable(holders []lock.Holder) string {
	noted := slices.ContainsFunc(holders, func(h lock.Holder) bool { return h.Note != "" })
	rows := []string{"HOST\tPID\tCOUNT\tHOLDER"}
	if noted {
		rows[0] += "\tAGE\tNOTE"
	}
	for _, h := range holders {
		row := fmt.Sprintf("%s\t%s\t%d\t%s", cell(h.Host), cell(h.PID), h.Count, word(h.ID))
		if h.Writer {
			row += " (writer)"
		}
		if state := holderState(h); state != stateHeld {
			row += " (" + string(state) + ")"
		}
		if noted {
			row += "\t" + age(h) + "\t" + cell(h.Note)
		}
		rows = append(rows, row)
	}
	return table(rows)
}
