//go:build unix

package shipping

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/internal/test/redistest/port"
)

// preamble sends each go command to the reader's module or to the clone. CI runs the
// tests and the benchmark itself, so here they only show that they have those
// packages, tests and flags.
const preamble = `
go() {
	case " $* " in
	" mod "* | " build "* | " -C ../holdfast "*) command go "$@" ;;
	" test ./... ") grep -q 'go test \./\.\.\.' ../holdfast/.ci/run ;;
	*" test "*)
		for word; do shift; [ "$word" != -run ] || word=-list; set -- "$@" "$word"; done
		case " $* " in *" -list "*) ;; *) set -- "$@" -list . ;; esac
		(cd ../holdfast && command go "$@") | grep '^[TFB]' ;;
	*" ./bench "*) (cd ../holdfast && command go "$@" -h) ;;
	*) (cd ../holdfast && command go "$@") ;;
	esac
}
`

var (
	ownProgram  = regexp.MustCompile(`[\s']\./([\w.-]+)[\s']`)
	prompted    = regexp.MustCompile(`(?m)^\$ (.*\n)`)
	serviceLine = regexp.MustCompile(`(?m)(?:^ExecStart=\S+|command: \[holdfast,) (run.*) --,? /`)
	longFlag    = regexp.MustCompile(` (--[a-z][\w-]*)`)
)

// commands returns a block as a script, which is empty if it is not for a shell.
func commands(t *testing.T, b manual.Block) (script string) {
	switch b.Language {
	case "sh":
		return b.Text
	case "console":
		for _, match := range prompted.FindAllStringSubmatch(b.Text, -1) {
			script += match[1]
		}
	case "ini", "yaml":
		expand := strings.NewReplacer(",", "", "${CREDENTIALS_DIRECTORY}", ".", "$(POD_IP)", "10.0.0.1")
		for _, match := range serviceLine.FindAllStringSubmatch(b.Text, -1) {
			script += "holdfast " + expand.Replace(match[1]) + " -- touch ran && rm ran\n"
		}
	default:
		return ""
	}
	if script == "" {
		t.Errorf("the %s block at line %d has no command line", b.Language, b.Line)
	}
	return script
}

func TestCommandLinesOfTheManualRun(t *testing.T) {
	holdfast := newShell(t, root).build("./cmd/holdfast")
	for _, page := range manual.Pages(t, root) {
		t.Run(page.Path, func(t *testing.T) {
			t.Parallel()
			for _, b := range page.Blocks() {
				if script := commands(t, b); script != "" && (page.Path != installPage || !slices.Contains(installSections, b.Heading)) {
					t.Run(fmt.Sprint("line ", b.Line), func(t *testing.T) { runAsAReader(t, holdfast, script) })
				}
			}
			for _, code := range page.Inline() {
				if strings.HasPrefix(code, "go ") && strings.Contains(code, " ./") {
					runAsAReader(t, holdfast, code)
				} else if strings.HasPrefix(code, "holdfast ") {
					wantKnownFlags(t, holdfast, code)
				}
			}
		})
	}
}

// wantKnownFlags is for a command line inside a sentence, which is seldom complete.
func wantKnownFlags(t *testing.T, holdfast, line string) {
	help := newShell(t, ".").run(holdfast, strings.Fields(line)[1], "--help")
	for _, match := range longFlag.FindAllStringSubmatch(line, -1) {
		if !strings.Contains(help, match[1]) {
			t.Errorf("%s: there is no %s", line, match[1])
		}
	}
}

// runAsAReader runs a script in a module beside the repository, with a server of its
// own. Every line must succeed. The reader's own programs are stubs.
func runAsAReader(t *testing.T, holdfast, script string) {
	sh := newApp(t)
	repository, err := filepath.Abs(root)
	harness.Must(t, err)
	harness.Must(t, os.Symlink(repository, filepath.Join(sh.dir, "..", "holdfast")))
	sh.run("go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"=../holdfast")

	redis := redistest.Start(t, "user app on >secret ~* &* +@all")
	bin := t.TempDir()
	harness.Must(t, os.Symlink(holdfast, filepath.Join(bin, "holdfast")))
	files := map[string]string{
		filepath.Join(sh.dir, ".ci", "run"): "", // the real one is running this test
		filepath.Join(bin, "redis-cli"):     fmt.Sprintf("#!/bin/sh\nPATH=${PATH#*:} exec redis-cli -e -p %d \"$@\"", redis.Port),
	}
	for _, match := range ownProgram.FindAllStringSubmatch(script, -1) {
		files[filepath.Join(sh.dir, match[1])] = "#!/bin/sh"
	}
	files[filepath.Join(sh.dir, "redis")] = "secret" // systemd's credential
	harness.Must(t, os.Mkdir(filepath.Join(sh.dir, ".ci"), 0o700))
	for name, content := range files {
		harness.Must(t, os.WriteFile(name, []byte(content), 0o700))
	}
	url := redis.URL()
	if strings.Contains(script, "--password-file") {
		url = "redis://app@" + redis.Addr
	}
	// Under -e, a shell overlooks a failure before && or |.
	script = strings.ReplaceAll(manual.AimedAt(t, redis.Addr, script), " && ", "; ")
	sh.with("PATH="+bin+":"+os.Getenv("PATH"), "HOLDFAST_URL="+url, "SHELL=/bin/sh").run("bash", "-eo", "pipefail", "-c", preamble+script)
}

func TestExamplesRun(t *testing.T) {
	bin := t.TempDir()
	sh := newShell(t, root)
	sh.run("go", "build", "-ldflags=-s -w", "-o", bin, "./examples/...")
	redis := redistest.Start(t)
	sh = sh.with("HOLDFAST_URL=" + redis.URL())

	programs, err := os.ReadDir(bin)
	harness.Must(t, err)
	for _, program := range programs {
		if path := filepath.Join(bin, program.Name()); program.Name() == "service" {
			servesUntilTerm(command{shell: sh, program: path})
		} else if sh.run(path) == "" {
			t.Errorf("%s printed nothing", program.Name())
		}
	}
	harness.Equal(t, "the keys that are left", nil, redis.Keys(t))
}

func servesUntilTerm(service command) {
	t := service.t
	reserved, err := port.Reserve()
	harness.Must(t, err)
	defer reserved.Release()
	addr := reserved.Addr()
	service.shell = service.with("ADDR=" + addr)
	p := service.start()
	redistest.Eventually(t, "an order to be shipped", func() bool {
		response, err := http.Post("http://"+addr+"/orders/42/ship", "", nil)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	harness.Must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.end(0)
}
