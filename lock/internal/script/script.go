// Package script is the stored format of docs/format.md: the names of keys and
// channels, the Lua that reads and writes them, and typed requests and replies.
// No other package tests which kind of lock it has.
//
// Every script can run twice, or late, with no harm: only a grant creates a
// holder's field, a field is never used for a second hold, counts are set and
// never added to, and a live hold's TTL only grows.
//
// When memory is full, Redis refuses a script's first write if that can use
// memory. So whatever must still work then starts with HDEL or PEXPIRE.
//
// The directory whole has a plain mutex's scripts exactly as Redis gets them. To audit
// that mutex, read those, and skip the rest of this comment.
//
// # How a script is put together
//
// An operation is one Lua file, which defines the function run. The wait list, a note,
// an eviction record and a token each add a file that wraps it. A file says what it uses
// in comment lines:
//
//	-- needs: other files, whose text goes in at this line
//	-- keys: names for each call's keys
//	-- shared: names for the arguments that are sent once in a run
//	-- args: names for each call's own arguments
//	-- optional: names that are nil unless another file defines them
//	-- limit: the most calls in one run, if a full one could keep Redis too long
//
// Redis makes a script's functions anew for each run. So what only a rare case
// uses is needed inside that case's block. What an indented line needs is known
// in that block alone.
//
// [Request.encode] gives each name its value. lua/driver.lua comes last, and
// calls run for each call; its line "-- bind" stands for setting the names to that
// call's. ARGV[1] names the operation, for SLOWLOG and MONITOR.
package script

import (
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/conn"
)

//go:embed lua
var lua embed.FS

// program is one script, and the names of what it takes, in order.
type program struct {
	operation          string
	script             *conn.Script
	keys, shared, args []string
}

// linker joins Lua files into a program.
type linker struct {
	program
	files, optional, limits []string
	body                    strings.Builder
}

// link returns the program made of files and all that they need.
func link(files []string) *program {
	var l linker
	l.script = conn.NewScript(l.join(files))
	for _, text := range l.limits {
		limit, _ := strconv.Atoi(text)
		l.script.Limit = min(l.script.Limit, limit)
	}
	return &program{script: l.script, keys: l.keys, shared: l.shared, args: l.args}
}

// join returns the program's source.
func (l *linker) join(files []string) string {
	for _, file := range files {
		l.add(file, "")
	}
	l.add("driver", "")
	return l.prologue() + l.body.String()
}

func (l *linker) add(file, indent string) {
	if slices.Contains(l.files, file) {
		return
	}
	l.files = append(l.files, file)
	text, err := lua.ReadFile("lua/" + file + ".lua")
	if err != nil {
		panic(err) // the files are embedded, and a test links every program
	}
	declared := map[string]*[]string{
		"-- keys": &l.keys, "-- shared": &l.shared, "-- args": &l.args, "-- optional": &l.optional, "-- limit": &l.limits,
	}
	l.write(indent, "\n")
	for line := range strings.Lines(string(text)) {
		heading, names, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch list := declared[heading]; {
		case heading == "-- needs":
			l.include(strings.Fields(names), indent, strings.TrimSuffix(line, strings.TrimLeft(line, " ")))
		case heading == "-- bind":
			l.bind()
		case list == nil:
			l.write(indent, line)
		default:
			for name := range strings.FieldsSeq(names) {
				if !slices.Contains(*list, name) {
					*list = append(*list, name)
				}
			}
		}
	}
}

// include adds the files that a line needs. If the line is indented within its own
// file, they are out of scope after its block, and a later line must add them again.
func (l *linker) include(files []string, fileIndent, lineIndent string) {
	known := len(l.files)
	for _, file := range files {
		l.add(file, fileIndent+lineIndent)
	}
	if lineIndent != "" {
		l.files = l.files[:known]
	}
}

// write adds a line, but never two empty ones in a row.
func (l *linker) write(indent, line string) {
	if line != "\n" {
		l.body.WriteString(indent + line)
	} else if !strings.HasSuffix(l.body.String(), "\n\n") {
		l.body.WriteString(line)
	}
}

// prologue declares the names.
func (l *linker) prologue() string {
	var b strings.Builder
	fmt.Fprintln(&b, "-- ARGV has the operation's name, the arguments that all calls share, and then each")
	fmt.Fprintln(&b, "-- call's own. KEYS has each call's keys. The loop at the end goes through the calls.")
	fmt.Fprintln(&b, "local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]")
	fmt.Fprintln(&b, "local", strings.Join(slices.Concat(l.optional, l.keys, l.args), ", "))
	for i, name := range l.shared {
		fmt.Fprintf(&b, "local %s = ARGV[%d]\n", name, 2+i)
	}
	fmt.Fprintf(&b, "local keysPerCall, calls = %d, (#ARGV - %d) / %d\n", len(l.keys), 1+len(l.shared), len(l.args))
	return b.String()
}

// bind sets the names for the call whose number, from 1, is in the variable call.
func (l *linker) bind() {
	for i, name := range l.keys {
		fmt.Fprintf(&l.body, "  %s = KEYS[(call - 1) * %d + %d]\n", name, len(l.keys), 1+i)
	}
	for i, name := range l.args {
		fmt.Fprintf(&l.body, "  %s = ARGV[(call - 1) * %d + %d]\n", name, len(l.args), 2+len(l.shared)+i)
	}
}
