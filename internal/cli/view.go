package cli

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/lock"
)

// lockView is a lock as --json prints it.
type lockView struct {
	Name string `json:"name"`
	// NameBytes is set for a name that is not UTF-8, which JSON cannot carry.
	NameBytes  []byte          `json:"name_base64,omitempty"`
	Locked     bool            `json:"locked"`
	State      state           `json:"state"`
	Kind       lock.Kind       `json:"kind,omitempty"`
	TTL        *int64          `json:"ttl_ms"` // null if it is free or never expires
	Evicted    bool            `json:"evicted,omitempty"`
	Permits    int             `json:"permits,omitempty"`
	Token      int64           `json:"token,omitempty"`
	Holders    []holderView    `json:"holders"`
	Waiting    int             `json:"waiting"` // a lower bound
	Queue      []string        `json:"queue"`
	Waiters    []string        `json:"waiters"`
	Quarantine *quarantineView `json:"quarantine,omitempty"`
}

type quarantineView struct {
	Reason string `json:"reason"`
	Until  string `json:"until"`
}

type holderView struct {
	ID        string `json:"id"`
	Host      string `json:"host,omitempty"`
	PID       int    `json:"pid,omitempty"`
	Count     int    `json:"count"`
	Weight    int    `json:"weight,omitempty"`
	Writer    bool   `json:"writer,omitempty"`
	State     state  `json:"state"`
	Since     string `json:"since,omitempty"`
	Note      string `json:"note,omitempty"`
	NoteBytes []byte `json:"note_base64,omitempty"` // as NameBytes
}

// state is what has become of a hold, or of all the holds of a lock.
type state string

const (
	stateFree     state = "free"
	stateHeld     state = "held"
	stateDetached state = "detached"
	stateRevoked  state = "revoked"
	stateFinished state = "finished"
)

func holderState(h lock.Holder) state {
	switch {
	case h.Finished:
		return stateFinished
	case h.Revoked:
		return stateRevoked
	case h.Detached:
		return stateDetached
	}
	return stateHeld
}

// lockState is the state of the holder that is furthest from its end.
func lockState(s lock.Status) state {
	if !s.Locked() {
		return stateFree
	}
	for _, state := range []state{stateHeld, stateDetached, stateRevoked, stateFinished} {
		if slices.ContainsFunc(s.Holders, func(h lock.Holder) bool { return holderState(h) == state }) {
			return state
		}
	}
	return stateHeld
}

// waiting is a lower bound. Redis knows each fair waiter, but of the others only
// their clients. Some of those are in the wait list, some listen for a release, and
// the first does both.
func waiting(s lock.Status) int { return max(len(s.Queue)+len(s.Waiters), s.Listeners) }

func newLockView(s lock.Status) lockView {
	v := lockView{
		Name: s.Name, NameBytes: unlessUTF8(s.Name), Locked: s.Locked(), State: lockState(s),
		Kind: s.Kind, Evicted: s.Evicted, Permits: s.Permits, Token: s.Token, Waiting: waiting(s),
		Holders: []holderView{}, Queue: append([]string{}, s.Queue...), Waiters: append([]string{}, s.Waiters...),
	}
	if q := s.Quarantine; q != nil {
		v.Quarantine = &quarantineView{q.Reason, timestamp(q.Until)}
	}
	if ms := s.TTL.Milliseconds(); s.Locked() && s.TTL >= 0 {
		v.TTL = &ms
	}
	for _, h := range s.Holders {
		v.Holders = append(v.Holders, holderView{
			ID: h.ID, Host: h.Host, PID: h.PID, Count: h.Count, Weight: h.Weight, Writer: h.Writer,
			State: holderState(h), Since: timestamp(h.Since), Note: h.Note, NoteBytes: unlessUTF8(h.Note),
		})
	}
	return v
}

func unlessUTF8(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// timestamp is empty for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// age compares the server's clock with this machine's, which may be behind it.
func age(h lock.Holder) string {
	if h.Since.IsZero() {
		return "-"
	}
	return max(time.Since(h.Since), 0).Round(time.Second).String()
}

// brief shortens a note for a line that has more to show.
func brief(note string) string {
	const most = 40
	if chars := strings.SplitN(note, "", most+1); len(chars) > most {
		return strings.Join(chars[:most-3], "") + "..."
	}
	return note
}

// table aligns rows of tab-separated cells.
func table(rows []string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, row)
	}
	_ = w.Flush() // a Builder cannot fail
	return b.String()
}

// cell shows a missing value as a dash, so that columns can be cut apart.
func cell[T string | int | int64](value T) string {
	var zero T
	if value == zero {
		return "-"
	}
	return word(fmt.Sprint(value))
}

func timeLeft(s lock.Status) string {
	if s.TTL < 0 {
		return "forever"
	}
	return rounded(s.TTL).String()
}

// rounded keeps the digits that a person wants to read.
func rounded(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= 10*time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Microsecond)
}

// who names a holder in a sentence. Java's holders have only an ID.
func who(h lock.Holder) string {
	if h.Host == "" {
		return word(h.ID)
	}
	return fmt.Sprintf("%s (pid %d)", word(h.Host), h.PID)
}

// fewHolders is as many as a message names.
const fewHolders = 3

// summary ends a sentence that begins "the lock is". It names at most so many holders.
func summary(s lock.Status, most int) string {
	if !s.Locked() {
		return string(stateFree)
	}
	if len(s.Holders) == 0 {
		return "held by holders whose key was deleted or evicted"
	}
	var names []string
	for _, h := range s.Holders {
		name := who(h)
		if h.Note != "" {
			name += " for " + word(brief(h.Note))
		}
		if state := holderState(h); state != stateHeld {
			name += " (" + string(state) + ")"
		}
		names = append(names, name)
	}
	return "held by " + some(names, most)
}

// some lists at most so many names, and counts the rest.
func some(names []string, most int) string {
	if more := len(names) - most; more > 0 {
		names = append(names[:most:most], fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}
