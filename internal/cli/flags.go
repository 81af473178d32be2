package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// flag is one option. Package flag would not take what users of flock and
// getopt type: -w5, -nE 3, or a flag after the lock's name.
type flag struct {
	short, long string
	value       string // its placeholder in the help; empty for a switch
	help        string
	set         func(value string) error
}

// flockSpellings are flock's other names for the flags that holdfast shares.
var flockSpellings = map[string]string{"--nb": "--nonblock", "--nonblocking": "--nonblock", "-e": "--exclusive"}

// flockOnly says what to do without the flags that only a file lock can have.
var flockOnly = map[string]string{
	"-o": noClose, "--close": noClose,
	"-F": noFork, "--no-fork": noFork,
	"--unlock": ": use holdfast unlock NAME",
}

const (
	noClose = ": the lock lasts while any process of the command does; start one that should not count with setsid"
	noFork  = ": holdfast must stay to renew the lock, and it passes signals on"
)

// arguments is a command line without its flags. Flags end at "--" or at the
// second word that is not one.
type arguments struct {
	name    string
	hasName bool
	rest    []string
}

func parse(flags []flag, words []string) (arguments, error) {
	var args arguments
	for len(words) > 0 {
		word := words[0]
		switch {
		case word == "--":
			return args.afterDashes(words[1:]), nil
		case len(word) > 1 && word[0] == '-':
			var err error
			if words, err = parseFlag(flags, word, words[1:]); err != nil {
				return args, err
			}
		case args.hasName:
			args.rest = words
			return args, nil
		default:
			args.name, args.hasName, words = word, true, words[1:]
		}
	}
	return args, nil
}

// afterDashes takes the words after "--". A name that starts with a dash is
// the first of them, and then stands alone or before a second "--".
func (a arguments) afterDashes(words []string) arguments {
	if !a.hasName && (len(words) == 1 || len(words) > 1 && words[1] == "--") {
		a.name, a.hasName, words = words[0], true, words[min(2, len(words)):]
	}
	a.rest = words
	return a
}

// parseFlag applies the flags in word, and returns the words that remain.
func parseFlag(flags []flag, word string, words []string) ([]string, error) {
	// Read as letters, -fence or -url would mean something else or nothing.
	if name := flagName.FindString(word); slices.ContainsFunc(flags, func(f flag) bool { return name == "-"+f.long }) {
		return nil, usageError(name + " takes two dashes")
	}
	typed, value, attached := strings.Cut(word, "=")
	long := strings.HasPrefix(word, "--")
	if !long {
		typed, value, attached = word[:2], word[2:], len(word) > 2
	}
	meant := cmp.Or(flockSpellings[typed], typed)
	i := slices.IndexFunc(flags, func(f flag) bool { return meant == "--"+f.long || meant == "-"+f.short })
	if i < 0 {
		return nil, usageError("unknown flag " + flagName.FindString(typed) + flockOnly[typed])
	}

	f := flags[i]
	switch {
	case f.value == "" && attached && long:
		return nil, usageError(typed + " takes no value")
	case f.value == "" && attached:
		words = append([]string{"-" + value}, words...)
	case f.value != "" && !attached && len(words) == 0:
		return nil, usageError(typed + " needs a value")
	case f.value != "" && !attached:
		value, words = words[0], words[1:]
	case !long:
		value = strings.TrimPrefix(value, "=")
	}
	if err := f.set(value); err != nil {
		return nil, usageError(typed + " " + err.Error())
	}
	return words, nil
}

var (
	flagName = regexp.MustCompile(`^[\w-]*`)
	redisURL = regexp.MustCompile(`(?i)^\s*(redis|valkey|unix)[a-z+-]*://`)
)

// errMisplacedURL refuses a URL in the place of a name or a command, from where
// it would go, password and all, to the wrong server and into messages.
const errMisplacedURL = usageError("the server's URL goes after --url")

func (a arguments) checkName() error {
	if redisURL.MatchString(a.name) {
		return errMisplacedURL
	}
	return nil
}

// checkStray refuses a name or prefix that an env file or an editor has probably
// changed. Dropping the stray bytes would not do: a program or an earlier release
// that is given the same text keeps them, and would then take another lock.
func checkStray(what, text string) error {
	if stray := conn.Stray(text); stray != "" {
		return fmt.Errorf("the %s %s, which would make it another lock", what, stray)
	}
	return nil
}

// only checks that there is no more than one argument.
func (a arguments) only(what string) error {
	if len(a.rest) > 0 {
		return usageError("give only one " + what + ", in quotes if it has spaces or wildcards")
	}
	return a.checkName()
}

// lockName returns the only argument, which must be there.
func (a arguments) lockName() (string, error) {
	if !a.hasName && len(a.rest) == 0 {
		return "", usageError("the lock's NAME is missing")
	}
	return a.name, a.only("NAME")
}

func enable(p *bool) func(string) error {
	return func(string) error {
		*p = true
		return nil
	}
}

// text refuses an empty value, which is usually an unset shell variable.
func text(p *string) func(string) error {
	return func(value string) error {
		if *p = value; strings.TrimSpace(value) == "" {
			return errors.New("is empty")
		}
		return nil
	}
}

func number(p *int, least, most int) func(string) error {
	return func(value string) (err error) {
		if *p, err = strconv.Atoi(strings.TrimSpace(value)); err != nil || *p < least || *p > most {
			return fmt.Errorf("takes a number from %d to %d", least, most)
		}
		return nil
	}
}

// duration reads Go's form, or bare seconds as flock does.
func duration(p *time.Duration, least time.Duration) func(string) error {
	return func(value string) (err error) {
		value = strings.TrimSpace(value)
		if strings.Trim(value, "-0123456789.") == "" {
			value += "s"
		}
		if *p, err = time.ParseDuration(value); err != nil {
			return errors.New("takes seconds, such as 2.5, or a duration, such as 500ms, 90s or 1h30m")
		}
		if *p < least {
			return fmt.Errorf("must be at least %v", least)
		}
		return nil
	}
}

// durationOrOff is duration, and reads "off" as a negative one.
func durationOrOff(p *time.Duration, least time.Duration) func(string) error {
	return func(value string) error {
		if strings.EqualFold(strings.TrimSpace(value), "off") {
			*p = -1
		} else if err := duration(p, least)(value); err != nil {
			return fmt.Errorf("%w, or off", err)
		}
		return nil
	}
}
