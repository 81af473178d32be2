package redisson_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// watchdog is the JVM's lease: short enough to outlive in a test, and long
// enough that a Go waiter's poll comes before it.
const watchdog = 3 * time.Second

func TestMain(m *testing.M) {
	if url := os.Getenv(victimURL); url != "" {
		holdUntilKilled(url, os.Args[1:])
	}
	harness.Main(m)
}

// kind is a lock that both libraries have, by the name Peer.java gives it.
type kind string

const (
	plain  kind = "lock"
	fenced kind = "fenced"
	fair   kind = "fair"
	read   kind = "read"
	write  kind = "write"
)

var kinds = []kind{plain, fenced, fair, read, write}

// conflicts lists each kind of hold with a kind that must wait for it.
var conflicts = []struct{ held, wanted kind }{
	{plain, plain}, {fenced, fenced}, {fair, fair}, {write, write}, {write, read}, {read, write},
}

func (k kind) mutex(c *lock.Client, name string, opts ...lock.Option) *lock.Mutex {
	switch k {
	case fenced:
		opts = append(opts, lock.Fenced())
	case fair:
		opts = append(opts, lock.Fair())
	case read:
		return c.RWMutex(name, opts...).Reader()
	case write:
		return c.RWMutex(name, opts...).Writer()
	}
	return c.Mutex(name, opts...)
}

// world is one deployment of Redis with one JVM connected to it.
type world struct {
	label   string
	version string
	nodes   redistest.Servers
	cluster *redistest.Cluster // nil for one server
	jvm     *redisson.JVM
}

// startWorlds connects each release of Redisson to one server, and those in
// clustered to a cluster too. A lease of 0 is Redisson's default.
func startWorlds(t *testing.T, lease time.Duration, clustered ...string) (worlds []*world) {
	t.Helper()
	if err := redisson.Available(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	server := redistest.Start(t)
	cluster := redistest.ClusterConfig{NodeTimeout: redistest.Patience}.Start(t)
	for _, version := range []string{redisson.V4, redisson.OldV4, redisson.V3, redisson.OldV3} {
		worlds = append(worlds, &world{label: version + ",server", version: version, nodes: redistest.Servers{server}})
	}
	for _, version := range clustered {
		worlds = append(worlds, &world{label: version + ",cluster", version: version, nodes: cluster.Nodes, cluster: cluster})
	}
	for _, w := range worlds {
		var err error
		w.jvm, err = redisson.Config{
			Version: w.version, Addr: w.nodes[0].Addr, Cluster: w.cluster != nil, Watchdog: lease,
			JVMFlags: []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}, // for a short life
		}.Start(t.Context())
		must(t, err)
		t.Cleanup(w.jvm.Close)
	}
	return worlds
}

// server returns the primary that serves key.
func (w *world) server(t *testing.T, key string) *redistest.Server {
	t.Helper()
	if w.cluster == nil {
		return w.nodes[0]
	}
	shard, err := w.cluster.Shard(key)
	must(t, err)
	return shard.Primary
}

func (w *world) dial(t *testing.T) *lock.Client {
	t.Helper()
	return harness.DialWith(t, lock.Config{Timeout: redistest.Patience}, w.nodes[0].URL()) // the JVMs load the machine
}

// dialMortal returns a client, and a function that is to Redis the same as
// killing it: every connection closes, and no other is made.
func (w *world) dialMortal(t *testing.T) (c *lock.Client, kill func()) {
	t.Helper()
	var mu sync.Mutex
	var sockets []net.Conn
	var dead bool
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return nil, net.ErrClosed
		}
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			sockets = append(sockets, socket)
		}
		return socket, err
	}
	config := lock.Config{Dialer: dial, Logger: slog.New(slog.DiscardHandler)}
	return harness.DialWith(t, config, w.nodes[0].URL()), func() {
		mu.Lock()
		defer mu.Unlock()
		dead = true
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
}

func (w *world) status(t *testing.T, name string) lock.Status {
	t.Helper()
	status, err := w.dial(t).Mutex(name).Status(t.Context())
	must(t, err)
	return status
}

// awaitSleeper waits until someone listens for the release of name, and then a
// little more, so that the try which follows a subscription is over too.
func (w *world) awaitSleeper(t *testing.T, name string) {
	t.Helper()
	listens := func(node *redistest.Server) bool {
		sharded, _ := node.Do("PUBSUB", "SHARDCHANNELS", "*"+name+"*") // an error before Redis 7
		return len(sharded.Elems)+len(node.Strings(t, "PUBSUB", "CHANNELS", "*"+name+"*")) > 0
	}
	redistest.Eventually(t, "a subscription for "+name, func() bool {
		time.Sleep(50 * time.Millisecond) // many tests ask at once, and each look dials every node
		return slices.ContainsFunc(w.nodes, listens)
	})
	time.Sleep(150 * time.Millisecond)
}

