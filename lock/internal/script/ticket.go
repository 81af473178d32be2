package script

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
)

// A ticket is ticketPrefix, then in hex a checksum, whether the hold has a note,
// and its ID. The checksum covers the lock's key, so a ticket that is garbled
// or for another lock is refused before anything is sent. It is no secret.
const (
	ticketPrefix = "hf1-"
	checksumSize = 8
)

// Ticket names a detached hold.
type Ticket struct {
	ID    ID
	Noted bool
}

// Format spells t for the lock at key.
func (t Ticket) Format(key string) string {
	body := yesOrNo(t.Noted) + " " + t.ID.String()
	return ticketPrefix + hex.EncodeToString(append(checksum(key, body), body...))
}

// ParseTicket reads a ticket, and reports whether it is one for the lock at key.
func ParseTicket(key, text string) (Ticket, bool) {
	text, prefixed := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), ticketPrefix)
	raw, err := hex.DecodeString(text)
	if !prefixed || err != nil || len(raw) < checksumSize {
		return Ticket{}, false
	}
	body := string(raw[checksumSize:])
	hasNote, field, _ := strings.Cut(body, " ")
	h, ok := parseHolder(field)
	return Ticket{h.ID, hasNote == yesOrNo(true)}, ok && string(raw[:checksumSize]) == string(checksum(key, body))
}

func checksum(key, body string) []byte {
	sum := sha1.Sum([]byte(body + "\x00" + key))
	return sum[:checksumSize:checksumSize]
}
