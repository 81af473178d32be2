package lock

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/resp"
)

// Kind says how a name is held.
type Kind string

// The kinds. A fair mutex is a KindMutex.
const (
	KindMutex     = Kind(script.ModeMutex)
	KindRead      = Kind(script.ModeRead)
	KindWrite     = Kind(script.ModeWrite)
	KindSemaphore = Kind(script.ModeSemaphore)
)

// Status is what Redis has under a name. It may be out of date by the time it
// is read, so it is never for deciding who may proceed.
type Status struct {
	Name    string
	Kind    Kind          // empty if the lock is free
	Holders []Holder      // by ID
	TTL     time.Duration // negative if a held lock has none
	Permits int           // of a semaphore
	Token   int64         // the last fencing token given out, or 0
	Queue   []string      // the IDs of a fair mutex's waiters, oldest first
	Members []Status      // of All, Any or Quorum, in place of the above

	// Listeners is how many clients wait to hear of a release. It is a lower
	// bound, and leaves out the waiters in Queue.
	Listeners int
	// Evicted means that the key is gone, and that the name stays taken for TTL
	// because its holder may still be at work. Kind is then KindMutex, and Holders
	// is empty if there were several.
	Evicted bool
}

// Locked reports whether anyone holds the lock: for [All], any member; for
// [Any], every member; and for [Quorum], most members.
func (s Status) Locked() bool { return s.Kind != "" }

// Holder is one owner of a lock.
type Holder struct {
	ID     string // as [Held.ID]
	Count  int    // how often it has entered
	Writer bool
	Host   string // empty for a Java holder
	PID    int

	Note  string    // see [Note]
	Since time.Time // of its grant, by the server's clock, if it has a note

	Revoked  bool // it was told to stop, and has not unlocked yet
	Finished bool // it has unlocked, and the name stays taken for its [MinHold]
}

// Status reads the lock from Redis, whichever kind holds the name. For a key
// that is not a lock, the error is [ErrNotLock].
func (m *Mutex) Status(ctx context.Context) (Status, error) {
	return m.visit(ctx, func(ctx context.Context, m *Mutex) (Status, error) {
		_, s, err := m.status(ctx)
		return s, err
	})
}

