package script

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
)

// ErrReply is a reply that no script of ours gives.
var ErrReply = errors.New("unexpected reply from Redis")

// Verdict is what an acquire decided.
type Verdict uint8

// The verdicts.
const (
	Granted Verdict = iota + 1
	Busy
	Spent // the hold to resume or replace is not there
)

// Answer is the reply to Acquire, Resume or Replace.
type Answer struct {
	Verdict Verdict

	Token int64 // of a fenced grant
	Room  int   // how many more holders could enter after a grant
	// CopyRefused means that mutexes gain nothing on this server by sharing a field.
	CopyRefused bool

	Stands time.Duration // how long Busy can stay true with no message
	Rank   int           // how many clients are ahead in the wait list
	Queued bool          // it is a fair waiter behind others, and so has no Rank
	Sweep  bool          // dead holders may be in the way
}

// ParseAnswer reads the outcome of Acquire, Resume or Replace. It gives Granted only
// for a call that counts, which is one with no error. Spent comes with the call's error.
func ParseAnswer(call *conn.Call, fenced bool) (Answer, error) {
	switch v := call.Reply; {
	case v.At(0).Str == "busy":
		rank := int(v.At(3).Int)
		return Answer{Verdict: Busy, Stands: lifetime(v.At(1).Int), Sweep: v.At(2).Int == 1, Rank: max(rank, 0), Queued: rank < 0}, nil
	case v.At(0).Str == "spent":
		return Answer{Verdict: Spent}, call.Err
	case call.Err != nil:
		return Answer{}, call.Err
	case !fenced && v.Kind == resp.Integer && v.Int >= copyRefused:
		return grant(v.Int, 0), nil
	case fenced && v.At(0).Str == "token":
		if token, err := strconv.ParseInt(v.At(1).Str, 10, 64); err == nil {
			return grant(v.At(2).Int, token), nil
		}
	}
	return Answer{}, ErrReply
}

// copyRefused is a mutex's grant from a server that has refused COPY.
const copyRefused = -1

func grant(room, token int64) Answer {
	return Answer{Verdict: Granted, Token: token, Room: int(max(0, room)), CopyRefused: room == copyRefused}
}

// lifetime returns how soon a key with that PTTL is sure to be gone. For a key
// with no TTL, or a very long one, it is a year.
func lifetime(ttl int64) time.Duration {
	const year = 365 * 24 * 3600 * 1000
	if ttl < 0 || ttl > year {
		ttl = year
	}
	return time.Duration(ttl+1) * time.Millisecond
}

// Fate is what became of a hold.
type Fate int8

// The fates, as lua/lib/fates.lua numbers them.
const (
	Revoked Fate = iota - 1
	Gone
	Live
)

// Outcome is the reply to Renew, Count, Check or Release.
type Outcome struct {
	Fate      Fate
	Listeners int  // clients that heard of a release, if that was counted
	Sweep     bool // holders remain, who may be dead
}

// ParseOutcome reads the outcome of Renew, Count, Check or Release. It gives Live
// only for a call that ended with no error. A key of another type has no hold.
func ParseOutcome(call *conn.Call) (Outcome, error) {
	v, sweep := call.Reply, call.Reply.At(1).Str == "sweep"
	if sweep {
		v = v.At(0)
	}
	switch {
	case conn.Code(call.Err) == "WRONGTYPE":
		return Outcome{Fate: Gone}, nil
	case v.Kind == resp.Integer && (v.Int == int64(Gone) || v.Int == int64(Revoked)):
		return Outcome{Fate: Fate(v.Int), Sweep: sweep}, nil
	case call.Err != nil:
		return Outcome{}, call.Err
	case v.Kind != resp.Integer || v.Int < 0 || v.Int > math.MaxInt32:
		return Outcome{}, ErrReply
	}
	return Outcome{Fate: Live, Listeners: int(v.Int) - int(Live), Sweep: sweep}, nil
}

// AbsentTTL is the reply to Probe if there is no such key.
const AbsentTTL = -2

// ParseProbe reads the outcome of Probe: how long the key can still exist. That
// is 0 if it is absent, or if there is no answer.
func ParseProbe(call *conn.Call) time.Duration {
	if call.Reply.Kind != resp.Integer || call.Reply.Int == AbsentTTL {
		return 0
	}
	return lifetime(call.Reply.Int)
}

// ParseForce reports whether Force left the lock free.
func ParseForce(call *conn.Call) bool { return call.Reply.Int == 1 }

// ParsePurge reads the outcome of Purge: the next cursor, or "", and how many entries went.
func ParsePurge(call *conn.Call) (cursor string, removed int) {
	return call.Reply.At(0).Str, int(call.Reply.At(1).Int)
}

// Sweep is how far a sweep has come.
type Sweep struct {
	cursor  string
	readers []resp.Value // whose timeout keys the next step reads

	// Suspects means that a Java writer seems to wait. If a sweep a moment later begins
	// with this set and finds the same, it holds readers back for that writer.
	Suspects bool
}

// NewSweep returns a sweep that has not begun. suspects is what the last one found.
func NewSweep(suspects bool) Sweep { return Sweep{cursor: FirstCursor, Suspects: suspects} }

// Done reports whether no step is left.
func (s Sweep) Done() bool { return s.cursor == "" && len(s.readers) == 0 }

// ParseSweep reads the outcome of one step. After an error, the sweep is done.
func ParseSweep(call *conn.Call) Sweep {
	return Sweep{call.Reply.At(0).Str, call.Reply.At(1).Elems, call.Reply.At(2).Int == 1}
}
