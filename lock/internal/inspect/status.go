package inspect

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Status is lock.Status, which documents its fields.
type Status struct {
	Name               string
	Mode               script.Mode
	Holders            []Holder
	TTL                time.Duration
	Permits, Listeners int
	Token              int64
	Queue, Waiters     []string
	Members            []Status
	Evicted            bool
	Quarantine         *conn.QuarantineError

	isUnknown bool // this single lock could not be read
}

// Holder is lock.Holder, which documents its fields.
type Holder struct {
	ID                          string
	Count, Weight               int
	Writer                      bool
	Host                        string
	PID                         int
	Note                        string
	Since                       time.Time
	Revoked, Finished, Detached bool
}

func (s Status) isLocked() bool { return s.Mode != "" }

// mayBeLocked reports whether m, whose status is s, is locked or would be if the members
// that could not be read were.
func (s Status) mayBeLocked(m group.Member) bool {
	if m.Group == nil {
		return s.isLocked() || s.isUnknown
	}
	locked := 0
	for i, member := range m.Group.Members {
		if s.Members[i].mayBeLocked(member) {
			locked++
		}
	}
	return m.Group.IsBusyWith(locked)
}

// Read returns the status of a lock or a group.
func Read(ctx context.Context, m group.Member) (Status, error) {
	return survey(ctx, m, func(ctx context.Context, l *single.Lock) (Status, error) {
		_, s, err := read(ctx, l)
		return s, err
	})
}

// survey is visit for a status that is to be shown. A quorum is not shown as free if the
// members that did not answer could make it locked.
func survey(ctx context.Context, m group.Member, f func(context.Context, *single.Lock) (Status, error)) (Status, error) {
	s, err := visit(ctx, m, f)
	if err == nil && !s.isLocked() && s.mayBeLocked(m) {
		err = m.WrapErr(conn.ErrNoAnswer)
	}
	return s, err
}

// visit calls f on a single lock, or on all members of a group at once. When most of a
// quorum have answered, the rest get little time, and none if their servers are away.
func visit(ctx context.Context, m group.Member, f func(context.Context, *single.Lock) (Status, error)) (Status, error) {
	g := m.Group
	if g == nil {
		s, err := f(ctx, m.Lock)
		s.Name, s.isUnknown = m.Name(), err != nil
		return s, m.WrapErr(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answered atomic.Int64
	s := Status{Name: m.Name(), Members: make([]Status, len(g.Members))}
	err := group.AtOnce(len(g.Members), g.Need(), wait.Forever, func(i int) (err error) {
		if s.Members[i], err = visit(ctx, g.Members[i], f); conn.Transient(err) {
			return err
		}
		if n := int(answered.Add(1)); n >= g.Need() && n >= len(filter(g.Members, group.Member.IsPresent)) {
			cancel()
		} else if n == g.Need() {
			time.AfterFunc(m.Client.Conn.Timeout()/3, cancel)
		}
		return err
	})
	if locked := filter(s.Members, Status.isLocked); g.IsBusyWith(len(locked)) {
		s.Mode = locked[0].Mode
	}
	return s, err
}

// read reads a single lock. Notes are read after their holders, so a holder that seems to
// have none may just have left. The holders are then read again.
func read(ctx context.Context, l *single.Lock) (snapshot script.Snapshot, s Status, err error) {
	for tries := range 3 {
		snapshot, err = readKey(ctx, l)
		if err != nil || tries > 0 && sameHolders(s, summarize(&snapshot)) {
			break
		}
		s, err = describe(ctx, l, &snapshot)
		if err != nil || !slices.ContainsFunc(s.Holders, func(h Holder) bool { return h.Since.IsZero() }) {
			break
		}
	}
	if err != nil {
		return snapshot, Status{}, err // a quorum would show a part as if it were the whole
	}
	return snapshot, s, nil
}

func sameHolders(a, b Status) bool {
	return a.Mode == b.Mode && slices.EqualFunc(a.Members, b.Members, sameHolders) &&
		slices.EqualFunc(a.Holders, b.Holders, func(a, b Holder) bool {
			return a.ID == b.ID && a.Revoked == b.Revoked && a.Finished == b.Finished
		})
}

// readKey reads the lock's own key.
func readKey(ctx context.Context, l *single.Lock) (s script.Snapshot, _ error) {
	for cursor, pages := script.FirstCursor, 0; cursor != ""; pages++ {
		if pages == script.MaxPages {
			return script.Snapshot{}, script.ErrEndless
		}
		reply, err := ask(ctx, l, func(r *script.Request) *conn.Call {
			r.Cursor = cursor
			return r.Status()
		})
		if err != nil {
			return s, err
		}
		var isLock bool
		if cursor, isLock = s.AddPage(reply.Call); !isLock {
			return s, fault.ErrNotLock
		}
	}
	return s, nil
}

// summarize returns the status that snapshot shows by itself.
func summarize(snapshot *script.Snapshot) Status {
	s := Status{Mode: snapshot.Mode, Permits: snapshot.Permits, Listeners: snapshot.Listeners, Evicted: snapshot.Evicted}
	if s.isLocked() {
		s.TTL = snapshot.TTL
	}
	for _, h := range snapshot.Holders {
		if s.Mode != script.ModeSemaphore {
			h.Weight = 0
		}
		s.Holders = append(s.Holders, Holder{
			ID: h.Name(), Count: h.Count, Weight: h.Weight, Writer: h.Writer, Host: h.Host, PID: h.PID,
			Revoked: h.Revoked, Finished: h.Finished, Detached: h.Detached,
		})
	}
	slices.SortFunc(s.Holders, func(a, b Holder) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

// describe adds to snapshot what the lock's other keys have, and any quarantine.
func describe(ctx context.Context, l *single.Lock, snapshot *script.Snapshot) (Status, error) {
	s := summarize(snapshot)
	ids := map[string]script.ID{}
	for _, h := range snapshot.Holders {
		ids[h.Name()] = h.ID
	}
	reads := []builder{(*script.Request).ReadToken, (*script.Request).ReadQueue, (*script.Request).ReadWaitList}
	for _, h := range s.Holders {
		reads = append(reads, about(ids[h.ID], (*script.Request).ReadNote))
	}
	asIfGrant := asGrant(l)(newRequest(l, false))
	l.Client.Conn.Send(asIfGrant, nil)
	values, err := askAll(ctx, l, reads)
	if err != nil {
		return s, err
	}
	if asIfGrant.Wait(ctx) {
		s.Quarantine = fault.Quarantine(asIfGrant.Err)
	}
	s.Token, _ = strconv.ParseInt(values[0].Str, 10, 64)
	for _, waiter := range values[1].Elems {
		s.Queue = append(s.Queue, waiter.Str)
	}
	for _, client := range values[2].Elems {
		if name, isClient := strings.CutSuffix(client.Str, ":"); isClient { // or else it is in Queue
			s.Waiters = append(s.Waiters, name)
		}
	}
	for i, note := range values[3:] {
		s.Holders[i].Note, s.Holders[i].Since = script.ParseNote(note)
	}
	return s, nil
}
