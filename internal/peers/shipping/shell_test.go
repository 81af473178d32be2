package shipping

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

const (
	module = "github.com/holdfast/holdfast"
	root   = "../../.."
)

// A shell runs commands in one directory, without cgo and without downloads.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T, dir string) shell {
	return shell{t, dir, append(os.Environ(),
		"CGO_ENABLED=0",
		"GOFLAGS=-trimpath -modcacherw -buildvcs=false",
		"GOPROXY=off",
		"GOTOOLCHAIN=local",
		"GOWORK=off",
		"GIT_ALLOW_PROTOCOL=file",
	)}
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) try(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	out, err := s.try(program, args...)
	if err != nil {
		s.t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return out
}

// build returns the path of a static, stripped program.
func (s shell) build(args ...string) string {
	s.t.Helper()
	program := filepath.Join(s.t.TempDir(), "program")
	s.run("go", append([]string{"build", "-ldflags=-s -w", "-o", program}, args...)...)
	return program
}

// takesALock checks one of the programs in testdata against a real server.
func (s shell) takesALock(program string) {
	s.t.Helper()
	server := redistest.Start(s.t)
	if out := s.run(program, server.URL()); out != "locked" {
		s.t.Errorf("the program printed %q", out)
	}
}
