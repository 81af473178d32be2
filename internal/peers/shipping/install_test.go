package shipping

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const installPage = "docs/install.md"

// installSections are those of that page whose commands these tests run.
var installSections = []string{"From a clone", "From your own git host", "Vendoring"}

// follow runs the commands of one of installSections, for a git host at hostURL.
func (s shell) follow(section, hostURL string) {
	s.t.Helper()
	script := ""
	for _, b := range manual.Read(s.t, root, installPage).Blocks() {
		if b.Heading == section {
			script += strings.ReplaceAll(b.Text, "https://git.example.com/team/holdfast", hostURL)
		}
	}
	if script == "" {
		s.t.Fatalf("%s has no commands under %q", installPage, section)
	}
	s.run("sh", "-ec", script)
}

// newApp returns a shell in a new module that imports holdfast.
func newApp(t *testing.T) shell {
	sh := newShell(t, filepath.Join(t.TempDir(), "app")).with("GOBIN=" + t.TempDir())
	if err := os.CopyFS(sh.dir, os.DirFS("testdata/holdfast")); err != nil {
		t.Fatal(err)
	}
	sh.run("go", "mod", "init", "example.com/app")
	return sh
}

// newUser is newApp on a machine with an empty module cache.
func newUser(t *testing.T) shell { return newApp(t).with("GOMODCACHE=" + t.TempDir()) }

// clone copies the repository to ../holdfast, and returns that path in full.
func (s shell) clone() string {
	dir := filepath.Join(s.dir, "..", "holdfast")
	newShell(s.t, root).run("git", "clone", "--quiet", ".", dir)
	return dir
}

func TestFromAClone(t *testing.T) {
	sh := newUser(t)
	clone := sh.clone()
	sh.follow("From a clone", "")
	sh.takesALock(sh.build())
	sh.commandHoldsALock()
	sh.vendors(clone)
}

func TestFromAGitHost(t *testing.T) {
	sh := newUser(t).with("GIT_CONFIG_GLOBAL="+filepath.Join(t.TempDir(), "gitconfig"), "GOPRIVATE="+module)
	host := sh.clone()
	sh.run("git", "-C", host, "switch", "--quiet", "--force-create", "main")
	sh.follow("From your own git host", "file://"+host)
	sh.takesALock(sh.build())
	sh.commandHoldsALock()
	sh.vendors(host)
}

// commandHoldsALock checks the installed command: its child finds the lock held.
func (s shell) commandHoldsALock() {
	s.t.Helper()
	command := filepath.Join(s.run("go", "env", "GOBIN"), "holdfast")
	s = s.with("HOLDFAST_URL=" + redistest.Start(s.t).URL())
	if out := s.run(command, "run", "job", "--", command, "status", "--json", "job"); !strings.Contains(out, `"mutex"`) {
		s.t.Errorf("under the lock, its status is %s", out)
	}
}

// vendors checks that the vendor directory holds the library and nothing else,
// and is enough to build from once the source and the module cache are gone.
func (s shell) vendors(source string) {
	s.t.Helper()
	s.follow("Vendoring", "")
	if err := os.RemoveAll(source); err != nil {
		s.t.Fatal(err)
	}
	s = s.with("GOMODCACHE=" + s.t.TempDir())
	s.takesALock(s.build())

	var packages []string
	err := fs.WalkDir(os.DirFS(filepath.Join(s.dir, "vendor")), ".", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".go" {
			public, _, _ := strings.Cut(path.Dir(name), "/internal/")
			packages = append(packages, public)
		}
		return err
	})
	if err != nil {
		s.t.Fatal(err)
	}
	want := []string{module + "/conn", module + "/lock", module + "/resp", module + "/watchdog"}
	if diff := cmp.Diff(want, slices.Compact(packages)); diff != "" {
		s.t.Errorf("vendored packages (-want +got):\n%s", diff)
	}
}
