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
		fmt.Fprint(os.Stderr, overview)
		return exitFailure, nil
	}

	var cmd subcommand
	name, words := argv[1], argv[2:]
	switch name {
	case "run":
		cmd = newRun()
	case "status":
		cmd = &statusCommand{}
	case "list":
		cmd = &listCommand{}
	case "unlock":
		cmd = &unlockCommand{}
	case "doctor":
		cmd = &doctorCommand{}
	case "--version", "-V", "version":
		return outcome(output(version()))
	case "--help", "-h", "help":
		if len(words) > 0 {
			return dispatch([]string{argv[0], words[0], "--help"})
		}
		return outcome(output(overview))
	default:
		// The word is not repeated, since it could be a URL with a password.
		return exitFailure, errors.New("the first argument must be run, status, list, unlock or doctor; see holdfast --help")
	}

	var help bool
	flags := append(cmd.flags(), flag{"h", "help", "", "show this help", enable(&help)})
	args, err := parse(flags, words)
	if help {
		return outcome(output(cmd.help().format(flags)))
	}
	code := exitFailure
	if err == nil {
		code, err = cmd.execute(args)
	}
	if errors.As(err, new(usageError)) {
		err = fmt.Errorf("%w; see holdfast %s --help", err, name)
	}
	return code, err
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
