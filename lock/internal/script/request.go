package script

import (
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// Request is what a script is told. Each method says which of the later fields
// its operation reads, and returns a call that is ready to start.
type Request struct {
	Conn    *conn.Client
	Kind    *Kind
	Key     string
	ID      ID
	Permits int
	// Weight is how many permits the hold has; 0 counts as 1. The hold uses that many
	// serial numbers, from ID.Serial on, and every request about it must have the same.
	Weight int
	Fenced bool
	Note   string
	Record bool // keep the record that eviction cannot remove

	TTL      time.Duration
	Waits    bool          // the caller will wait if it is refused
	Place    string        // if set, the client waits in the lock's wait list under this name
	Waited   time.Duration // since the client first joined that list, or 0
	Woken    bool          // the try answers a message, so a refusal is a lost race
	Followed bool          // more of this client's waiters are behind it
	Other    string        // another hold's field
	Steady   bool          // no longer TTL was ever asked for
	Linger   time.Duration // what is left of the hold's MinHold
	Entries  int           // how often the owner has entered
	Cursor   string        // where to go on reading a large Hash

	channel, message string
	suspects         bool
}

// Acquire asks for a hold of TTL. It reads Waits, Place, Waited, Woken, Followed and,
// for a nested hold, Other. See [ParseAnswer].
func (r *Request) Acquire() *conn.Call {
	if r.Place != "" {
		return r.call(listedAcquire, conn.Confirmed)
	}
	return r.call(acquire, conn.Confirmed)
}

// Leave takes Place out of the wait list.
func (r *Request) Leave() *conn.Call { return r.call(leave, conn.Plain) }

// Purge removes the entries that have run out from one page of a slot's eviction
// record. See [ParsePurge].
func Purge(c *conn.Client, slot int, cursor string) *conn.Call {
	return (&Request{Conn: c, Kind: Mutex, Key: recordOf(slot), Cursor: cursor}).call(purge, conn.Plain)
}

// Resume takes over the detached hold Other, for TTL. See [ParseAnswer].
func (r *Request) Resume() *conn.Call { return r.call(resume, conn.Confirmed) }

// Replace takes the place of Other, a hold of this client whose holder is done,
// for TTL. Neither may have a note. See [ParseAnswer].
func (r *Request) Replace() *conn.Call { return r.call(replace, conn.Confirmed) }

// Renew makes the hold last for at least TTL. It reads Steady. See [ParseOutcome].
func (r *Request) Renew(class conn.Class) *conn.Call { return r.call(renew, class) }

// Detach is Renew, and lets Resume take the hold over.
func (r *Request) Detach() *conn.Call { return r.call(detach, conn.Confirmed) }

// Count sets the hold count to Entries. See [ParseOutcome].
func (r *Request) Count() *conn.Call { return r.call(count, conn.Plain) }

// Check asks whether the hold exists. If others may have cut its lease (see
// [Kind.Trust]), it is restored to TTL. See [ParseOutcome].
func (r *Request) Check() *conn.Call { return r.call(check, conn.Plain) }

// Release ends the hold after Linger, or takes a waiter's traces away. See
// [ParseOutcome].
func (r *Request) Release() *conn.Call {
	if r.Record {
		r.channel = related(r.Kind.channel, r.Key)
	}
	return r.call(release, conn.Plain)
}

// Revoke tells the hold to stop, and leaves the name taken.
func (r *Request) Revoke() *conn.Call { return r.call(revoke, conn.Plain) }

// Probe asks for the key's TTL, which for a [Kind.Bare] lock says if it is free.
// See [ParseProbe].
func (r *Request) Probe(class conn.Class) *conn.Call {
	return r.Conn.NewCommand(class, r.Key, "PTTL", r.Key)
}

// Sweep takes the next step of dropping dead holders. See [ParseSweep].
func (r *Request) Sweep(s Sweep) *conn.Call {
	r.Cursor, r.suspects = s.cursor, s.Suspects
	call := r.call(sweep, conn.Plain)
	for _, reader := range s.readers {
		call.Key(related("", r.Key), ":", reader.Str, timeoutSuffix)
	}
	return call
}

// Status reads one page of the lock, from Cursor. See [Snapshot.AddPage].
func (r *Request) Status() *conn.Call { return r.call(status, conn.Plain) }

// Force deletes the lock if it has the field Other. It then wakes those who wait
// for a lock in that mode. See [ParseForce].
func (r *Request) Force(mode Mode) *conn.Call {
	r.channel, r.message = related(mutexChannel, r.Key), "0"
	if mode == ModeRead || mode == ModeWrite {
		r.channel, r.message = related(rwChannel, r.Key), "1"
	}
	return r.call(force, conn.Plain)
}

// Wake tells one fair waiter to ask again, if the lock is free.
func (r *Request) Wake(waiter string) *conn.Call {
	r.Other, r.Record = "", false
	r.channel, r.message = related(mutexChannel, r.Key)+":"+waiter, "0"
	return r.call(force, conn.Plain)
}

// Untrack makes Redis forget that clients track the key, if it is absent. Redis would
// otherwise remember that until the key is next written. Those who still track it are
// told of a change. A key that exists is left alone.
func (r *Request) Untrack() *conn.Call {
	return (&Request{Conn: r.Conn, Kind: Mutex, Key: r.Key}).call(untrack, conn.Plain)
}

// ReadToken, ReadQueue, ReadWaitList, ReadNote and DeleteNote are plain commands, apart from
// Status, since an ACL may allow only the lock's own key.

// ReadToken reads the fencing counter.
func (r *Request) ReadToken() *conn.Call { return r.command("GET", related(counterKey, r.Key)) }

// ReadQueue reads the IDs of a fair mutex's waiters.
func (r *Request) ReadQueue() *conn.Call {
	return r.command("LRANGE", related(queueKey, r.Key), "0", "-1")
}

// ReadWaitList reads the wait list, oldest first. Each entry is an [ID.Client], or the
// ID of the first fair waiter.
func (r *Request) ReadWaitList() *conn.Call {
	return r.command("ZRANGE", related(waitListKey, r.Key), "0", "-1")
}

// ReadNote reads ID's note. See [ParseNote].
func (r *Request) ReadNote() *conn.Call { return r.command("GET", r.noteKey()) }

// DeleteNote deletes ID's note.
func (r *Request) DeleteNote() *conn.Call { return r.command("DEL", r.noteKey()) }

func (r *Request) noteKey() string { return related("", r.Key) + ":" + r.ID.String() + noteSuffix }

func (r *Request) command(args ...string) *conn.Call {
	return r.Conn.NewCommand(conn.Plain, args[1], args...)
}

func (r *Request) call(op operation, class conn.Class) *conn.Call {
	var v variant
	if r.Note != "" {
		v |= noted
	}
	if r.Record {
		v |= recorded
	}
	if r.Fenced {
		v |= fenced
	}
	p := r.Kind.program(op, v)
	call := r.Conn.NewCall(class, p.script, r.Key)
	call.Shared(p.operation)
	r.encode(call, p)
	return call
}

// encode gives a value to each name that a Lua file can declare. Values go in
// parts, so that nothing is allocated.
func (r *Request) encode(call *conn.Call, p *program) {
	var digits [20]byte
	serial := string(strconv.AppendUint(digits[:0], r.ID.Serial, 10))
	for _, name := range p.keys[1:] { // the lock is first, and the call has it
		r.encodeKey(call, name, serial)
	}
	for _, name := range p.shared {
		r.encodeShared(call, name)
	}
	for _, name := range p.args {
		r.encodeArg(call, name, serial)
	}
}

func (r *Request) encodeKey(call *conn.Call, name, serial string) {
	left, right := braces(r.Key)
	ofLock := func(prefix string) { call.Key(prefix, left, r.Key, right) }
	ofHold := func(sign, suffix string) { call.Key(left, r.Key, right, ":", r.ID.Client, sign, serial, suffix) }
	switch name {
	case "counter":
		ofLock(counterKey)
	case "queue":
		ofLock(queueKey)
	case "deadlines":
		ofLock(deadlinesKey)
	case "javaWaits":
		ofLock(javaWaitsKey)
	case "writerMark":
		ofLock(writerMarkKey)
	case "readersMark":
		ofLock(readersMarkKey)
	case "list":
		ofLock(waitListKey)
	case "frontState":
		ofLock(frontStateKey)
	case "sweepMark":
		ofLock(sweepMarkKey)
	case "timeout":
		ofHold("", timeoutSuffix)
	case "revokedTimeout":
		ofHold(revokedSign, timeoutSuffix)
	case "finishedTimeout":
		ofHold(finishedSign, timeoutSuffix)
	case "note":
		ofHold("", noteSuffix)
	case "record":
		call.Key(recordKey, "{", strconv.Itoa(int(slotTags()[conn.Slot(r.Key)])), "}") // recordOf, in parts
	default:
		panic("script: no key is called " + name)
	}
}

func (r *Request) encodeShared(call *conn.Call, name string) {
	switch name {
	case "ttl":
		call.SharedInt(millis(r.TTL))
	case "linger":
		call.SharedInt(millis(r.Linger))
	case "permits":
		call.SharedInt(int64(r.Permits))
	case "waits":
		call.Shared(yesOrNo(r.Waits))
	case "followed":
		call.Shared(yesOrNo(r.Followed))
	case "steady":
		call.Shared(yesOrNo(r.Steady && r.Kind.Mode == ModeMutex)) // a writer's own readers need the TTL
	case "mode":
		call.Shared(string(r.Conn.Mode()))
	default:
		panic("script: no shared argument is called " + name)
	}
}

func (r *Request) encodeArg(call *conn.Call, name, serial string) {
	switch name {
	case "field":
		call.Arg(r.ID.Client, serial, r.Kind.suffix)
	case "place":
		if r.Kind.Ordered {
			call.Arg(r.ID.Client, serial)
		} else {
			call.Arg(r.Place)
		}
	case "woken":
		call.Arg(yesOrNo(r.Woken))
	case "waited":
		call.Int(millis(r.Waited))
	case "other":
		call.Arg(r.Other)
	case "count":
		call.Int(int64(r.Entries))
	case "weight":
		call.Int(int64(max(r.Weight, 1)))
	case "relied":
		call.Int(r.TTL.Milliseconds())
	case "text":
		call.Arg(r.Note)
	case "suspects":
		call.Arg(yesOrNo(r.suspects))
	case "cursor":
		call.Arg(r.Cursor)
	case "channel":
		call.Arg(r.channel)
	case "message":
		call.Arg(r.message)
	default:
		panic("script: no argument is called " + name)
	}
}

// millis rounds up, so that Redis never keeps a lease for less than is assumed.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
