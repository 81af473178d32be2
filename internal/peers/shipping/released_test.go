//go:build unix

package shipping

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// The commits of the releases.
const (
	firstRelease = "77d4b2c"
	lastRelease  = "d11393b"
)

// releasedTree returns a shell in a copy of a release's source.
func releasedTree(t *testing.T, released string) shell {
	sh := newShell(t, t.TempDir())
	archive := filepath.Join(t.TempDir(), "released.tar")
	newShell(t, root).run("git", "archive", "--output", archive, released)
	sh.run("tar", "-xf", archive)
	return sh
}

// The release's own checks of its manual run with today's library in place of
// its own.
func TestProgramsOfTheFirstReleaseStillWork(t *testing.T) {
	sh := releasedTree(t, firstRelease)
	examples := filepath.Join(sh.dir, "lock", "example_test.go")
	sh.run("mv", examples, "examples")
	for _, path := range []string{"resp", "conn", "watchdog", "lock", "go.mod", "go.sum"} {
		sh.run("rm", "-r", path)
		newShell(t, root).run("cp", "-R", path, sh.dir)
	}
	sh.run("find", "lock", "-name", "*_test.go", "-delete")
	sh.run("mv", "examples", examples)

	out := sh.run("go", "test", "-count=1", "-v", "-run=^Example", "./lock")
	if passed := strings.Count(out, "--- PASS: Example"); passed != 8 {
		t.Errorf("%d of the 8 examples passed:\n%s", passed, out)
	}
	out = sh.run("go", "test", "-count=1", "-v", "-run=^TestGoBlocksCompile$", "./internal/audit")
	if !strings.Contains(out, "checked 11 blocks") {
		t.Errorf("not all of the manual's 11 programs were compiled:\n%s", out)
	}
}

// The last release's manual, its examples and its tests of them take the place of
// today's, in a copy of today's source.
func TestProgramsOfTheLastReleaseStillWork(t *testing.T) {
	sh, old := newShell(t, t.TempDir()), releasedTree(t, lastRelease)
	newShell(t, root).run("cp", "-R", "resp", "conn", "watchdog", "lock", "internal", "go.mod", "go.sum", sh.dir)
	sh.run("find", "lock", "-name", "*_test.go", "-delete")
	for _, path := range []string{"README.md", "CHANGELOG.md", "docs", "lock/example_test.go", "internal/test/repo", "internal/peers/recipes"} {
		sh.run("rm", "-rf", path)
		old.run("cp", "-R", path, filepath.Join(sh.dir, path))
	}
	for _, check := range []struct {
		command, sign string
		want          int
	}{
		{"test -count=1 -v -run=^Example ./lock", "--- PASS: Example", 14},
		{"test -count=1 -v -run=^TestGoBlocksCompile$ ./internal/test/repo", "checked 15 blocks", 1},
		{"-C internal/peers test -count=1 -v ./recipes", "--- PASS: Test", 26},
	} {
		if out := sh.run("go", strings.Fields(check.command)...); strings.Count(out, check.sign) != check.want {
			t.Errorf("go %s printed %q %d times, want %d:\n%s", check.command, check.sign, strings.Count(out, check.sign), check.want, out)
		}
	}
}

// A command is one build of holdfast, with a server to use.
type command struct {
	shell
	redis            *redistest.Server
	version, program string
}

// code runs holdfast, and returns its exit code and output.
func (c command) code(args ...string) (int, string) {
	c.t.Helper()
	out, err := c.try(c.program, args...)
	var exit *exec.ExitError
	if errors.As(err, &exit) {
		return exit.ExitCode(), out
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return 0, out
}

// wantEntry checks whether a run of this kind gets the lock at once.
func (c command) wantEntry(want bool, kind, name string) {
	c.t.Helper()
	code, out := c.code("run", "-n", "-E", "75", kind, name, "echo", "ran")
	if entered, busy := code == 0 && out == "ran", code == 75 && out == ""; entered != want || busy == want {
		c.t.Errorf("%s run %s %s: exit code %d, %q; want entry: %t", c.version, kind, name, code, out, want)
	}
}

type status struct {
	Locked  bool
	Kind    string
	Token   int64
	Holders []struct{ PID int }
}

func (c command) status(name string) (s status) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.run(c.program, "status", "--json", name)), &s); err != nil {
		c.t.Fatal(err)
	}
	return s
}

