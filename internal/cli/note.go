package cli

import (
	"path/filepath"
	"regexp"
)

// note is what run tells others about its hold.
type note struct {
	text  string
	given bool // by --note; if not, text is a default that must never fail a run
}

// set takes the value of --note. An empty one turns the note off.
func (n *note) set(text string) error {
	*n = note{text, true}
	return nil
}

// firstProgram matches a shell command that plainly starts with a program. Any
// other start, such as TOKEN=secret, may be an argument.
var firstProgram = regexp.MustCompile(`^\s*([\w./+-]+)(?:[\s;&|]|$)`)

// setDefault names the program, never its arguments, which can hold secrets.
func (n *note) setDefault(program, script string) {
	if match := firstProgram.FindStringSubmatch(script); match != nil {
		program = match[1]
	}
	if !n.given {
		n.text = filepath.Base(program)
	}
}

// dropDefault reports whether there was a default note to drop.
func (n *note) dropDefault() bool {
	if n.given || n.text == "" {
		return false
	}
	n.text = ""
	return true
}
