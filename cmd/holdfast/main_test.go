//go:build unix

package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// binary is the command under test. It is built with the race detector if the
// tests are.
var binary string

func TestMain(m *testing.M) {
	runtime.KeepAlive(main) // linked in, so that go test's cache sees it change

	// A test run in the background would hand down ignored signals.
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	dir, err := os.MkdirTemp("", "holdfast")
	if err != nil {
		log.Fatal(err)
	}
	binary = filepath.Join(dir, "holdfast")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", fmt.Sprint("-race=", race), "-o", binary, ".")
	if out, err := build.CombinedOutput(); err != nil {
		log.Fatalf("building holdfast: %v\n%s", err, out)
	}
	harness.MainWith(removing{m, dir}, 18)
}

// removing removes a directory after the tests.
type removing struct {
	*testing.M
	dir string
}

func (r removing) Run() int {
	defer os.RemoveAll(r.dir)
	return r.M.Run()
}

// host is a directory and an environment to run holdfast in.
type host struct {
	t   *testing.T
	dir string
	env []string
}

// newHost always names a server, so that no test can reach the default one.
func newHost(t *testing.T, url string) host {
	return host{t, t.TempDir(), []string{
		"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"),
		"HOLDFAST_URL=" + url,
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}}
}

// setUp starts a parallel test on a server of its own.
func setUp(t *testing.T, config ...string) (host, *redistest.Server) {
	t.Parallel()
	redis := redistest.Start(t, config...)
	return newHost(t, redis.URL()), redis
}

func (h host) with(env ...string) host {
	h.env = slices.Concat(h.env, env)
	return h
}

func (h host) path(name string) string { return filepath.Join(h.dir, name) }

func (h host) write(name, content string) {
	h.t.Helper()
	if err := os.WriteFile(h.path(name), []byte(content), 0o600); err != nil {
		h.t.Fatal(err)
	}
}

// read returns a file's content, which is empty if there is no file.
func (h host) read(name string) string {
	data, _ := os.ReadFile(h.path(name))
	return string(data)
}

func (h host) wantFile(name, want string) {
	h.t.Helper()
	if got := h.read(name); got != want {
		h.t.Errorf("file %s holds %q, want %q", name, got, want)
	}
}

func (h host) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = h.dir, h.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the developer's terminal
	return cmd
}

func (h host) start(args ...string) *process {
	h.t.Helper()
	return h.spawn(h.command(binary, args...))
}

func (h host) run(args ...string) outcome {
	h.t.Helper()
	return h.start(args...).wait()
}

// shell runs a script that has holdfast on its PATH.
func (h host) shell(script string) outcome {
	h.t.Helper()
	return h.spawn(h.command("/bin/sh", "-c", script)).wait()
}

// hold starts a run that keeps its lock until the process is released.
func (h host) hold(args ...string) *process {
	h.t.Helper()
	cmd := h.command(binary, slices.Concat([]string{"run"}, args, []string{"-c", "echo held; read _; exit 0"})...)
	p := h.spawn(cmd)
	p.await("held")
	return p
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	stdin  *os.File
	output host // has the files stdout and stderr
}

func (h host) spawn(cmd *exec.Cmd) *process {
	h.t.Helper()
	p := &process{t: h.t, cmd: cmd, output: host{t: h.t, dir: h.t.TempDir()}}
	stdout, outErr := os.Create(p.output.path("stdout"))
	stderr, errErr := os.Create(p.output.path("stderr"))
	stdin, feed, inErr := os.Pipe()
	if err := errors.Join(outErr, errErr, inErr); err != nil {
		h.t.Fatal(err)
	}
	defer stdin.Close()
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, p.stdin = stdin, stdout, stderr, feed

	var err error
	if p.exited, err = redistest.Spawn(cmd); err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() {
		_ = feed.Close()
		_ = cmd.Process.Kill()
		<-p.exited
	})
	return p
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) send(input string) {
	p.t.Helper()
	if _, err := p.stdin.WriteString(input); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) printed() string { return p.output.read("stdout") + p.output.read("stderr") }

// await waits until the process has printed text.
func (p *process) await(text string) {
	p.t.Helper()
	if !redistest.Poll(redistest.Patience, func() bool { return strings.Contains(p.printed(), text) }) {
		p.t.Fatalf("%q never printed %q, only:\n%s", p.cmd.Args[1:], text, p.printed())
	}
}

// release closes the process's input and waits for it.
func (p *process) release() outcome {
	p.t.Helper()
	_ = p.stdin.Close()
	return p.wait()
}

func (p *process) wait() outcome {
	p.t.Helper()
	redistest.Receive(p.t, fmt.Sprintf("%q to exit", p.cmd.Args[1:]), p.exited)
	return outcome{p.t, p.cmd.Args[1:], p.cmd.ProcessState.ExitCode(), p.output.read("stdout"), p.output.read("stderr")}
}

type outcome struct {
	t              *testing.T
	args           []string
	code           int
	stdout, stderr string
}

// want checks the exit code, that stdout is exactly as given, and that stderr
// is empty.
func (o outcome) want(code int, stdout string) {
	o.t.Helper()
	if diff := cmp.Diff(stdout, o.stdout); diff != "" || o.code != code || o.stderr != "" {
		o.t.Errorf("%q: exit code %d, want %d; stderr %q; stdout (-want +got):\n%s", o.args, o.code, code, o.stderr, diff)
	}
}

// says checks the exit code, and that the output has each of the texts once
// runs of spaces are taken as one.
func (o outcome) says(code int, texts ...string) {
	o.t.Helper()
	printed := o.stdout + o.stderr
	if o.code != code {
		o.t.Errorf("%q: exit code %d, want %d; it printed:\n%s", o.args, o.code, code, printed)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(printed), " "), text) {
			o.t.Errorf("%q did not print %q, but:\n%s", o.args, text, printed)
		}
	}
}

func (o outcome) omits(texts ...string) outcome {
	o.t.Helper()
	for _, text := range texts {
		if strings.Contains(o.stdout+o.stderr, text) {
			o.t.Errorf("%q printed %q:\n%s%s", o.args, text, o.stdout, o.stderr)
		}
	}
	return o
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
}