// wantHolder checks that status and list both name p as the only holder.
func (c command) wantHolder(name string, p *process) {
	c.t.Helper()
	pid := p.cmd.Process.Pid
	if s := c.status(name); !s.Locked || len(s.Holders) != 1 || s.Holders[0].PID != pid {
		c.t.Errorf("%s status %s: got %+v, want process %d", c.version, name, s, pid)
	}
	// The second line would be a side key that passes for a lock.
	if rows := strings.Split(c.run(c.program, "list", "*"+name+"*"), "\n")[1:]; len(rows) != 1 || !slices.Contains(strings.Fields(rows[0]), strconv.Itoa(pid)) {
		c.t.Errorf("%s list: got %q, want one line for process %d", c.version, rows, pid)
	}
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.Closer
	lines  chan string
	exited chan struct{}
}

func (c command) start(args ...string) *process {
	c.t.Helper()
	p := &process{t: c.t, cmd: exec.Command(c.program, args...), lines: make(chan string, 100)}
	output, input, err := os.Pipe()
	if err != nil {
		c.t.Fatal(err)
	}
	defer input.Close()
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = c.dir, c.env, input, input
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		c.t.Fatal(err)
	}
	if p.exited, err = redistest.Spawn(p.cmd); err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = p.cmd.Process.Kill() })
	go func() {
		defer output.Close()
		defer close(p.lines)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.lines <- lines.Text()
		}
	}()
	return p
}

// hold starts a run that keeps its lock, even after TERM, until end is called.
func (c command) hold(args ...string) *process {
	c.t.Helper()
	const script = `trap 'echo stopping; read _' TERM; echo held; read _; exit 0`
	p := c.start(slices.Concat([]string{"run"}, args, []string{"sh", "-c", script})...)
	p.await("held")
	return p
}

func (p *process) await(text string) {
	p.t.Helper()
	var printed []string
	for {
		line := redistest.Receive(p.t, fmt.Sprintf("%q to print %q", p.cmd.Args[1:], text), p.lines)
		if printed = append(printed, line); line == "" {
			p.t.Fatalf("%q never printed %q, only %q", p.cmd.Args[1:], text, printed)
		}
		if strings.Contains(line, text) {
			return
		}
	}
}

func (p *process) end(want int) {
	p.t.Helper()
	_ = p.stdin.Close()
	redistest.Receive(p.t, fmt.Sprintf("%q to exit", p.cmd.Args[1:]), p.exited)
	if code := p.cmd.ProcessState.ExitCode(); code != want {
		p.t.Errorf("%q: exit code %d, want %d", p.cmd.Args[1:], code, want)
	}
}

// The flag that picks each kind of lock. A mutex needs none, and gets an idle one.
const (
	mutex, fair, reader, writer = "--lease=30s", "--fair", "--shared", "--exclusive"
	onePermit, twoPermits       = "--permits=1", "--permits=2"
)

var kinds = []string{mutex, fair, reader, writer, onePermit}

// These tests mostly wait, as each command does on a server that has just started, so
// many more can run at once than there are cores.
func TestMain(m *testing.M) { harness.MainWith(m, 26) }

func TestBesideTheReleasedCommands(t *testing.T) {
	newProgram := newShell(t, root).build("./cmd/holdfast")
	for _, release := range []string{firstRelease, lastRelease} {
		oldProgram := releasedTree(t, release).build("./cmd/holdfast")
		// On a server that evicts, the later commands keep more keys.
		for _, policy := range []string{"noeviction", "volatile-lru"} {
			t.Run(release+"/"+policy, func(t *testing.T) {
				t.Parallel()
				besideEachOther(t, func(t *testing.T) (old, current command) {
					t.Parallel()
					redis := redistest.Start(t, redistest.Evicting(policy)...)
					sh := newShell(t, t.TempDir()).with("HOLDFAST_URL=" + redis.URL())
					return command{sh, redis, release, oldProgram}, command{sh, redis, "current", newProgram}
				})
			})
		}
	}
}

func besideEachOther(t *testing.T, commands func(*testing.T) (old, current command)) {
	t.Run("weight", func(t *testing.T) { weightCountsInFull(commands(t)) })
	t.Run("revoked holder", func(t *testing.T) { revokedLooksHeld(commands(t)) })
	t.Run("revoked released holder", func(t *testing.T) { releasedHolderIsRevoked(commands(t)) })
	for name, test := range map[string]func(first, second command){
		"exclusion": excludeEachOther, "permits": sharePermits, "wakeup": wakeEachOther,
		"tokens": tokensGrow, "min-hold": finishedLooksHeld,
	} {
		t.Run(name+"/released first", func(t *testing.T) { test(commands(t)) })
		t.Run(name+"/current first", func(t *testing.T) {
			old, current := commands(t)
			test(current, old)
		})
	}
}

