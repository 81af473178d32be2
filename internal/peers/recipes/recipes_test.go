package recipes

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
)

var only = flag.String("recipes", "", "run only the recipes' tests that match this")

var (
	goBlock  = regexp.MustCompile("(?ms)^```go\\b[^\n]*\n(.*?)^```")
	function = regexp.MustCompile(`(?m)^func (\w+)`)
	comment  = regexp.MustCompile(`//.*`)
)

// pages has the text that marks each page's recipes.
var pages = map[string]string{"recipes.md": "", "redsync.md": "", "guarantees.md": "func rebuild("}

// implied are the imports that a block may leave out.
var implied = []string{
	"cmp", "context", "database/sql", "errors", "log/slog", "math/rand/v2", "net/http", "os", "os/signal",
	"slices", "strings", "sync", "syscall", "testing", "time", "github.com/holdfast/holdfast/lock",
}

// blocks returns each recipe as a Go file, whose errors point into its page.
func blocks(t *testing.T) (files []string) {
	for page, mark := range pages {
		text, before := read(t, "../../../docs/"+page), len(files)
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			if block := text[at[2]:at[3]]; strings.Contains(block, mark) {
				line := 1 + strings.Count(text[:at[2]], "\n")
				files = append(files, fmt.Sprintf("package recipes\n%s//line docs/%s:%d\n%s", imports(block), page, line, block))
			}
		}
		if len(files) == before {
			t.Fatalf("%s has no recipe", page)
		}
	}
	return files
}

func imports(block string) (lines string) {
	for _, path := range implied {
		name := filepath.Base(strings.TrimSuffix(path, "/v2"))
		if regexp.MustCompile(`[^\w".]` + name + `\.[A-Z]`).MatchString(comment.ReplaceAllString(block, "")) {
			lines += fmt.Sprintf("import %q\n", path)
		}
	}
	return lines
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	harness.Must(t, err)
	return string(text)
}

func TestRecipes(t *testing.T) {
	dir, added := t.TempDir(), map[string]string{}
	for i, file := range blocks(t) {
		name := fmt.Sprintf("block%d_test.go", i)
		added[filepath.Join("testdata", name)] = filepath.Join(dir, name)
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(file), 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": added})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))

	build, _ := debug.ReadBuildInfo()
	race := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay="+filepath.Join(dir, "overlay.json"), "-count=1", "-vet=off",
		fmt.Sprint("-race=", race), fmt.Sprint("-v=", testing.Verbose()), "-run="+*only, "./testdata")
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	harness.Must(t, cmd.Run())
}

func TestEveryRecipeIsCalled(t *testing.T) {
	recipes := strings.Join(blocks(t), "")
	code := recipes
	tests, err := filepath.Glob("testdata/*_test.go")
	harness.Must(t, err)
	for _, name := range tests {
		code += read(t, name)
	}
	for _, match := range function.FindAllStringSubmatch(recipes, -1) {
		if name := match[1]; !strings.HasPrefix(name, "Test") && len(regexp.MustCompile(`[^\w.]`+name+`\(`).FindAllString(code, 2)) < 2 {
			t.Errorf("nothing calls %s", name)
		}
	}
}
