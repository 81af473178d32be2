package script

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "write the scripts in whole/ anew")

// The directory whole has the plain mutex's scripts exactly as Redis gets them, so that
// an auditor need not join the parts.
func TestWholeScriptsAreCurrent(t *testing.T) {
	for _, op := range []operation{acquire, renew, release, replace} {
		recipe := Mutex.recipe(op)
		path, want := "whole/"+recipe.name+".lua", new(linker).join(recipe.files(0))
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		got, err := os.ReadFile(path)
		if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
			t.Errorf("%s is not current; run this test with -update: %v (-want +got):\n%s", path, err, diff)
		}
	}
}
