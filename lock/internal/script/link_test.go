package script

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	gopher "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

var kinds = []*Kind{Mutex, Fair, Read, Write, Semaphore}

// TestEveryProgramRuns sends each operation of each kind, with every addition. A
// name with no value panics, and a name that no file defines fails in Redis.
func TestEveryProgramRuns(t *testing.T) {
	c, err := conn.Config{}.Dial(t.Context(), redistest.Start(t).URL())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for _, kind := range kinds {
		for v := range variants {
			r := Request{
				Conn: c, Kind: kind, Key: string(kind.Mode) + string(rune('a'+v)), ID: ID{"host/1/0123456789abcdef:", 1},
				Permits: 2, Fenced: v&fenced != 0, Record: v&recorded != 0, TTL: 60e9, Entries: 2, Cursor: FirstCursor, Place: "host/1/0123456789abcdef:",
			}
			if v&noted != 0 {
				r.Note = "why"
			}
			for op := range operations {
				recipe := kind.recipe(op)
				if recipe.base == "" || (op == resume || op == replace || op == detach) && !kind.Detachable() {
					continue
				}
				call := r.call(op, conn.Plain)
				c.Start(t.Context(), call)
				if call.Wait(t.Context()); call.Err != nil {
					t.Errorf("%s, variant %d: %v", recipe.base, v, call.Err)
				}
			}
		}
	}
}

// sources yields the text of every program.
func sources(yield func(files []string, source string) bool) {
	for _, kind := range kinds {
		for op := range operations {
			for v := range variants {
				files := kind.recipe(op).files(v)
				if kind.recipe(op).base != "" && !yield(files, new(linker).join(files)) {
					return
				}
			}
		}
	}
}

func TestEveryFileIsInAProgram(t *testing.T) {
	used := map[string]bool{}
	var use func(files []string)
	use = func(files []string) {
		for _, file := range files {
			used["lua/"+file+".lua"] = true
			text, _ := lua.ReadFile("lua/" + file + ".lua")
			for line := range strings.Lines(string(text)) {
				if needed, ok := strings.CutPrefix(strings.TrimSpace(line), "-- needs:"); ok {
					use(strings.Fields(needed))
				}
			}
		}
	}
	for files := range sources {
		use(files)
	}
	files, _ := fs.Glob(lua, "lua/*/*.lua")
	for _, file := range files {
		if !used[file] {
			t.Errorf("no program has %s", file)
		}
	}
}

// Redis finds a name that is out of scope only when it runs that line, which for
// some is rare.
func TestNoProgramUsesANameOutOfScope(t *testing.T) {
	given := strings.Fields("redis KEYS ARGV pcall error type tostring tonumber select ipairs unpack string math table")
	for files, source := range sources {
		chunk, err := parse.Parse(strings.NewReader(source), "script")
		if err != nil {
			t.Fatal(files, err)
		}
		compiled, err := gopher.Compile(chunk, "script")
		if err != nil {
			t.Fatal(files, err)
		}
		for _, name := range globals(compiled) {
			if !slices.Contains(given, name) {
				t.Errorf("%v: %s is not in scope", files, name)
			}
		}
	}
}

// globals returns the global names that f, or a function inside it, reads or sets.
func globals(f *gopher.FunctionProto) (names []string) {
	const opcodeShift, constantMask = 26, 1<<18 - 1
	for _, instruction := range f.Code {
		if op := int(instruction >> opcodeShift); op == gopher.OP_GETGLOBAL || op == gopher.OP_SETGLOBAL {
			names = append(names, f.Constants[instruction&constantMask].String())
		}
	}
	for _, inner := range f.FunctionPrototypes {
		names = append(names, globals(inner)...)
	}
	return names
}
