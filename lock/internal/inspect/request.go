// Package inspect reads locks, watches them, and takes them away from their holders. It
// holds nothing, and cannot grant a lock. What it reads may be out of date at once.
package inspect

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/resp"
)

// builder makes one call of a request.
type builder = func(*script.Request) *conn.Call

// about makes a request be about the holder with this ID.
func about(id script.ID, build builder) builder {
	return func(r *script.Request) *conn.Call {
		r.ID = id
		return build(r)
	}
}

func newRequest(l *single.Lock, record bool) *script.Request {
	return &script.Request{Conn: l.Client.Conn, Kind: l.Kind, Key: l.Key, Permits: l.Permits, Record: record}
}

// ask sends a request about l until it is answered, or the retries are spent. If the server
// refuses the eviction record, the request goes without. Its error is ctx's or the call's.
func ask(ctx context.Context, l *single.Lock, build builder) (retry.Reply, error) {
	for record := l.Client.Conn.Evicts(l.Key); ; record = false {
		reply, err := l.Client.Do(ctx, func() *conn.Call { return build(newRequest(l, record)) })
		if err != nil {
			return reply, err
		}
		if !record || !lease.MayRefuseRecord(reply.Err) {
			return reply, reply.Err
		}
	}
}

// askAll sends plain commands together. One that an ACL denies gives an empty value.
func askAll(ctx context.Context, l *single.Lock, commands []builder) ([]resp.Value, error) {
	calls, values := make([]*conn.Call, len(commands)), make([]resp.Value, len(commands))
	for i, command := range commands {
		calls[i] = command(newRequest(l, false))
		l.Client.Conn.Send(calls[i], nil)
	}
	for i, call := range calls {
		if !call.Wait(ctx) || conn.Transient(call.Err) {
			reply, err := l.Client.Do(ctx, func() *conn.Call { return commands[i](newRequest(l, false)) })
			if err != nil {
				return nil, err
			}
			call = reply.Call
		}
		if call.Err == nil {
			values[i] = call.Reply
		} else if conn.Code(call.Err) != "NOPERM" {
			return nil, call.Err
		}
	}
	return values, nil
}

// trustAbsence fails during a quarantine, when a holder that Redis no longer has may still
// be at work.
func trustAbsence(ctx context.Context, l *single.Lock) error {
	_, err := ask(ctx, l, asGrant(l))
	return err
}

// asGrant reads l's key with a call that a quarantine holds back as it would a grant.
func asGrant(l *single.Lock) builder {
	return func(r *script.Request) *conn.Call {
		call := r.Probe(conn.Plain)
		call.Lease = l.Length
		return call
	}
}

func filter[E any](all []E, keep func(E) bool) []E {
	return slices.DeleteFunc(slices.Clone(all), func(e E) bool { return !keep(e) })
}
