// Package cli is the holdfast command. Each subcommand has a file of its own;
// package job keeps a running command from outliving its lock.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/holdfast/holdfast/internal/cli/job"
)

// Exit codes. Those from 124 up follow timeout(1) and the shell.
const (
	exitOK            = 0
	exitBusy          = 1
	exitUnhealthy     = 1
	exitLost          = 124
	exitFailure       = 125
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignal        = 128 // plus the signal's number
)

// A subcommand holds the values of its flags.
type subcommand interface {
	help() manual
	flags() []flag
	// execute returns the exit code, and an error to print with it.
	execute(args arguments) (int, error)
}

// An entry is a subcommand as the overview and the completions list it.
type entry struct {
	name, operands, summary string
	subcommand
}

func subcommands() []entry {
	return []entry{
		{"run", "NAME -- COMMAND...", "run a command while holding a lock", newRun()},
		{"status", "NAME", "show who holds a lock", &statusCommand{}},
		{"list", "[PATTERN]", "list the locks that are held", &listCommand{}},
		{"watch", "NAME", "print each change of holder", &watchCommand{}},
		{"wait", "NAME", "wait until a lock is free", newWait()},
		{"unlock", "NAME", "tell the holder to stop, and wait until it has", &unlockCommand{}},
		{"doctor", "", "check that a server is fit for locks", &doctorCommand{}},
		{"completion", "SHELL", "print completions for bash, zsh or fish", &completionCommand{}},
	}
}

// Main runs the command line argv and returns the exit code.
func Main(argv []string) int {
	code, err := dispatch(argv)
	if err != nil {
		say("%v", err)
	}
	return code
}

func dispatch(argv []string) (int, error) {
	if argv[0] == job.GuardName {
		return outcome(job.Guard(argv[1:]))
	}
	if len(argv) == 1 {
		fmt.Fprint(os.Stderr, overview())
		return exitFailure, nil
	}

	name, words := argv[1], argv[2:]
	switch name {
	case "--version", "-V", "version":
		return outcome(output(version()))
	case "--help", "-h", "help":
		if len(words) > 0 {
			return dispatch([]string{argv[0], words[0], "--help"})
		}
		return outcome(output(overview()))
	}
	var names []string
	for _, e := range subcommands() {
		if e.name == name {
			return e.run(words)
		}
		names = append(names, e.name)
	}
	// The word is not repeated, since it could be a URL with a password.
	return exitFailure, fmt.Errorf("the first argument must be one of %s; see holdfast --help", strings.Join(names, ", "))
}

func (e entry) run(words []string) (int, error) {
	var help bool
	flags := e.allFlags(&help)
	args, err := parse(flags, words)
	if help {
		return outcome(output(e.help().format(flags)))
	}
	code := exitFailure
	if err == nil {
		code, err = e.execute(args)
	}
	if errors.As(err, new(usageError)) {
		err = fmt.Errorf("%w; see holdfast %s --help", err, e.name)
	}
	return code, err
}

func (e entry) allFlags(help *bool) []flag {
	return append(e.flags(), flag{"h", "help", "", "show this help", enable(help)})
}

// outcome gives the exit code of work that either succeeds or fails.
func outcome(err error) (int, error) {
	if err != nil {
		return exitFailure, err
	}
	return exitOK, nil
}

// usageError is a mistake on the command line. It never repeats a value, which
// could be a misplaced password.
type usageError string

func (e usageError) Error() string { return string(e) }

// say writes one line to standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "holdfast:", printable(strings.TrimPrefix(fmt.Sprintf(format, args...), "holdfast: ")))
}

func output(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}

func version() string {
	v := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		v = info.Main.Version
	}
	return fmt.Sprintf("holdfast %s, %s %s/%s%s\n", v, runtime.Version(), runtime.GOOS, runtime.GOARCH, tlsNote)
}
