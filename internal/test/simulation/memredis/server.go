// Package memredis is a Redis server without sockets or goroutines, for tests
// that run on fake time. It has the commands that the library uses, and runs the
// library's own Lua.
//
// miniredis will not do there: it compiles a script at each call, and has no key
// tracking, run_id, eviction or replication. Tests compare this server with a
// real one.
//
// Nothing here is safe for concurrent use.
package memredis

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"

	"github.com/holdfast/holdfast/resp"
)

// Server is a primary, a replica or a sentinel. It is never part of a cluster.
type Server struct {
	// Host is the name by which others list the server. Its port is [Port].
	Host string
	// Watched makes the server a sentinel, and is what it says of its group.
	Watched *Watched
	// Evicts makes INFO report a memory limit and the policy volatile-lru.
	Evicts bool
	// OnWrite hears of each change to a key. If a script made it, operation is
	// the script's first argument.
	OnWrite func(key, operation string)
	// OnMisuse hears of a command that this server lacks, and of a script that
	// fails or uses a key that it did not declare.
	OnMisuse func(error)
	// OnStream hears that there is more for the replicas to [Server.Receive].
	OnStream func()
	// OnBlock hears that a WAIT gives up after d, when [Server.Unblock] is due.
	OnBlock func(d time.Duration)

	replication

	runID   string
	started time.Time
	evicted int
	loaded  int // keys, at the start
	data    keyspace
	scripts map[string]*lua.LFunction
	lua     *lua.LState
	running *scriptRun // nil outside a script

	lastID   int64
	sessions map[int64]*Session
	channels map[string][]*Session
	tracked  map[string][]*Session // who has read each key since it changed
}

// New returns an empty server that has been up for so long.
func New(uptime time.Duration) *Server {
	s := &Server{OnWrite: func(string, string) {}, OnMisuse: func(error) {}, OnStream: func() {}, OnBlock: func(time.Duration) {}}
	s.lua = s.newLua()
	s.Restart(nil, nil)
	s.started = s.started.Add(-uptime)
	return s
}

// Port is that of every server.
const Port = "6379"

func newID() string {
	return fmt.Sprintf("%016x%016x%08x", rand.Uint64(), rand.Uint64(), rand.Uint32())
}

// Restart makes s a new process that has loaded a snapshot, and is set up as a
// replica of primary. Either may be nil. Its sessions must not be used again.
func (s *Server) Restart(saved *Snapshot, primary *Server) {
	saved = cmp.Or(saved, new(Snapshot))
	if s.Watched == nil { // a sentinel keeps its ID on disk
		s.runID = newID()
	}
	s.started, s.evicted, s.lastID = time.Now(), 0, 0
	s.data = saved.data.clone()
	if primary == nil {
		maps.DeleteFunc(s.data, func(_ string, e *entry) bool { return e.expired() })
	}
	s.loaded = len(s.data)
	s.restartReplication(saved, primary)
	s.scripts = map[string]*lua.LFunction{}
	s.sessions, s.channels, s.tracked = map[int64]*Session{}, map[string][]*Session{}, map[string][]*Session{}
}

// Do runs one command on a session of its own.
func (s *Server) Do(args ...string) resp.Value { return s.execute(&Session{server: s}, args) }

// RunID names the process.
func (s *Server) RunID() string { return s.runID }

// Channels returns the channels that have a subscriber, in order.
func (s *Server) Channels() []string { return slices.Sorted(maps.Keys(s.channels)) }

// Session is the server's side of one connection.
type Session struct {
	// OnHangUp hears that the server has closed the session.
	OnHangUp func()

	server   *Server
	id       int64
	send     func(resp.Value)
	channels []string
	redirect int64 // the session that is told when keys read by this one change

	written int64      // the replication offset after its last write
	pending [][]string // commands that have yet to run; the first is blocked
	giveUp  time.Time  // when the WAIT that blocks it times out; zero if there is none
}

// Open starts a session, whose replies and messages go to send.
func (s *Server) Open(send func(resp.Value)) *Session {
	s.lastID++
	c := &Session{server: s, id: s.lastID, send: send, OnHangUp: func() {}}
	s.sessions[c.id] = c
	return c
}

// Do runs a command and sends its reply. If it blocks, or follows one that has,
// that is left to [Server.Unblock].
func (c *Session) Do(args []string) {
	c.pending = append(c.pending, args)
	c.resume()
}

func (c *Session) resume() {
	for len(c.pending) > 0 && !c.isBlocked(c.pending[0]) {
		args := c.pending[0]
		c.pending, c.giveUp = c.pending[1:], time.Time{}
		c.run(args)
	}
}

