package lock

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// subject is what some requests are about: a lock, and perhaps one hold of it.
type subject struct {
	mutex      *Mutex
	serial     uint64
	unrecorded atomic.Bool // the server may have refused the eviction record
	tracked    bool        // it hears of changes to the key; a lease guards this with its mutex
}

func (s *subject) id() script.ID { return script.ID{Client: s.mutex.client.id, Serial: s.serial} }

func (s *subject) request() script.Request {
	m := s.mutex
	return script.Request{
		Conn: m.client.conn, Kind: m.kind, Key: m.key, ID: s.id(),
		Permits: m.permits, Fenced: m.fenced, Note: m.note, Record: s.recorded(),
	}
}

// reply is the last call of a request.
type reply struct {
	*conn.Call
	repeated bool // an earlier try may have run too
}

// ask sends a request until it is answered, or the retries are spent. Its error
// is ctx's, with the last outage; the call has its own.
func (s *subject) ask(ctx context.Context, build func(*script.Request) *conn.Call) (reply, error) {
	c, repeated := s.mutex.client, false
	var outage error
	for failures := 1; ctx.Err() == nil; failures++ {
		r := s.request()
		call := build(&r)
		if c.conn.Start(ctx, call); !call.Wait(ctx) {
			break
		}
		if s.forgoRecord(call) {
			continue
		}
		if !conn.Transient(call.Err) || failures > c.retries || c.open.Err() != nil {
			return reply{call, repeated}, nil
		}
		outage, repeated = call.Err, repeated || mayHaveRun(call)
		select {
		case <-time.After(machine.Pause(failures, took(call), jitter())):
		case <-c.open.Done():
		case <-ctx.Done():
		}
	}
	return reply{}, interrupted(ctx, outage)
}

// do is ask for a request whose call must succeed.
func (s *subject) do(ctx context.Context, build func(*script.Request) *conn.Call) (reply, error) {
	r, err := s.ask(ctx, build)
	if err != nil {
		return r, err
	}
	return r, r.Err
}

// mayHaveRun reports whether a call that failed may have changed something.
func mayHaveRun(call *conn.Call) bool {
	code := conn.Code(call.Err)
	return !call.Sent.IsZero() && code == "" || code == conn.Interrupted
}
