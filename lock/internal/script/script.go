// Package script is the stored format of docs/format.md: the names of keys and
// channels, the Lua that reads and writes them, and typed requests and replies.
// No other package tests which kind of lock it has.
//
// Every script can run twice, or late, with no harm: only an acquire creates a
// holder's field, a field is never used for a second hold, counts are set and
// never added to, and a live hold's TTL only grows.
//
// When memory is full, Redis refuses a script's first write if that can use
// memory. So whatever must still work then starts with HDEL or PEXPIRE.
//
// # How a script is put together
//
// An operation is one Lua file, which defines the function run. A token, a note
// and an eviction record each add a file that wraps it. A file says what it uses
// in comment lines:
//
//	-- needs: other files, which go before it
//	-- keys: names for each call's keys
//	-- shared: names for the arguments that are sent once in a run
//	-- args: names for each call's own arguments
//	-- optional: names that are nil unless another file defines them
//	-- limit: the most calls in one run, if a full one could keep Redis too long
//
// [Request.encode] gives each name its value. lua/driver.lua comes last, and
// calls run for each call. ARGV[1] names the operation, for SLOWLOG and MONITOR.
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
func link(files ...string) *program {
	var l linker
	for _, file := range files {
		l.add(file)
	}
	l.add("driver")
	l.script = conn.NewScript(l.prologue() + l.body.String())
	for _, text := range l.limits {
		limit, _ := strconv.Atoi(text)
		l.script.Limit = min(l.script.Limit, limit)
	}
	return &program{script: l.script, keys: l.keys, shared: l.shared, args: l.args}
}

func (l *linker) add(file string) {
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
	for line := range strings.Lines(string(text)) {
		heading, names, _ := strings.Cut(line, ":")
		for name := range strings.FieldsSeq(names) {
			if heading == "-- needs" {
				l.add(name)
			} else if list := declared[heading]; list != nil && !slices.Contains(*list, name) {
				*list = append(*list, name)
			}
		}
	}
	l.body.Write(text)
}

// prologue declares the names, and the function that binds them for one call.
func (l *linker) prologue() string {
	var b strings.Builder
	fmt.Fprintln(&b, "local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]")
	fmt.Fprintln(&b, "local", strings.Join(slices.Concat(l.optional, l.keys, l.args), ", "))
	for i, name := range l.shared {
		fmt.Fprintf(&b, "local %s = ARGV[%d]\n", name, 2+i)
	}
	before := 1 + len(l.shared)
	fmt.Fprintf(&b, "local keysPerCall, calls = %d, (#ARGV - %d) / %d\n", len(l.keys), before, len(l.args))
	fmt.Fprintln(&b, "local function bind(call)")
	for i, name := range l.keys {
		fmt.Fprintf(&b, "  %s = KEYS[call * %d + %d]\n", name, len(l.keys), 1+i)
	}
	for i, name := range l.args {
		fmt.Fprintf(&b, "  %s = ARGV[call * %d + %d]\n", name, len(l.args), before+1+i)
	}
	fmt.Fprintln(&b, "end")
	return b.String()
}
