package script

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
)

// FirstCursor begins the reading of a Hash.
const FirstCursor = "0"

// MaxPages bounds one pass over a Hash, so that a cursor that never ends does no harm. A
// page has about 128 fields.
const MaxPages = 2048

// ErrEndless is the error for a Hash that has more than MaxPages.
var ErrEndless = errors.New("the lock has more than about 250,000 holders, or the server's cursor never ends")

// paddedOne is a count that every client reads as 1, but that marks a detached mutex,
// or a permit after a hold's first.
const paddedOne = "01"

// Snapshot is what Redis has under a lock's name.
type Snapshot struct {
	Mode      Mode // empty if nobody holds it
	Holders   map[string]Holder
	Permits   int
	TTL       time.Duration
	Listeners int
	Evicted   bool // the key is gone, but its record stands

	mode    string // the field, as stored
	members int    // other fields, dead permits included
	untimed bool   // one of them has no deadline, so is no permit
}

// Holder is one hold in a lock's Hash. A hold of several permits goes by its first field.
type Holder struct {
	Field             string // as stored
	ID                ID
	Count             int
	Weight            int  // its permits of a semaphore, and otherwise 1
	Detached          bool // it waits for a Resume, so no process is at work
	Writer            bool
	Revoked, Finished bool
	Host              string
	PID               int // 0 for Java's

	further bool // it is a permit that belongs with the one before it
}

// Name returns the holder's field without its marks.
func (h Holder) Name() string {
	if h.Writer {
		return Write.Field(h.ID)
	}
	return h.ID.String()
}

// AddPage takes in the reply to Status, and returns the next cursor, or "". It
// reports whether the Hash can be a lock: each field must be a holder's, in
// holdfast's or Redisson's spelling.
func (s *Snapshot) AddPage(call *conn.Call) (cursor string, ok bool) {
	v := call.Reply
	cursor, hash, now := v.At(0).Str, v.At(1), v.At(3).Int
	s.TTL, s.Listeners = time.Duration(v.At(2).Int)*time.Millisecond, int(v.At(4).Int)
	if s.Holders == nil {
		s.Holders = map[string]Holder{}
	}
	if left := v.At(5).Int; left > 0 {
		s.Mode, s.TTL, s.Evicted = ModeMutex, time.Duration(left)*time.Millisecond, true
		if h, ok := parseHolder(v.At(6).Str); ok {
			h.Count, h.Weight = 1, 1
			s.Holders[h.Field] = h
		}
		return "", true
	}
	for i := 0; i < len(hash.Elems); i += 2 {
		if !s.addField(hash.At(i).Str, hash.At(i+1).Str, now) {
			return "", false
		}
	}
	return cursor, cursor != "" || s.complete()
}

func (s *Snapshot) addField(field, value string, now int64) bool {
	if field == "mode" {
		s.mode = value
		return true
	}
	s.members++
	h, ok := parseHolder(field)
	count, deadline, timed := strings.Cut(value, " ")
	if h.Count, _ = strconv.Atoi(count); !ok || h.Count < 1 {
		return false
	}
	h.Weight, h.Detached, h.further = 1, !timed && count == paddedOne, timed && count == paddedOne
	s.untimed = s.untimed || !timed
	if until, _ := strconv.ParseInt(deadline, 10, 64); !timed || until > now {
		s.Holders[field] = h
	}
	return true
}

// complete sets the mode once every page is in, and reports whether it is one.
func (s *Snapshot) complete() bool {
	name, permits, _ := strings.Cut(s.mode, ":")
	mode := Mode(name)
	switch {
	case s.mode == "":
		mode = ModeMutex
	case s.members == 0, mode == ModeSemaphore && s.untimed, mode != ModeRead && mode != ModeWrite && mode != ModeSemaphore:
		return false
	}
	if len(s.Holders) > 0 {
		s.Mode = mode
	}
	s.Permits, _ = strconv.Atoi(permits)
	if mode == ModeSemaphore {
		s.joinPermits()
	}
	return true
}

// joinPermits makes one holder of each hold's permits. Permits whose marks differ stay
// apart, as when an earlier release has revoked only some of them.
func (s *Snapshot) joinPermits() {
	permits := slices.SortedFunc(maps.Values(s.Holders), func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.ID.Client, b.ID.Client), cmp.Compare(a.ID.Serial, b.ID.Serial))
	})
	clear(s.Holders)
	var hold Holder
	for _, permit := range permits {
		follows := permit.further && permit.ID == ID{hold.ID.Client, hold.ID.Serial + uint64(hold.Weight)}
		if follows && permit.Revoked == hold.Revoked && permit.Finished == hold.Finished {
			hold.Weight++
		} else {
			hold = permit
		}
		s.Holders[hold.Field] = hold
	}
}

// Shared reports whether the lock is in a mode that several can hold.
func (s *Snapshot) Shared() bool { return s.Mode == ModeRead || s.Mode == ModeSemaphore }

// Sweeper returns the kind whose sweep would drop dead holders that s counts as
// live, or nil if there can be none.
func (s *Snapshot) Sweeper() *Kind {
	if s.Mode == ModeRead && len(s.Holders) > 1 {
		return Read
	}
	return nil
}

// KindOf returns the kind whose scripts act on h.
func (s *Snapshot) KindOf(h Holder) *Kind {
	switch {
	case h.Writer:
		return Write
	case s.Mode == ModeMutex:
		return Mutex
	case s.Mode == ModeSemaphore:
		return Semaphore
	}
	return Read
}

// parseHolder reads "host/pid/random:n", or Redisson's "uuid:thread".
func parseHolder(field string) (h Holder, ok bool) {
	const hex = "0123456789abcdef"
	h.Field = field
	field, h.Writer = strings.CutSuffix(field, writerSuffix)
	colon := strings.LastIndexByte(field, ':')
	serial := field[colon+1:]
	serial, h.Revoked = strings.CutPrefix(serial, revokedSign)
	serial, h.Finished = strings.CutPrefix(serial, finishedSign)
	n, err := strconv.ParseUint(serial, 10, 64)
	// Scripts spell the field again from the ID, so no other spelling is a holder's.
	if err != nil || colon < 0 || serial != strconv.FormatUint(n, 10) || h.Revoked && h.Finished {
		return h, false
	}
	h.ID = ID{field[:colon+1], n}
	client := field[:colon]
	parts := strings.Split(client, "/")
	if len(parts) != 3 {
		return h, len(client) == 36 && strings.Count(client, "-") == 4 && strings.Trim(client, hex+"-") == ""
	}
	h.Host = parts[0]
	h.PID, _ = strconv.Atoi(parts[1])
	return h, h.PID > 0 && len(parts[2]) == 16 && strings.Trim(parts[2], hex) == ""
}

// ParseNote reads the reply to ReadNote. Both results are zero if there is none.
func ParseNote(reply resp.Value) (text string, since time.Time) {
	stamp, text, _ := strings.Cut(reply.Str, " ")
	ms, err := strconv.ParseInt(stamp, 10, 64)
	if err != nil {
		return "", time.Time{}
	}
	return text, time.UnixMilli(ms)
}