// visit calls f on a single lock, or on all members of a group at once. When most
// of a Quorum have answered, the rest get little time, and none if they are away.
func (m *Mutex) visit(ctx context.Context, f func(context.Context, *Mutex) (Status, error)) (Status, error) {
	if err := m.unusable(); err != nil {
		return Status{}, err
	}
	g := m.group
	if g == nil {
		s, err := f(ctx, m)
		s.Name = m.terms.Name
		return s, m.explain(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answered atomic.Int64
	s := Status{Name: m.terms.Name, Members: make([]Status, len(g.members))}
	err := atOnce(len(g.members), g.need(), forever, func(i int) (err error) {
		if s.Members[i], err = g.members[i].visit(ctx, f); conn.Transient(err) {
			return err
		}
		if n := int(answered.Add(1)); n >= g.need() && n >= len(filter(g.members, (*Mutex).present)) {
			cancel()
		} else if n == g.need() {
			time.AfterFunc(m.client.timeout/3, cancel)
		}
		return err
	})
	if locked := filter(s.Members, Status.Locked); g.busyWith(len(locked)) {
		s.Kind = locked[0].Kind
	}
	return s, err
}

func filter[E any](all []E, keep func(E) bool) []E {
	return slices.DeleteFunc(slices.Clone(all), func(e E) bool { return !keep(e) })
}

// status reads a single lock. Notes are read after their holders, so one that
// seems to have none may just have left. The holders are then read again.
func (m *Mutex) status(ctx context.Context) (snapshot script.Snapshot, s Status, err error) {
	for tries := range 3 {
		if snapshot, _, err = m.snapshot(ctx, conn.Plain); err != nil || tries > 0 && sameHolders(s, summarize(&snapshot)) {
			break
		}
		if s, err = m.describe(ctx, &snapshot); err != nil || !slices.ContainsFunc(s.Holders, Holder.noteless) {
			break
		}
	}
	if err != nil {
		return snapshot, Status{}, err // a Quorum would show a part as if it were the whole
	}
	return snapshot, s, nil
}

func (h Holder) noteless() bool { return h.Since.IsZero() }

func sameHolders(a, b Status) bool {
	return a.Kind == b.Kind && slices.EqualFunc(a.Members, b.Members, sameHolders) &&
		slices.EqualFunc(a.Holders, b.Holders, func(a, b Holder) bool {
			return a.ID == b.ID && a.Revoked == b.Revoked && a.Finished == b.Finished
		})
}

// snapshot reads the lock's own key, and reports whether Redis will tell of its
// next change.
func (m *Mutex) snapshot(ctx context.Context, class conn.Class) (s script.Snapshot, tracked bool, _ error) {
	lock := subject{mutex: m}
	for cursor := script.FirstCursor; cursor != ""; {
		r, err := lock.do(ctx, func(r *script.Request) *conn.Call {
			r.Cursor = cursor
			return r.Status(class)
		})
		if err != nil {
			return s, false, err
		}
		var ok bool
		if cursor, ok = s.AddPage(r.Call); !ok {
			return s, false, ErrNotLock
		}
		tracked = r.Tracking
	}
	return s, tracked, nil
}

// summarize is a status of what snapshot has alone.
func summarize(snapshot *script.Snapshot) Status {
	s := Status{Kind: Kind(snapshot.Mode), Permits: snapshot.Permits, Listeners: snapshot.Listeners, Evicted: snapshot.Evicted}
	if s.Locked() {
		s.TTL = snapshot.TTL
	}
	for _, h := range snapshot.Holders {
		s.Holders = append(s.Holders, Holder{
			ID: h.Name(), Count: h.Count, Writer: h.Writer, Host: h.Host, PID: h.PID, Revoked: h.Revoked, Finished: h.Finished,
		})
	}
	slices.SortFunc(s.Holders, func(a, b Holder) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

// builder makes one call of a request.
type builder = func(*script.Request) *conn.Call

// about makes a request be about another holder.
func about(id script.ID, build builder) builder {
	return func(r *script.Request) *conn.Call {
		r.ID = id
		return build(r)
	}
}

// describe adds to snapshot what the lock's other keys have.
func (m *Mutex) describe(ctx context.Context, snapshot *script.Snapshot) (Status, error) {
	s := summarize(snapshot)
	ids := map[string]script.ID{}
	for _, h := range snapshot.Holders {
		ids[h.Name()] = h.ID
	}
	reads := []builder{(*script.Request).ReadToken, (*script.Request).ReadQueue}
	for _, h := range s.Holders {
		reads = append(reads, about(ids[h.ID], (*script.Request).ReadNote))
	}
	values, err := m.sendAll(ctx, reads)
	if err != nil {
		return s, err
	}
	s.Token, _ = strconv.ParseInt(values[0].Str, 10, 64)
	for _, waiter := range values[1].Elems {
		s.Queue = append(s.Queue, waiter.Str)
	}
	for i, note := range values[2:] {
		s.Holders[i].Note, s.Holders[i].Since = script.ParseNote(note)
	}
	return s, nil
}

// sendAll sends plain commands together. One that an ACL denies gives nothing.
func (m *Mutex) sendAll(ctx context.Context, commands []builder) ([]resp.Value, error) {
	lock := subject{mutex: m}
	calls, values := make([]*conn.Call, len(commands)), make([]resp.Value, len(commands))
	for i, command := range commands {
		r := lock.request()
		calls[i] = command(&r)
		m.client.conn.Send(calls[i], nil)
	}
	for i, call := range calls {
		if !call.Wait(ctx) || conn.Transient(call.Err) {
			r, err := lock.ask(ctx, commands[i])
			if err != nil {
				return nil, err
			}
			call = r.Call
		}
		if call.Err == nil {
			values[i] = call.Reply
		} else if conn.Code(call.Err) != "NOPERM" {
			return nil, call.Err
		}
	}
	return values, nil
}