// owner is one holder or waiter of one lock, in either language.
type owner interface {
	lock() error
	tryLock() (bool, error)
	unlock() error
}

// language makes owners.
type language func(t *testing.T, k kind, name string) owner

// bothWays runs a test with Go first and Java second, and the other way round.
func (w *world) bothWays(t *testing.T, label string, test func(t *testing.T, first, second language)) {
	inGo := func(t *testing.T, k kind, name string) owner { return w.inGo(t, k, name) }
	inJava := func(t *testing.T, k kind, name string) owner { return w.inJava(t, k, name) }
	parallel(t, label+",Go-Java", func(t *testing.T) { test(t, inGo, inJava) })
	parallel(t, label+",Java-Go", func(t *testing.T) { test(t, inJava, inGo) })
}

type goOwner struct {
	ctx   context.Context
	mutex *lock.Mutex
	held  *lock.Held
}

// inGo returns an owner on a client of its own, as another process would be.
func (w *world) inGo(t *testing.T, k kind, name string, opts ...lock.Option) *goOwner {
	t.Helper()
	return &goOwner{ctx: t.Context(), mutex: k.mutex(w.dial(t), name, opts...)}
}

func (o *goOwner) lock() (err error) {
	o.held, err = o.mutex.Lock(o.ctx)
	return err
}

func (o *goOwner) tryLock() (ok bool, err error) {
	o.held, err = o.mutex.TryLock(o.ctx)
	if errors.Is(err, lock.ErrBusy) {
		return false, nil
	}
	return err == nil, err
}

func (o *goOwner) unlock() error { return o.held.Unlock() }

type javaOwner struct {
	ctx    context.Context
	thread redisson.Thread
	kind   kind
	name   string
}

func (w *world) inJava(t *testing.T, k kind, name string) javaOwner {
	return javaOwner{ctx: t.Context(), thread: w.jvm.Thread(), kind: k, name: name}
}

// as returns the same thread's other side of a read-write lock.
func (o javaOwner) as(k kind) javaOwner {
	o.kind = k
	return o
}

func (o javaOwner) call(verb string, args ...string) (string, error) {
	return o.thread.Call(o.ctx, verb, append([]string{string(o.kind), o.name}, args...)...)
}

// ask runs a verb that answers true or false.
func (o javaOwner) ask(verb string) (bool, error) {
	answer, err := o.call(verb)
	return answer == "true", err
}

func (o javaOwner) tryLock() (bool, error) { return o.ask("tryLock") }

func (o javaOwner) lock() error {
	_, err := o.call("lock")
	return err
}

// lease locks for a minute, with no renewal. Re-entry of a renewed read lock
// would break the renewal of others in Redisson 3.52.
func (o javaOwner) lease() error {
	_, err := o.call("lease", "60000")
	return err
}

// timed is a javaOwner whose lock is tryLock(wait).
type timed struct {
	javaOwner
	wait time.Duration
}

var errGaveUp = errors.New("tryLock gave up")

func (o timed) lock() error {
	answer, err := o.call("wait", strconv.FormatInt(o.wait.Milliseconds(), 10))
	if answer == "false" {
		return errGaveUp
	}
	return err
}

func (o javaOwner) unlock() error {
	_, err := o.call("unlock")
	return err
}

func (o javaOwner) id(t *testing.T) string {
	t.Helper()
	id, err := o.thread.Call(o.ctx, "owner")
	must(t, err)
	return id
}

// token runs one of FencedLock's verbs that answer with a token.
func (o javaOwner) token(t *testing.T, verb string) int64 {
	t.Helper()
	answer, err := o.thread.Call(o.ctx, verb, o.name)
	must(t, err)
	token, err := strconv.ParseInt(answer, 10, 64)
	must(t, err)
	return token
}

// nameFor returns a lock name that is part of no other.
func nameFor(t *testing.T, parts ...any) string {
	return "<" + strings.TrimSpace(fmt.Sprintln(append([]any{t.Name()}, parts...)...)) + ">"
}

func parallel(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// cases are subtests that mostly wait, by name.
type cases map[string]func(*testing.T)

// run runs them all at once, which -parallel would not allow. They start a
// little apart, so that setting up one does not delay the others.
func (c cases) run(t *testing.T) {
	var running sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(c)) {
		running.Go(func() { t.Run(name, c[name]) })
		time.Sleep(100 * time.Millisecond)
	}
	running.Wait()
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantTry(t *testing.T, o owner, want bool) {
	t.Helper()
	if got, err := o.tryLock(); got != want || err != nil {
		t.Fatalf("tryLock by %T = %v, %v; want %v", o, got, err, want)
	}
}
