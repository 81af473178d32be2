package repo

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const auditPage = "docs/audit.md"

var update = flag.Bool("update", false, "write the current sizes into "+auditPage)

// TestAuditPageNamesWhatExists keeps an auditor's map in step with the code.
func TestAuditPageNamesWhatExists(t *testing.T) {
	var paths, source strings.Builder
	err := fs.WalkDir(repo, ".", func(name string, _ fs.DirEntry, err error) error {
		paths.WriteString("/" + name + "\n")
		if strings.HasSuffix(name, "_test.go") {
			source.WriteString(read(t, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for pattern, exists := range map[string]func(string) bool{
		"`([a-z/]+(?:/[a-z]+|\\.go|\\.lua))`": func(name string) bool { return strings.Contains(paths.String(), "/"+name+"\n") },
		"`(Test\\w+)`":                        func(test string) bool { return strings.Contains(source.String(), "func "+test+"(") },
	} {
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, auditPage), -1)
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

var (
	// sizedRow is a row of the page's table of files, up to its size.
	sizedRow = regexp.MustCompile(`(?m)^\| ([^|]+) \| (\d+) \|`)
	quoted   = regexp.MustCompile("`[^`]+`")
)

func TestAuditPageGivesTheSizesWithinATenth(t *testing.T) {
	total := 0
	current := sizedRow.ReplaceAllStringFunc(read(t, auditPage), func(row string) string {
		cells := sizedRow.FindStringSubmatch(row)
		size, dir := 0, ""
		for _, name := range quoted.FindAllString(cells[1], -1) {
			if name = strings.Trim(name, "`"); strings.Contains(name, "/") {
				dir, name = path.Split(name) // a bare name is in the folder of the one before
			}
			size += linesOfCode(t, dir+name)
		}
		if total += size; cells[1] == "Total" {
			size = total
		}
		if given, _ := strconv.Atoi(cells[2]); !*update && 10*max(given-size, size-given) > size {
			t.Errorf("%s has %d lines of code, not %d; run this test with -update", cells[1], size, given)
		}
		return fmt.Sprintf("| %s | %d |", cells[1], size)
	})
	if total == 0 {
		t.Error("the page lists no file")
	}
	if *update {
		if err := os.WriteFile(path.Join(root, auditPage), []byte(current), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
