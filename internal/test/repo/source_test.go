package repo

import (
	"bytes"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	module = "github.com/holdfast/holdfast"
	root   = "../../.."
)

var repo = os.DirFS(root)

// roots are the library's top directories.
var roots = []string{"resp", "conn", "watchdog", "lock"}

// layers lists the library's packages. Each may import only those before it.
var layers = []string{
	"resp", "conn/internal/address", "conn/internal/term", "conn/internal/topology", "conn", "watchdog",
	"lock/internal/script", "lock/internal/fault", "lock/internal/retry", "lock/internal/wheel", "lock/internal/mailbox",
	"lock/internal/lease", "lock/internal/track", "lock/internal/wait", "lock/internal/monitor", "lock/internal/single",
	"lock/internal/reentry", "lock/internal/group", "lock/internal/inspect", "lock",
}

// locktest is for users' tests. No program links it, so it is no layer, is left
// out of the library's line count, and may import miniredis.
const locktest = "lock/locktest"

// goList runs go list at the root of the repository.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// files returns the files under dir that have one of the extensions. It leaves out
// tests and locktest.
func files(t *testing.T, dir string, extensions ...string) (names []string) {
	t.Helper()
	err := fs.WalkDir(repo, dir, func(name string, _ fs.DirEntry, err error) error {
		if name == locktest {
			return fs.SkipDir
		}
		if slices.Contains(extensions, path.Ext(name)) && !strings.HasSuffix(name, "_test.go") {
			names = append(names, name)
		}
		return err
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("no %s files in %s: %v", extensions, dir, err)
	}
	return names
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repo, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// imports returns what the code under dir imports, on any system and with any tags.
func imports(t *testing.T, dir string) (paths []string) {
	t.Helper()
	for _, name := range files(t, dir, ".go") {
		file, err := parser.ParseFile(token.NewFileSet(), name, read(t, name), parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
			paths = append(paths, imported)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func TestLibraryAndCommandImportOnlyTheSafeStandardLibrary(t *testing.T) {
	std := goList(t, "std") // which does not list "C"
	dirs := append(slices.Clone(roots), "cmd/holdfast")
	for i := 0; i < len(dirs); i++ { // dirs grows as the command's insides are found
		for _, imported := range imports(t, dirs[i]) {
			own, isOwn := strings.CutPrefix(imported, module+"/")
			switch {
			case isOwn && !slices.Contains(dirs, own):
				dirs = append(dirs, own)
			case !isOwn && (imported == "unsafe" || !slices.Contains(std, imported)):
				t.Errorf("%s imports %q", dirs[i], imported)
			}
		}
	}
}

func TestLocktestAddsOnlyMiniredis(t *testing.T) {
	modules := slices.Compact(slices.Sorted(slices.Values(goList(t, "-deps", "-f={{with .Module}}{{.Path}}{{end}}", "./"+locktest))))
	modules = slices.DeleteFunc(modules, func(path string) bool { return path == "" || path == module })
	if want := []string{"github.com/alicebob/miniredis/v2", "github.com/yuin/gopher-lua"}; !slices.Equal(modules, want) {
		t.Errorf("%s needs the modules %q, want %q", locktest, modules, want)
	}
}

func TestEachLayerImportsOnlyThoseBelowIt(t *testing.T) {
	for i, dir := range layers {
		for _, imported := range goList(t, `-f={{join .Imports "\n"}}`, "./"+dir) {
			if own, ok := strings.CutPrefix(imported, module+"/"); ok && !slices.Contains(layers[:i], own) {
				t.Errorf("%s imports %s, which is not below it", dir, own)
			}
		}
	}
}

func TestSchedulerAndMonitorNeverSeeAHold(t *testing.T) {
	for _, name := range slices.Concat(files(t, "lock/internal/wait", ".go"), files(t, "lock/internal/monitor", ".go")) {
		if source := read(t, name); strings.Contains(source, "lease.Hold") || strings.Contains(source, "*lease.Keeper") {
			t.Errorf("%s names a Hold, or the Keeper that makes them", name)
		}
	}
}

func linesOfCode(t *testing.T, name string) (lines int) {
	t.Helper()
	for line := range strings.Lines(read(t, name)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "//") && !strings.HasPrefix(line, "--") {
			lines++
		}
	}
	return lines
}

func TestLibraryGrowsOnlyByDecision(t *testing.T) {
	const limit = 13_450 // just above its size
	lines := 0
	for _, dir := range roots {
		for _, name := range files(t, dir, ".go", ".lua") {
			if path.Base(path.Dir(name)) != "whole" { // those are copies, which no program has
				lines += linesOfCode(t, name)
			}
		}
	}
	t.Logf("the library has %d lines of code, with its Lua", lines)
	if lines > limit {
		t.Errorf("the limit is %d", limit)
	}
}

func TestOnlyTheBuildTagLeavesTLSOut(t *testing.T) {
	for tags, want := range map[string]bool{"": true, "holdfast_notls": false} {
		if got := slices.Contains(goList(t, "-deps", "-tags="+tags, "./lock"), "crypto/tls"); got != want {
			t.Errorf("with -tags=%q, crypto/tls is linked: %t", tags, got)
		}
	}
}
