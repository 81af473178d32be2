// Package redisson drives the real Redisson, in a JVM of its own, so that tests
// can share locks with it and benchmarks can run beside it.
//
// The first start for each release fetches its jars with Maven and compiles
// Peer.java into the user's cache directory.
package redisson

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The releases of Redisson that holdfast is tested with: the newest of each
// major version, and an older one whose locks behave differently.
const (
	V4    = "4.8.0"
	OldV4 = "4.3.1" // the last in which a reader renews all readers' timeout keys
	V3    = "3.52.0"
	OldV3 = "3.27.2" // a fair waiter sleeps until its turn, not for the lock's TTL
)

// Config says which Redisson to run, and against what. Whatever it does not
// name is left at Redisson's default.
type Config struct {
	Version  string        // such as V4
	Addr     string        // host:port of the server, or of one cluster node
	Cluster  bool          // whether Addr is a cluster node
	Watchdog time.Duration // lockWatchdogTimeout; 0 for the default
	JVMFlags []string
}

// JVM is one process with one Redisson client. It is safe for concurrent use.
type JVM struct {
	cmd    *exec.Cmd
	stdin  io.Writer
	ids    atomic.Int64  // numbers both requests and threads
	exited chan struct{} // closed once the process has been reaped

	mu      sync.Mutex
	pending map[string]chan<- answer // by request ID
}

type answer struct {
	value string
	err   error
}

// Start runs a JVM and returns once its client is connected. ctx bounds only
// the start. Redisson's warnings go to standard error.
func (c Config) Start(ctx context.Context) (*JVM, error) {
	classPath, err := build(ctx, c.Version)
	if err != nil {
		return nil, fmt.Errorf("redisson: building for %s: %w", c.Version, err)
	}
	topology := "single"
	if c.Cluster {
		topology = "cluster"
	}
	cmd := exec.Command("java", c.JVMFlags...)
	cmd.Args = append(cmd.Args, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath,
		"Peer", topology, "redis://"+c.Addr, millis(c.Watchdog))
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("redisson: %w", err)
	}
	j := &JVM{cmd: cmd, stdin: stdin, exited: make(chan struct{}), pending: map[string]chan<- answer{}}
	go j.read(stdout)
	if _, err := j.Thread().Call(ctx, "owner"); err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

// Close kills the JVM, so whatever it holds is left to expire.
func (j *JVM) Close() {
	_ = j.cmd.Process.Kill() // fails only if it has already ended
	<-j.exited
}

// Pid returns the JVM's process ID, for measuring its CPU time.
func (j *JVM) Pid() int { return j.cmd.Process.Pid }

// Bench has that many threads lock and unlock for d, each on a name of its own,
// and returns the number of cycles. A fresh JVM needs some seconds of this
// before it reaches its full speed.
func (j *JVM) Bench(ctx context.Context, threads int, d time.Duration) (int64, error) {
	cycles, err := Thread{jvm: j, name: "bench"}.Call(ctx, "bench", strconv.Itoa(threads), millis(d))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(cycles, 10, 64)
}

// read hands each answer to its caller until the process ends.
func (j *JVM) read(stdout io.Reader) {
	defer close(j.exited)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		id, rest, _ := strings.Cut(lines.Text(), "\t")
		outcome, text, _ := strings.Cut(rest, "\t")
		a := answer{value: text}
		if outcome != "ok" {
			a = answer{err: errors.New(text)}
		}
		j.mu.Lock()
		if caller, ok := j.pending[id]; ok {
			caller <- a
			delete(j.pending, id)
		}
		j.mu.Unlock()
	}
	_ = j.cmd.Wait() // callers report the exit status
}

// Thread is one Java thread, and so one owner of locks.
type Thread struct {
	jvm  *JVM
	name string
}

// Thread returns a new thread.
func (j *JVM) Thread() Thread { return Thread{jvm: j, name: j.nextID()} }

// Call runs one of Peer.java's verbs on the thread and returns its result. If
// ctx ends first, the thread carries on.
func (t Thread) Call(ctx context.Context, verb string, args ...string) (string, error) {
	a := t.jvm.ask(ctx, append([]string{t.name, verb}, args...))
	if a.err != nil {
		return "", fmt.Errorf("redisson: %s %q: %w", verb, args, a.err)
	}
	return a.value, nil
}

func (j *JVM) ask(ctx context.Context, words []string) answer {
	if strings.ContainsAny(strings.Join(words, ""), "\t\r\n") {
		return answer{err: errors.New("a tab or line break cannot be sent")}
	}
	id, reply := j.nextID(), make(chan answer, 1)
	j.mu.Lock()
	j.pending[id] = reply
	j.mu.Unlock()
	if _, err := io.WriteString(j.stdin, id+"\t"+strings.Join(words, "\t")+"\n"); err != nil {
		return answer{err: err}
	}
	select {
	case a := <-reply:
		return a
	case <-ctx.Done():
		return answer{err: context.Cause(ctx)}
	case <-j.exited:
		return answer{err: fmt.Errorf("the JVM ended: %v", j.cmd.ProcessState)}
	}
}

func (j *JVM) nextID() string { return strconv.FormatInt(j.ids.Add(1), 10) }

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
