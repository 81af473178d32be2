package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/lock"
)

type statusCommand struct {
	server
	json bool
}

func (*statusCommand) help() manual {
	return manual{
		usage: "holdfast status [flags] NAME",
		about: `Shows the lock's state, kind, time left and fencing token, each holder with its
note and age, the waiters in order, and any pause in grants. Exits with 0 whether
the lock is held or free.`,
		examples: `  holdfast status deploy
  holdfast status --json deploy | jq -e .locked`,
	}
}

func (c *statusCommand) flags() []flag {
	return append([]flag{{"", "json", "", "print JSON", enable(&c.json)}}, c.server.flags()...)
}

func (c *statusCommand) execute(args arguments) (int, error) {
	return c.onLock(args, nil, func(ctx context.Context, _ *lock.Client, m *lock.Mutex) (int, error) {
		status, err := m.Status(ctx)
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
	stateDetached: " (no process is at work; it waits to be resumed with its ticket)",
	stateRevoked:  " (told to stop; the name is taken until it has, or its lease ends)",
	stateFinished: " (the work has ended; its minimum hold keeps the name taken)",
}

func describe(s lock.Status) string {
	state := lockState(s)
	facts := []string{"Name:\t" + word(s.Name), "State:\t" + string(state) + stateHelp[state]}
	if s.Locked() {
		facts = append(facts, "Kind:\t"+string(s.Kind), "Time left:\t"+timeLeft(s))
	}
	if q := s.Quarantine; q != nil {
		facts = append(facts, fmt.Sprintf("Paused:\tuntil %s (%v more, for a lease of %v): %s; an earlier holder may still be at work",
			q.Until.UTC().Format(time.RFC3339), rounded(max(time.Until(q.Until), 0)), defaultLease, printable(q.Reason)))
	}
	if s.Evicted {
		facts = append(facts, "Key:\tdeleted or evicted; the name stays taken while its holder may be at work, or until unlock --force")
	}
	if n := waiting(s); n > 0 {
		facts = append(facts, fmt.Sprintf("Waiting:\tat least %d", n))
	}
	if s.Permits > 0 {
		taken := 0
		for _, h := range s.Holders {
			taken += h.Weight
		}
		facts = append(facts, fmt.Sprintf("Permits:\t%d of %d taken", taken, s.Permits))
	}
	if s.Token != 0 {
		facts = append(facts, "Last token:\t"+cell(s.Token))
	}
	text := table(facts)

	if len(s.Holders) > 0 {
		text += "\n" + holderTable(s.Holders)
	}
	// Where fair and plain waiters mix, neither line is ahead of the other.
	return text + waiterTable(s.Queue, " (fair)") + waiterTable(s.Waiters, "")
}

func waiterTable(ids []string, remark string) string {
	if len(ids) == 0 {
		return ""
	}
	rows := []string{"PLACE\tWAITER"}
	for i, id := range ids {
		rows = append(rows, fmt.Sprintf("%d\t%s%s", i+1, word(id), remark))
	}
	return "\n" + table(rows)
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
		if h.Weight > 1 {
			row += fmt.Sprintf(" (weight %d)", h.Weight)
		}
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
