// Package mutant shows that a test can fail. It breaks the real code on purpose, in a
// copy that only the go command sees, and runs the test on that.
package mutant

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Edit replaces the one place in File that has the text Old.
type Edit struct{ File, Old, New string }

// WantCaught fails t unless, with the edits made, the tests of the current package that
// match run fail and print want.
func WantCaught(t *testing.T, run, want string, edits ...Edit) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, copies := t.TempDir(), map[string]string{}
	for _, edit := range edits {
		source, isCopied := copies[edit.File]
		if !isCopied {
			source, copies[edit.File] = edit.File, filepath.Join(dir, filepath.Base(edit.File))
		}
		text, err := os.ReadFile(source)
		must(err)
		if n := strings.Count(string(text), edit.Old); n != 1 {
			t.Fatalf("%s has %q %d times, want once", edit.File, edit.Old, n)
		}
		must(os.WriteFile(copies[edit.File], []byte(strings.Replace(string(text), edit.Old, edit.New, 1)), 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	must(err)
	must(os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))

	out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay="+filepath.Join(dir, "overlay.json"),
		"-race=false", "-vet=off", "-count=1", "-failfast", "-run="+run, ".").CombinedOutput()
	if err == nil || !strings.Contains(string(out), want) {
		t.Errorf("the broken code was not caught with %q: %v\n%s", want, err, out)
	}
}
