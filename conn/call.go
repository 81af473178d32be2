package conn

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// Script is a Lua script that can serve many calls in one run.
//
// Calls share a run if their shared arguments are equal. KEYS holds each call's
// keys in turn. ARGV holds the shared arguments, then each call's own. The
// script returns an array with one element for each call, or one integer that
// answers them all. If it fails as a whole, each call is sent again alone.
type Script struct {
	// Limit is the most calls in one run. Lower it if each can be costly.
	Limit int

	source, sha string
}

// NewScript prepares source to be run by its digest.
func NewScript(source string) *Script {
	sum := sha1.Sum([]byte(source))
	return &Script{maxRun, source, hex.EncodeToString(sum[:])}
}

// Class is a class of traffic. Each has a pool of connections of its own, so
// that one never queues behind another.
type Class uint8

// The classes.
const (
	Plain     Class = iota // anything not below
	Confirmed              // writes that replicas must confirm; sent as Plain where there are none
	Priority               // as Confirmed, kept clear of callers' load
	Fresh                  // as Priority, never on a connection that may have gone dark while idle
	Tracked                // reads, after which a change to the key is told to [Config.Changed]
	classes
)

// Call is one request: a command, or one part of a script's run. From the time
// it is started until it ends, only Wait, WaitFor and Then may be used.
type Call struct {
	// Lease, if set, keeps the call from being sent while its primary is in
	// quarantine for a lease of that length. Its error is then a [QuarantineError].
	Lease time.Duration
	// NoEviction keeps it from being sent to a primary that [Primary.Evicts], as
	// one may be found to do after the call was made. Its error is then [ErrEvicts].
	NoEviction bool

	Reply    resp.Value // valid if Err is nil or is ErrUnconfirmed
	Err      error
	Sent     time.Time // just before it was written; zero if it never was
	Tracking bool      // the server will report the next change to its key

	client             *Client
	script             *Script // nil for a command
	class              Class
	key                string // decides the node
	keys, shared, args list

	waitingSince time.Time // when it first had to wait for a permit

	hops     int  // redirects followed
	asking   bool // the last of them was ASK
	alone    bool // not to share a script's run
	bySource bool // the server lacks the script

	arrived  atomic.Bool // set by its end and by Then; the second to come calls the receiver
	receiver func(*Call)
	done     chan bool   // true from its end, false from the timer; with room for both
	timer    *time.Timer // WaitFor's
}

// list is some encoded arguments.
type list struct {
	bytes []byte
	count int
}

func (l *list) add(parts []string) {
	l.bytes = resp.AppendBulk(l.bytes, parts...)
	l.count++
}

func (l *list) addInt(n int64) {
	l.bytes = resp.AppendBulkInt(l.bytes, n)
	l.count++
}

func (l *list) emptied() list { return list{bytes: l.bytes[:0]} }

// NewCall returns a call of script whose first key is key.
func (c *Client) NewCall(class Class, script *Script, key string) *Call {
	call := c.NewCommand(class, key)
	call.script = script
	call.Key(key)
	return call
}

// NewCommand returns a call of a plain command, for the node that has key.
func (c *Client) NewCommand(class Class, key string, args ...string) *Call {
	call := c.calls.Get().(*Call)
	call.class, call.key = class, key
	for _, arg := range args {
		call.Arg(arg)
	}
	return call
}

// Key adds a key, made of parts joined together.
func (c *Call) Key(parts ...string) { c.keys.add(parts) }

// Arg adds an argument, made of parts joined together.
func (c *Call) Arg(parts ...string) { c.args.add(parts) }

// Int adds a number as an argument.
func (c *Call) Int(n int64) { c.args.addInt(n) }

// Shared adds an argument that is sent once for the whole run.
func (c *Call) Shared(parts ...string) { c.shared.add(parts) }

// SharedInt adds a number as a shared argument.
func (c *Call) SharedInt(n int64) { c.shared.addInt(n) }

// Wait reports whether the call ended before ctx did. If it did not, it is
// still under way.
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

// WaitFor is Wait, for d at most.
func (c *Call) WaitFor(d time.Duration) bool {
	if len(c.done) > 0 {
		<-c.done
		return true
	}
	// A select on a timer's channel would cost more than this one receive.
	if c.timer == nil {
		done := c.done
		c.timer = time.AfterFunc(d, func() { done <- false })
	} else {
		c.timer.Reset(d)
	}
	ended := <-c.done
	if ended && !c.timer.Stop() {
		<-c.done
	}
	return ended
}

// Then takes the place of a Wait that has not seen the end. The outcome goes to
// receiver, which must not block or keep the call.
func (c *Call) Then(receiver func(*Call)) {
	c.receiver = receiver
	if c.arrived.Swap(true) {
		<-c.done
		c.deliver()
	}
}

// Free lets a call be used again, once Wait has reported its end. A call that
// is not freed is merely garbage.
func (c *Call) Free() {
	*c = Call{
		client: c.client, done: c.done, timer: c.timer,
		keys: c.keys.emptied(), shared: c.shared.emptied(), args: c.args.emptied(),
	}
	c.client.calls.Put(c)
}

func (c *Call) end(reply resp.Value, err error) {
	c.Reply, c.Err = reply, err
	if c.arrived.Swap(true) {
		c.deliver()
	} else {
		c.done <- true
	}
}

func (c *Call) deliver() {
	c.receiver(c)
	c.Free()
}

func failAll(calls []*Call, err error) {
	for _, c := range calls {
		c.end(resp.Value{}, err)
	}
}
