package conn

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// Script is a Lua script that can serve many calls in one run.
//
// KEYS holds each call's keys in turn. ARGV[1] is "single" or "cluster", and
// each call's arguments follow. The script returns an array with one element
// for each call, and makes a call's failure that element, so that it fails
// alone.
type Script struct{ source, sha string }

// NewScript prepares source to be run by its digest.
func NewScript(source string) *Script {
	sum := sha1.Sum([]byte(source))
	return &Script{source, hex.EncodeToString(sum[:])}
}

// Lane is a class of traffic. Each has connections of its own, so that one
// never queues behind another.
type Lane uint8

// The lanes.
const (
	Work    Lane = iota // anything not below
	Grant               // writes that replicas must confirm; Work where there are none
	Renewal             // as Grant, kept clear of callers' load
	Retry               // as Renewal, never on a connection that may have gone dark while idle
	Watch               // reads, after which a change to the key is told to [Config.Changed]
	lanes
)

// Call is one request: a command, or one part of a script's run. From the time
// it is started until it ends, only Wait may be used.
type Call struct {
	Keys  int        // how many it has so far
	Reply resp.Value // valid if Err is nil or is ErrUnconfirmed
	Err   error
	Sent  time.Time // just before it was written; zero if it never was

	script     *Script // nil for a command
	lane       Lane
	key        string // decides the node
	keys, args []byte // encoded
	nargs      int

	replicas int  // how many must confirm it, by the view that chose its node
	hops     int  // redirects followed
	asking   bool // the last of them was ASK
	follows  bool // it was started with the call before it
	alone    bool // not to share a script's run
	bySource bool // the server lacks the script

	receiver func(*Call)
	done     chan struct{}
}

var calls = sync.Pool{New: func() any { return &Call{done: make(chan struct{}, 1)} }}

// NewCall returns a call of script whose first key is key.
func NewCall(lane Lane, script *Script, key string) *Call {
	c := calls.Get().(*Call)
	c.lane, c.script, c.key = lane, script, key
	c.Key(key)
	return c
}

// NewCommand returns a call of a plain command, for the node that has key.
func NewCommand(lane Lane, key string, args ...string) *Call {
	c := calls.Get().(*Call)
	c.lane, c.key = lane, key
	for _, arg := range args {
		c.Arg(arg)
	}
	return c
}

// Key adds a key, made of parts joined together.
func (c *Call) Key(parts ...string) {
	c.keys = resp.AppendBulk(c.keys, parts...)
	c.Keys++
}

// Arg adds an argument, made of parts joined together.
func (c *Call) Arg(parts ...string) {
	c.args = resp.AppendBulk(c.args, parts...)
	c.nargs++
}

// Int adds a number as an argument.
func (c *Call) Int(n int64) {
	c.args = resp.AppendBulkInt(c.args, n)
	c.nargs++
}

// Wait reports whether the call ended before ctx did. If it did not, it is
// still under way, and Wait may be called again.
func (c *Call) Wait(ctx context.Context) bool {
	if ctx.Done() == nil || len(c.done) > 0 {
		<-c.done
		return true
	}
	select {
	case <-c.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Free lets a call be used again, once Wait has reported its end. A call that
// is not freed is merely garbage.
func (c *Call) Free() {
	*c = Call{keys: c.keys[:0], args: c.args[:0], done: c.done}
	calls.Put(c)
}

func (c *Call) end(reply resp.Value, err error) {
	c.Reply, c.Err = reply, err
	if c.receiver == nil {
		c.done <- struct{}{}
		return
	}
	c.receiver(c)
	c.Free()
}

func failAll(calls []*Call, err error) {
	for _, c := range calls {
		c.end(resp.Value{}, err)
	}
}

var (
	// ErrNoAnswer means that a call got no reply. If it was sent, it may have
	// run, or may still run.
	ErrNoAnswer = errors.New("no answer from Redis")

	// ErrUnconfirmed means that a call ran on the primary, but that too few
	// replicas said in time that they have it.
	ErrUnconfirmed = errors.New("replicas did not confirm the write")

	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("client is closed")
)

// Interrupted is the [Code] for a script that, part way through, met a slot on
// the move or a cluster that is down.
const Interrupted = "INTERRUPTED"

// Code returns the code of the server's error in err, such as "NOPERM", or ""
// if there is none.
func Code(err error) string {
	if err == nil {
		return ""
	}
	var reply resp.Error
	if !errors.As(err, &reply) {
		return ""
	}
	code, _, _ := strings.Cut(string(reply), " ")
	if code != "ERR" && !strings.Contains(code, "user_script") {
		return code
	}
	if text := string(reply); strings.Contains(text, "non local key") || strings.Contains(text, "cluster is down") {
		return Interrupted
	}
	// Inside a script, Redis 6.2 puts the code after a preamble.
	for word := range strings.FieldsSeq(string(reply)) {
		switch word = strings.TrimPrefix(word, "-"); word {
		case "READONLY", "OOM", "WRONGTYPE", "NOREPLICAS", "MISCONF":
			return word
		}
	}
	return "ERR"
}

// Transient reports whether err is an outage, which sending again may outlast,
// and not a refusal.
func Transient(err error) bool {
	switch Code(err) {
	case "LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "NOAUTH", "UNBLOCKED",
		"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", Interrupted:
		return true
	}
	return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrUnconfirmed)
}

// turnedAway reports whether v is no reply, but a full server hanging up.
func turnedAway(v resp.Value) bool { return strings.HasPrefix(v.Str, "ERR max number of clients") }
