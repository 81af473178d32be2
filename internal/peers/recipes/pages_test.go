package recipes

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const (
	root   = "../../.."
	module = "github.com/holdfast/holdfast/"
)

var (
	packageClause = regexp.MustCompile(`(?m)^package \w+`)
	function      = regexp.MustCompile(`(?m)^func (\w+)\(`)
	comment       = regexp.MustCompile(`//.*`)
)

// implied are the imports that a block may leave out.
var implied = []string{
	"cmp", "context", "crypto/tls", "database/sql", "errors", "fmt", "log", "log/slog", "math/rand/v2", "net/http", "os",
	"os/signal", "slices", "strings", "sync", "syscall", "testing", "time",
	module + "lock", module + "lock/locktest", module + "watchdog", module + "internal/test/manual",
}

func TestMain(m *testing.M) { harness.Main(m) }

// Each page's blocks become one package, together with the page's own tests.
func TestGoBlocksRun(t *testing.T) {
	for _, page := range manual.Pages(t, root) {
		var blocks []string
		for _, b := range page.Blocks() {
			if b.Language == "go" {
				blocks = append(blocks, fmt.Sprintf("//line %s:%d\n%s", page.Path, b.Line, b.Text))
			}
		}
		if name := strings.TrimSuffix(filepath.Base(page.Path), ".md"); blocks != nil {
			t.Run(name, func(t *testing.T) { runBlocks(t, filepath.Join("testdata", name), blocks) })
		}
	}
}

func runBlocks(t *testing.T, dir string, blocks []string) {
	tests, _ := filepath.Glob(filepath.Join(dir, "*_test.go"))
	if tests == nil {
		dir = filepath.Join("testdata", "other")
	}
	redis := redistest.Start(t)
	blocks = append(blocks, callers(t, strings.Join(blocks, ""), tests))

	scratch, added := t.TempDir(), map[string]string{}
	for i, block := range blocks {
		name := fmt.Sprintf("block%d_test.go", i)
		added[filepath.Join(dir, name)] = filepath.Join(scratch, name)
		harness.Must(t, os.WriteFile(filepath.Join(scratch, name), []byte(goFile(manual.AimedAt(t, redis.Addr, block))), 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": added})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(scratch, "overlay.json"), overlay, 0o600))

	cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay="+filepath.Join(scratch, "overlay.json"), "-count=1", "-vet=off",
		fmt.Sprint("-v=", testing.Verbose()), "./"+dir)
	cmd.Env = append(os.Environ(), "HOLDFAST_URL="+redis.URL(), "REDIS_URL="+redis.URL())
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	harness.Must(t, cmd.Run())
}

// callers returns a test for each function that neither the page nor its tests call.
func callers(t *testing.T, page string, tests []string) (generated string) {
	code := page
	for _, name := range tests {
		text, err := os.ReadFile(name)
		harness.Must(t, err)
		code += string(text)
	}
	code = comment.ReplaceAllString(code, "")
	for _, match := range function.FindAllStringSubmatch(page, -1) {
		name := match[1]
		if uses := regexp.MustCompile(`[^\w.]`+name+`\(`).FindAllString(code, 2); len(uses) < 2 && !strings.HasPrefix(name, "Test") {
			generated += fmt.Sprintf("func Test_%s(t *testing.T) { manual.Call(t, os.Getenv(\"HOLDFAST_URL\"), %[1]s) }\n", name)
		}
	}
	return generated
}

// goFile adds what a block leaves out, unless it is a whole file.
func goFile(block string) string {
	if packageClause.MatchString(block) {
		return packageClause.ReplaceAllString(block, "package page")
	}
	header, code := "package page\n", comment.ReplaceAllString(strings.ReplaceAll(block, "://", ""), "")
	for _, path := range implied {
		name := filepath.Base(strings.TrimSuffix(path, "/v2"))
		if regexp.MustCompile(`[^\w".]`+name+`\.[A-Z]`).MatchString(code) && !strings.Contains(code, `"`+path+`"`) {
			header += fmt.Sprintf("import %q\n", path)
		}
	}
	return header + block
}
