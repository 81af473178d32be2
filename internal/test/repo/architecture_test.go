package repo

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

// TestArchitectureNamesWhatExists keeps an auditor's map in step with the code.
func TestArchitectureNamesWhatExists(t *testing.T) {
	var paths, source strings.Builder
	err := fs.WalkDir(repo, ".", func(name string, _ fs.DirEntry, err error) error {
		paths.WriteString("/" + name + "\n")
		if strings.HasSuffix(name, ".go") {
			source.WriteString(read(t, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	page := read(t, "docs/architecture.md")
	for pattern, exists := range map[string]func(string) bool{
		"`([a-z/]+\\.(?:go|lua))`": func(path string) bool { return strings.Contains(paths.String(), "/"+path+"\n") },
		"`(Test\\w+)`":             func(test string) bool { return strings.Contains(source.String(), "func "+test+"(") },
		"`(\\w+)` in `\\S+\\.go`":  func(name string) bool { return strings.Contains(source.String(), " "+name+"(") },
	} {
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(page, -1)
		if len(matches) == 0 {
			t.Errorf("nothing matches %s", pattern)
		}
		for _, match := range matches {
			if !exists(match[1]) {
				t.Errorf("there is no %s", match[1])
			}
		}
	}
}