func weightCountsInFull(old, current command) {
	const permits = "--permits=4"
	heavy := current.hold(permits, "--weight=3", "pool")
	old.hold(permits, "pool")
	old.wantEntry(false, permits, "pool")
	heavy.end(0)
	old.wantEntry(true, permits, "pool")
	if code, out := current.code("run", "-n", permits, "--weight=4", "pool", "true"); code != 1 {
		current.t.Errorf("a weight of 4 beside a released holder: exit code %d, %q", code, out)
	}
}

func excludeEachOther(first, second command) {
	for _, held := range kinds {
		p := first.hold(held, "job")
		second.wantHolder("job", p)
		for _, asked := range kinds {
			second.wantEntry(held == reader && asked == reader, asked, "job")
		}
		first.wantHolder("job", p)
		p.end(0)
		second.wantEntry(true, writer, "job")
	}
}

func sharePermits(first, second command) {
	p := first.hold(twoPermits, "pool")
	second.hold(twoPermits, "pool")
	first.wantEntry(false, twoPermits, "pool")
	second.wantEntry(false, twoPermits, "pool")
	p.end(0)
	second.wantEntry(true, twoPermits, "pool")
}

func wakeEachOther(first, second command) {
	for _, pair := range [][2]string{{mutex, mutex}, {fair, fair}, {reader, writer}, {writer, reader}, {onePermit, onePermit}} {
		holder := first.hold(pair[0], "job")
		waiter := second.start("run", "-v", pair[1], "job", "echo", "entered")
		waiter.await("waiting for job")
		holder.end(0)
		waiter.await("entered")
		waiter.end(0)
	}
}

func tokensGrow(first, second command) {
	// A counter far ahead of the server's clock shows that both use the counter.
	const ahead = 1 << 52
	first.redis.Must(first.t, "SET", "redisson_lock_token:{job}", strconv.FormatInt(ahead, 10))
	last := int64(ahead)
	for _, kind := range kinds {
		for _, c := range []command{first, second} {
			token, err := strconv.ParseInt(c.run(c.program, "run", "--fence", kind, "job", "printenv", "HOLDFAST_TOKEN"), 10, 64)
			if err != nil || token <= last || first.status("job").Token != token {
				c.t.Fatalf("%s run %s: token %d after %d, %v", c.version, kind, token, last, err)
			}
			last = token
		}
	}
}

func finishedLooksHeld(first, second command) {
	for i, kind := range kinds {
		name := "nightly" + strconv.Itoa(i)
		p := first.hold("--min-hold=5m", kind, name)
		p.end(0)
		second.wantHolder(name, p)
		for _, asked := range kinds {
			second.wantEntry(kind == reader && asked == reader, asked, name)
		}
		second.wantHolder(name, p)
		second.run(second.program, "unlock", "--force", name)
		second.wantEntry(true, writer, name)
	}
}

func revokedLooksHeld(old, current command) {
	for _, kind := range kinds {
		p := current.hold("--grace=10s", kind, "job")
		unlock := current.start("unlock", "job")
		p.await("stopping")
		old.wantHolder("job", p)
		for _, asked := range kinds {
			old.wantEntry(kind == reader && asked == reader, asked, "job")
		}
		old.wantHolder("job", p)
		p.end(124)
		unlock.end(0)
		old.wantEntry(true, writer, "job")
	}
}

// A holder of the first release takes a revocation for a deletion. It stops, but does
// not know how to give the name back, which stays taken to the end of its lease.
func releasedHolderIsRevoked(old, current command) {
	var holders, unlocks []*process
	for _, kind := range kinds {
		holders = append(holders, old.hold(kind, "--lease=4s", kind[2:]))
	}
	for _, kind := range kinds {
		unlocks = append(unlocks, current.start("unlock", kind[2:]))
	}
	for i, kind := range kinds {
		holders[i].await("stopping")
		holders[i].end(124)
		unlocks[i].end(0)
		current.wantEntry(true, writer, kind[2:])
	}
}
