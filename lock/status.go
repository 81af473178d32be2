package lock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
)

// Kind says how a name is held.
type Kind string

// The kinds. A fair mutex is a KindMutex.
const (
	KindMutex     Kind = "mutex"
	KindRead      Kind = "read"
	KindWrite     Kind = "write"
	KindSemaphore Kind = "semaphore"
)

// Status is what Redis has under a name. It may be out of date by the time it
// is read, so it is for people, never for deciding who may proceed.
type Status struct {
	Name    string
	Kind    Kind          // empty if the lock is free
	Holders []Holder      // by ID
	TTL     time.Duration // negative if a held lock has none
	Permits int           // of a semaphore
	Token   int64         // the last fencing token given out, or 0
	Queue   []string      // the IDs of a fair mutex's waiters, oldest first
	Members []Status      // of All or Quorum, in place of the above
}

// Locked reports whether anyone holds the lock: for [All], any member, and for
// [Quorum], most members.
func (s Status) Locked() bool { return s.Kind != "" }

// Holder is one owner of a lock.
type Holder struct {
	ID     string // as [Held.ID]
	Count  int    // how often it has entered
	Writer bool
	Host   string // empty for a Java holder
	PID    int
}

// Status reads the lock from Redis, whichever kind holds the name. For a key
// that is not a lock, the error is [ErrNotLock].
func (m *Mutex) Status(ctx context.Context) (Status, error) {
	return m.visit(func(m *Mutex) (Status, error) { return m.status(ctx) })
}

// ForceUnlock breaks the lock, whoever holds it, and returns what it broke. The
// holders learn of it only afterwards, so for a moment there may be two. A key
// that is not a lock is left alone, with [ErrNotLock].
func (m *Mutex) ForceUnlock(ctx context.Context) (Status, error) {
	return m.visit(func(m *Mutex) (Status, error) { return m.force(ctx) })
}

// visit calls f on a single lock, or on all members of a group at once.
func (m *Mutex) visit(f func(*Mutex) (Status, error)) (Status, error) {
	if m.err != nil {
		return Status{}, m.err
	}
	g := m.group
	if g == nil {
		s, err := f(m)
		return s, m.explain(err)
	}
	s := Status{Name: m.terms.Name, Members: make([]Status, len(g.members))}
	err := atOnce(len(g.members), g.need, forever, func(i int) (err error) {
		s.Members[i], err = g.members[i].visit(f)
		return err
	})
	locked := slices.DeleteFunc(slices.Clone(s.Members), func(s Status) bool { return !s.Locked() })
	if len(locked) >= g.need || len(locked) > 0 && !g.quorum {
		s.Kind = locked[0].Kind
	}
	return s, err
}

// inspect runs an operation of lua/inspect.lua.
func (m *Mutex) inspect(ctx context.Context, op, field, message, channel string) (answer, error) {
	return m.client.ask(ctx, func() *conn.Call {
		call := m.client.conn.NewCall(conn.Plain, inspectScript, m.terms.Name)
		call.Shared(string(m.client.conn.Mode()))
		for _, arg := range []string{op, "1", field, message, channel} {
			call.Arg(arg)
		}
		return call
	})
}

// read runs a command on one of the lock's other keys.
func (m *Mutex) read(ctx context.Context, command, prefix string, args ...string) (answer, error) {
	key := m.related(prefix).String()
	return m.client.ask(ctx, func() *conn.Call {
		return m.client.conn.NewCommand(conn.Plain, key, append([]string{command, key}, args...)...)
	})
}

func (m *Mutex) status(ctx context.Context) (Status, error) {
	s := Status{Name: m.terms.Name}
	a, err := m.inspect(ctx, "status", "", "", "")
	if err != nil {
		return s, err
	}
	if !s.parse(a.At(1), a.At(2).Int) {
		return Status{Name: s.Name}, ErrNotLock
	}
	if s.Locked() {
		s.TTL = time.Duration(a.At(0).Int) * time.Millisecond
	}
	// The other keys are read apart, since an ACL may allow only the lock's own.
	token, tokenErr := m.read(ctx, "GET", tokenKey)
	queue, queueErr := m.read(ctx, "LRANGE", queueList, "0", "-1")
	s.Token, _ = strconv.ParseInt(token.Str, 10, 64)
	for _, waiter := range queue.Elems {
		s.Queue = append(s.Queue, waiter.Str)
	}
	if err = cmp.Or(tokenErr, queueErr); conn.Code(err) != "NOPERM" {
		return s, err
	}
	return s, nil
}

// parse reads a lock's Hash at the server's time now, and reports whether it is
// one: each field must be a holder's, in holdfast's or Redisson's spelling.
func (s *Status) parse(hash resp.Value, now int64) bool {
	mode, permits, _ := strings.Cut(hash.Field("mode").Str, ":")
	kind := Kind(cmp.Or(mode, string(KindMutex)))
	if !slices.Contains([]Kind{"", KindRead, KindWrite, KindSemaphore}, Kind(mode)) || mode != "" && len(hash.Elems) == 2 {
		return false
	}
	for i := 0; i < len(hash.Elems); i += 2 {
		if hash.At(i).Str == "mode" {
			continue
		}
		holder, ok := parseHolder(hash.At(i).Str)
		count, deadline, timed := strings.Cut(hash.At(i+1).Str, " ")
		if holder.Count, _ = strconv.Atoi(count); !ok || holder.Count < 1 {
			return false
		}
		if until, _ := strconv.ParseInt(deadline, 10, 64); !timed || until > now {
			s.Kind, s.Holders = kind, append(s.Holders, holder)
		}
	}
	s.Permits, _ = strconv.Atoi(permits)
	slices.SortFunc(s.Holders, func(a, b Holder) int { return cmp.Compare(a.ID, b.ID) })
	return true
}

// parseHolder reads "host/pid/random:n", or Redisson's "uuid:thread".
func parseHolder(id string) (h Holder, ok bool) {
	const hex = "0123456789abcdef"
	h.ID = id
	id, h.Writer = strings.CutSuffix(id, writeKind.suffix)
	colon := strings.LastIndexByte(id, ':')
	if _, err := strconv.ParseInt(id[colon+1:], 10, 64); err != nil || colon < 0 {
		return h, false
	}
	parts := strings.Split(id[:colon], "/")
	if len(parts) != 3 {
		return h, colon == 36 && strings.Count(id[:colon], "-") == 4 && strings.Trim(id[:colon], hex+"-") == ""
	}
	h.Host = parts[0]
	h.PID, _ = strconv.Atoi(parts[1])
	return h, h.PID > 0 && len(parts[2]) == 16 && strings.Trim(parts[2], hex) == ""
}

func (m *Mutex) force(ctx context.Context) (Status, error) {
	for range 10 {
		s, err := m.status(ctx)
		if err != nil || !s.Locked() {
			return s, err
		}
		channel, message := m.related(mutexChannel).String(), "0"
		if s.Kind == KindRead || s.Kind == KindWrite {
			channel, message = m.related(rwChannel).String(), "1"
		}
		a, err := m.inspect(ctx, "force", s.Holders[0].ID, message, channel)
		if err == nil && a.Int == 0 && !a.repeated {
			continue // it changed hands
		}
		if err == nil && len(s.Queue) > 0 {
			_, err = m.inspect(ctx, "force", "", message, channel+":"+s.Queue[0])
		}
		return s, err
	}
	return Status{Name: m.terms.Name}, errors.New("not broken: the lock keeps changing hands")
}
