package cli

import (
	"fmt"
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
	NameBytes []byte       `json:"name_base64,omitempty"`
	Locked    bool         `json:"locked"`
	Kind      lock.Kind    `json:"kind,omitempty"`
	TTL       *int64       `json:"ttl_ms"` // null if it is free or never expires
	Permits   int          `json:"permits,omitempty"`
	Token     int64        `json:"token,omitempty"`
	Holders   []holderView `json:"holders"`
	Queue     []string     `json:"queue"`
}

type holderView struct {
	ID     string `json:"id"`
	Host   string `json:"host,omitempty"`
	PID    int    `json:"pid,omitempty"`
	Count  int    `json:"count"`
	Writer bool   `json:"writer,omitempty"`
}

func newLockView(s lock.Status) lockView {
	v := lockView{
		Name: s.Name, Locked: s.Locked(), Kind: s.Kind, Permits: s.Permits, Token: s.Token,
		Holders: []holderView{}, Queue: append([]string{}, s.Queue...),
	}
	if !utf8.ValidString(s.Name) {
		v.NameBytes = []byte(s.Name)
	}
	if ms := s.TTL.Milliseconds(); s.Locked() && s.TTL >= 0 {
		v.TTL = &ms
	}
	for _, h := range s.Holders {
		v.Holders = append(v.Holders, holderView{ID: h.ID, Host: h.Host, PID: h.PID, Count: h.Count, Writer: h.Writer})
	}
	return v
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

// holders names the first few of a lock's holders.
func holders(s lock.Status) string {
	const most = 3
	var names []string
	for _, h := range s.Holders[:min(most, len(s.Holders))] {
		names = append(names, who(h))
	}
	if more := len(s.Holders) - most; more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}
