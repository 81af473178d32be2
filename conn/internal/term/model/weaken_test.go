//go:build !race

package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// weakening is an edit of package term that takes one rule away, and a case in
// which that must give two holders.
type weakening struct {
	name     string
	old, new string // old must be in term's source exactly once
	in       config
}

var oneReplica = config{replicas: 1, v: 2, l: 5}

var weakenings = []weakening{
	{"1: a restart starts no term", "t.RunID != known.RunID || ", "", oneReplica},
	{"1: a promotion starts no term", `t.PrevReplID == "" || t.PrevReplID == known.PrevReplID && t.PrevOffset == known.PrevOffset`, "true", oneReplica},
	{"1: an epoch starts no term", " || t.Epoch != known.Epoch", "", config{replicas: 1, v: 2, l: 5, sentinel: true}},
	{"1: a lost marker is assumed open", "return b.Server.WasPromoted() && !overlooked", "return overlooked", oneReplica},
	{"1: the authority is asked before the term is read", "b.FirstRead <= b.Asked && ", "", oneReplica},
	{"1: a permit has the age at the end of the beat", "age - (b.Now - b.Asked)", "age", oneReplica},
	{"1: a permit is timed from the end of the beat", "End: b.Asked + r.V", "End: b.Now + r.V", oneReplica},
	{"2: a write counts after its permit has ended", "sameTerm && p.IsLive(now)", "sameTerm", oneReplica},
	{"2: a write counts in a later term", " && after.ReplID == p.ReplID", "", oneReplica},
	{"3: grants wait only as long as renewals", "r.R() + min(lease, r.Quarantine)", "r.R()", oneReplica},
	{"3: grants wait only for the lease", "r.R() + min(lease, r.Quarantine)", "max(r.R(), lease)", oneReplica},
	{"3: renewals do not wait", "case Paused:\n\t\treturn p.Age", "case Paused:\n\t\treturn lease == 0 || p.Age", oneReplica},
	{"3: late answers add S, not 2S", "r.V + 2*r.S", "r.V + r.S", config{replicas: 1, v: 2, l: 3, s: 1}},
	{"4: a permit that has ended is extended", "if p.Counts(after, now) {", "if true {", config{replicas: 1, v: 2, l: 5, extends: true}},
	{"4: an extended permit grows older", "p.End = max(p.End, sent+r.V)", "p.End, p.Age = max(p.End, sent+r.V), p.Age+r.Quarantine", config{replicas: 1, v: 2, l: 5, extends: true}},
	{"5: a paused term has witnesses", "r.Allows(p, r.Quarantine):", "r.Allows(p, 0):", oneReplica},
	{"5: a witness has no deadline", `w.ReplID != "" && now < w.Deadline`, `w.ReplID != ""`, oneReplica},
	{"5: a witness's deadline is a tick late", "Deadline: p.End}", "Deadline: p.End + 1}", oneReplica},
	{"5: a deadline that has passed is moved", "if w.IsLive(now) && named", "if named", oneReplica},
	{"5: any answer moves the deadline", " && named.Term.RunID == w.RunID && named.Replica", "", oneReplica},
	{"5: the old primary may have restarted", "demoted := old.Term.RunID == w.RunID && ", "demoted := ", oneReplica},
	{"5: the old primary may follow another", "follows := old.ReplID == successor.ReplID", "follows := true", oneReplica},
	{"5: any resync will do", "partialResync := old.Term.PrevReplID == w.ReplID && ", "partialResync := ", oneReplica},
}

func TestEachRuleIsNeeded(t *testing.T) {
	// One program has a copy of term and of the model for each weakening, since
	// most of the time would otherwise go on linking.
	module := t.TempDir()
	write(t, module, "go.mod", "module weakened\ngo 1.25\n")
	rules, model := sources(t, "..", "_test.go"), sources(t, ".", "model_test.go", "weaken_test.go")
	var imports, calls strings.Builder
	for i, w := range weakenings {
		dir, edits := fmt.Sprint("copy", i), 0
		for name, text := range rules {
			edits += strings.Count(text, w.old)
			write(t, module, filepath.Join(dir, "term", name), strings.ReplaceAll(text, w.old, w.new))
		}
		if edits != 1 {
			t.Fatalf("%s: term has %q %d times", w.name, w.old, edits)
		}
		for name, text := range model {
			text = strings.Replace(text, "github.com/holdfast/holdfast/conn/internal/term", "weakened/"+dir+"/term", 1)
			write(t, module, filepath.Join(dir, strings.Replace(name, "_test", "", 1)), text)
		}
		literal := strings.TrimPrefix(fmt.Sprintf("%#v", w.in), "model.")
		write(t, module, filepath.Join(dir, "run.go"), "package model\nfunc Run() []string { return search("+literal+").twoHolders }\n")
		fmt.Fprintf(&imports, "%s %q\n", dir, "weakened/"+dir)
		fmt.Fprintf(&calls, "%s.Run(),\n", dir)
	}
	write(t, module, "main.go", fmt.Sprintf(mainProgram, &imports, &calls))

	var stderr strings.Builder
	run := exec.CommandContext(t.Context(), "go", "run", "-trimpath", ".")
	run.Dir, run.Stderr = module, &stderr
	output, err := run.Output()
	var found [][]string
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	for i, w := range weakenings {
		if found[i] == nil {
			t.Errorf("rule %s, and the model finds no two holders", w.name)
		} else {
			t.Logf("rule %s:\n%s", w.name, strings.Join(found[i], "\n"))
		}
	}
}

const mainProgram = `package main
import (
"encoding/json"
"os"
%s)
func main() { json.NewEncoder(os.Stdout).Encode([][]string{
%s}) }
`

// sources returns the Go files in dir by name, but for those with the given endings.
func sources(t *testing.T, dir string, except ...string) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go")) // the pattern is valid
	files := map[string]string{}
	for _, path := range paths {
		if slices.ContainsFunc(except, func(ending string) bool { return strings.HasSuffix(path, ending) }) {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[filepath.Base(path)] = string(text)
	}
	return files
}

func write(t *testing.T, module, name, text string) {
	t.Helper()
	path := filepath.Join(module, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}