func (c *Session) run(args []string) {
	switch name := strings.ToUpper(args[0]); {
	case name == "SUBSCRIBE":
		for _, channel := range args[1:] {
			c.subscribe(channel)
			c.send(array(bulk("subscribe"), bulk(channel), integer(len(c.channels))))
		}
	case name == "UNSUBSCRIBE":
		for _, channel := range args[1:] {
			c.unsubscribe(channel)
			c.send(array(bulk("unsubscribe"), bulk(channel), integer(len(c.channels))))
		}
	case len(c.channels) == 0:
		c.send(c.server.execute(c, args))
	case name == "PING":
		c.send(array(bulk("pong"), bulk(strings.Join(args[1:], ""))))
	default:
		c.send(c.server.misuse("ERR Can't execute '%s' while subscribed", name))
	}
}

// Close ends the session and its subscriptions.
func (c *Session) Close() {
	for len(c.channels) > 0 {
		c.unsubscribe(c.channels[0])
	}
	c.redirect, c.pending = 0, nil
	delete(c.server.sessions, c.id)
}

func (c *Session) subscribe(channel string) {
	if !slices.Contains(c.server.channels[channel], c) {
		c.channels = append(c.channels, channel)
		c.server.channels[channel] = append(c.server.channels[channel], c)
	}
}

func (c *Session) unsubscribe(channel string) {
	all := c.server.channels
	c.channels = without(c.channels, channel)
	if all[channel] = without(all[channel], c); len(all[channel]) == 0 {
		delete(all, channel)
	}
}

func without[V comparable](list []V, v V) []V {
	return slices.DeleteFunc(list, func(other V) bool { return other == v })
}

func (s *Server) execute(c *Session, args []string) resp.Value {
	name := strings.ToUpper(args[0])
	if s.Watched != nil && !slices.Contains(sentinelCommands, name) {
		return failure("ERR unknown command '" + name + "'")
	}
	if command, ok := keyCommands[name]; ok {
		return s.executeOnKey(c, command, args)
	}
	args = args[1:]
	switch name {
	case "EVAL":
		return s.eval(c, s.load(args[0]).Str, args[1:])
	case "EVALSHA":
		return s.eval(c, args[0], args[1:])
	case "COPY":
		return s.copyKey(c, args[0], args[1], len(args) == 3 && strings.EqualFold(args[2], "REPLACE"))
	case "PUBLISH":
		listeners := slices.Clone(s.channels[args[0]]) // a send may close its session
		for _, listener := range listeners {
			listener.send(array(bulk("message"), bulk(args[0]), bulk(args[1])))
		}
		return integer(len(listeners))
	case "TIME":
		now := time.Now()
		return array(bulk(strconv.FormatInt(now.Unix(), 10)), bulk(strconv.Itoa(now.Nanosecond()/1000)))
	case "PING":
		return simple("PONG")
	case "HELLO":
		return array(bulk("server"), bulk("redis"), bulk("version"), bulk(version), bulk("proto"), integer(2),
			bulk("id"), integer(c.id), bulk("mode"), bulk(s.mode()), bulk("role"), bulk(s.roleOr("replica")), bulk("modules"), array())
	case "INFO":
		return bulk(s.info(args))
	case "ROLE":
		return s.role()
	case "WAIT":
		if s.IsReplica() {
			return failure("ERR WAIT cannot be used with replica instances.")
		}
		return integer(s.confirmations(c))
	case "SENTINEL":
		return s.executeSentinel(args)
	case "CLIENT", "SCRIPT", "PUBSUB":
		return s.executeSubcommand(c, name+" "+strings.ToUpper(args[0]), args[1:])
	}
	return s.misuse("ERR unknown command '%s'", name)
}

func (s *Server) executeSubcommand(c *Session, name string, args []string) resp.Value {
	switch name {
	case "CLIENT ID":
		return integer(c.id)
	case "CLIENT LIST":
		return s.listFollowers(args)
	case "CLIENT TRACKING":
		if len(args) != 3 || !strings.EqualFold(args[0]+" "+args[1], "ON REDIRECT") {
			return s.misuse("ERR unknown form of %s: %q", name, args)
		}
		if s.sessions[number(args[2])] == nil {
			return failure("ERR The client ID you want redirect to does not exist")
		}
		c.redirect = number(args[2])
		return ok
	case "SCRIPT LOAD":
		return s.load(args[0])
	case "SCRIPT EXISTS":
		found := array()
		for _, sha := range args {
			found.Elems = append(found.Elems, boolean(s.scripts[sha] != nil))
		}
		return found
	case "SCRIPT FLUSH":
		clear(s.scripts)
		return ok
	case "PUBSUB NUMSUB":
		counts := array()
		for _, channel := range args {
			counts.Elems = append(counts.Elems, bulk(channel), integer(len(s.channels[channel])))
		}
		return counts
	}
	return s.misuse("ERR unknown command '%s'", name)
}

func (s *Server) misuse(format string, args ...any) resp.Value {
	err := fmt.Errorf(format, args...)
	s.OnMisuse(err)
	return failure(err.Error())
}
