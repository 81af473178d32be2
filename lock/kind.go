package lock

import (
	"embed"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
)

//go:embed lua
var lua embed.FS

// script joins the files that make up the script called name.
func script(name string) *conn.Script {
	var source []byte
	for _, file := range []string{"prelude", name, "driver"} {
		text, _ := lua.ReadFile("lua/" + file + ".lua") // embedded, so it cannot fail
		source = append(source, text...)
	}
	return conn.NewScript(string(source))
}

// How the names of a lock's other keys and its channels begin. They are part of
// the stored format: see docs/format.md.
const (
	mutexChannel = "redisson_lock__channel"
	rwChannel    = "redisson_rwlock"
	tokenKey     = "redisson_lock_token"
	queueList    = "redisson_lock_queue"
	queueTimes   = "redisson_lock_timeout"
	writerMark   = "holdfast_rwlock_writer"
)

// kind is what the engine needs to know about a kind of lock.
type kind struct {
	script  *conn.Script
	holds   Kind
	channel string
	keys    []string // that acquire and release need, after the hold's own
	suffix  string   // of a holder's field
	shared  bool     // a grant may leave room for the next waiter
	tracks  bool     // a waiter leaves a trace in Redis, which release removes
}

var (
	mutexKind     = &kind{script: script("mutex"), holds: KindMutex, channel: mutexChannel}
	fairKind      = &kind{script: script("fair"), holds: KindMutex, channel: mutexChannel, keys: []string{queueList, queueTimes}, tracks: true}
	readKind      = &kind{script: script("read"), holds: KindRead, channel: rwChannel, keys: []string{writerMark}, shared: true}
	writeKind     = &kind{script: script("write"), holds: KindWrite, channel: rwChannel, keys: []string{writerMark}, suffix: ":write", tracks: true}
	semaphoreKind = &kind{script: script("semaphore"), holds: KindSemaphore, channel: mutexChannel, shared: true}

	inspectScript = script("inspect")
)

func (m *Mutex) server() conn.Primary { return m.client.conn.Owner(m.terms.Name) }

// related is the name of a key or channel that belongs with the lock, in parts,
// so that sending it allocates nothing. Braces put it in the lock's slot.
type related [5]string

func (m *Mutex) related(prefix string) related {
	if strings.Contains(m.terms.Name, "{") {
		return related{prefix, ":", "", m.terms.Name, ""}
	}
	return related{prefix, ":", "{", m.terms.Name, "}"}
}

func (r related) String() string { return strings.Join(r[:], "") }

// field is the hold's field in the lock's Hash.
func (h *hold) field() string {
	return h.mutex.client.id + strconv.FormatUint(h.serial, 10) + h.mutex.kind.suffix
}

// begin starts a request about h, with the keys that hold its lease.
func (h *hold) begin(lane conn.Class) *conn.Call {
	m := h.mutex
	call := m.client.conn.NewCall(lane, m.kind.script, m.terms.Name)
	call.Shared(string(m.client.conn.Mode()))
	if m.kind == readKind {
		r := m.related("")
		call.Key(r[2], r[3], r[4], ":", h.field(), ":rwlock_timeout:1")
	}
	return call
}

func (h *hold) addKeys(call *conn.Call, prefixes ...string) {
	for _, prefix := range prefixes {
		key := h.mutex.related(prefix)
		call.Key(key[:]...)
	}
}

// finish adds the five arguments that lua/driver.lua expects.
func (h *hold) finish(call *conn.Call, op string, n int64, extra ...string) *conn.Call {
	var digits [20]byte
	call.Arg(op)
	call.Int(int64(call.Keys()))
	call.Arg(h.mutex.client.id, string(strconv.AppendUint(digits[:0], h.serial, 10)), h.mutex.kind.suffix)
	call.Int(n)
	call.Arg(extra...)
	return call
}

// millis rounds up, so that Redis never keeps a lease for less than is assumed.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func (w *waiter) acquireRequest() *conn.Call {
	h, m := w.hold, w.hold.mutex
	call, op := h.begin(conn.Confirmed), "acquire"
	h.addKeys(call, m.kind.keys...)
	if m.fenced {
		h.addKeys(call, tokenKey)
		op = "fenced"
	}
	var extra string
	switch {
	case w.outer != nil:
		extra = w.outer.field()
	case m.kind == semaphoreKind:
		extra = strconv.Itoa(m.permits)
	case m.kind.tracks && w.waits:
		extra = "waits"
	}
	return h.finish(call, op, millis(max(m.terms.Length, m.minHold)), extra)
}

func (h *hold) renewRequest(lane conn.Class, lease time.Duration) *conn.Call {
	steady := ""
	if m := h.mutex; m.kind.holds == KindMutex && !m.terms.Fixed && m.minHold == 0 {
		steady = "steady"
	}
	return h.finish(h.begin(lane), "renew", millis(lease), steady)
}

// releaseRequest is quiet if it is to wake nobody.
func (h *hold) releaseRequest(quiet bool) *conn.Call {
	var linger time.Duration
	if h.lingers {
		linger = max(0, h.mutex.minHold-h.lease.Age())
	}
	call := h.begin(conn.Plain)
	h.addKeys(call, h.mutex.kind.keys...)
	var channel related
	if !quiet {
		channel = h.mutex.related(h.mutex.kind.channel)
	}
	return h.finish(call, "release", millis(linger), channel[:]...)
}

// channel is where h's waiter hears of releases.
func (h *hold) channel() string {
	channel := h.mutex.related(h.mutex.kind.channel).String()
	if h.mutex.kind == fairKind {
		return channel + ":" + h.field()
	}
	return channel
}
