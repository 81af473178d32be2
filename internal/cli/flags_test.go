package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestParse(t *testing.T) {
	type parsed struct {
		Name, Rest string
		NoWait     bool
		Wait       time.Duration
	}
	for line, want := range map[string]parsed{
		"job -- ls -n":           {Name: "job", Rest: "ls -n"},
		"job ls -n -- x":         {Name: "job", Rest: "ls -n -- x"},
		"job -n -- ls":           {Name: "job", Rest: "ls", NoWait: true},
		"-- -n -- ls":            {Name: "-n", Rest: "ls"},
		"-- -n":                  {Name: "-n"},
		"-":                      {Name: "-"},
		"-w 5 job":               {Name: "job", Wait: 5 * time.Second},
		"-w.5 job":               {Name: "job", Wait: 500 * time.Millisecond},
		"-w=2m job":              {Name: "job", Wait: 2 * time.Minute},
		"-nw 1h30m job":          {Name: "job", NoWait: true, Wait: 90 * time.Minute},
		"--nb job":               {Name: "job", NoWait: true},
		"--nonblocking job":      {Name: "job", NoWait: true},
		"-en job":                {Name: "job", NoWait: true},
		"--nonblock --wait=1.5s": {NoWait: true, Wait: 1500 * time.Millisecond},
	} {
		var r runCommand
		args, err := parse(r.flags(), strings.Fields(line))
		got := parsed{args.name, strings.Join(args.rest, " "), r.noWait, r.wait.length}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v, (-want +got):\n%s", line, err, diff)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for line, want := range map[string]string{
		"--nope=1":     "unknown flag --nope",
		"-nq":          "unknown flag -q",
		"-no":          "unknown flag -o: the lock lasts",
		"--no-fork":    "unknown flag --no-fork: holdfast must stay",
		"--nb=1":       "--nb takes no value",
		"--max-hold 0": "--max-hold must be at least 1ms",
		"-fence":       "-fence takes two dashes",
		"-wait=5":      "-wait takes two dashes",
		"--fence=no":   "--fence takes no value",
		"job -w":       "-w needs a value",
		"-w 1,5":       "-w takes seconds",
		"-w 5min":      "-w takes seconds",
		"-w -1":        "-w must be at least 0s",
		"--wait=":      "--wait takes seconds",
		"--lease 0":    "--lease must be at least 100ms",
		"-E 256":       "-E takes a number from 0 to 255",
		"--permits 0":  "--permits takes a number from 1",
		"--url= job x": "--url is empty",
	} {
		if _, err := parse(newRun().flags(), strings.Fields(line)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", line, err, want)
		}
	}
}
