package script

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// TestEveryProgramRuns sends each operation of each kind, with every addition. A
// name with no value panics, and a name that no file defines fails in Redis.
func TestEveryProgramRuns(t *testing.T) {
	c, err := conn.Config{}.Dial(t.Context(), redistest.Start(t).URL())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	used := map[string]bool{"driver": true}
	for _, kind := range []*Kind{Mutex, Fair, Read, Write, Semaphore} {
		for v := range variants {
			r := Request{
				Conn: c, Kind: kind, Key: string(kind.Mode) + string(rune('a'+v)), ID: ID{"host/1/0123456789abcdef:", 1},
				Permits: 2, Fenced: v&fenced != 0, Record: v&recorded != 0, TTL: 60e9, Entries: 2, Cursor: FirstCursor,
			}
			if v&noted != 0 {
				r.Note = "why"
			}
			for op := range operations {
				recipe := kind.recipe(op)
				if recipe.base == "" || (op == resume || op == detach) && !kind.Detachable() {
					continue
				}
				call := r.call(op, conn.Plain)
				c.Start(t.Context(), call)
				if call.Wait(t.Context()); call.Err != nil {
					t.Errorf("%s, variant %d: %v", recipe.base, v, call.Err)
				}
				var l linker
				for file := range strings.FieldsSeq(recipe.base + " " + recipe.noted + " " + recipe.recorded + " " + recipe.fenced) {
					l.add(file)
				}
				for _, file := range l.files {
					used[file] = true
				}
			}
		}
	}
	files, _ := fs.Glob(lua, "lua/*/*.lua")
	for _, file := range files {
		if !used[strings.TrimSuffix(strings.TrimPrefix(file, "lua/"), ".lua")] {
			t.Errorf("no program has %s", file)
		}
	}
}
