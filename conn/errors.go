package conn

import (
	"errors"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

var (
	// ErrNoAnswer means that a call got no reply. If it was sent, it may have
	// run, or may still run.
	ErrNoAnswer = errors.New("no answer from Redis")

	// ErrUnconfirmed means that a call ran on the primary, but that too few
	// replicas said in time that they have it.
	ErrUnconfirmed = errors.New("replicas did not confirm the write")

	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("client is closed")
)

// Interrupted is the [Code] for a script that, part way through, met a slot on
// the move or a cluster that is down.
const Interrupted = "INTERRUPTED"

// Code returns the code of the server's error in err, such as "NOPERM", or ""
// if there is none.
func Code(err error) string {
	if err == nil {
		return ""
	}
	var reply resp.Error
	if !errors.As(err, &reply) {
		return ""
	}
	code, _, _ := strings.Cut(string(reply), " ")
	if code != "ERR" && !strings.Contains(code, "user_script") {
		return code
	}
	if text := string(reply); strings.Contains(text, "non local key") || strings.Contains(text, "cluster is down") {
		return Interrupted
	}
	// Inside a script, Redis 6.2 puts the code after a preamble.
	for word := range strings.FieldsSeq(string(reply)) {
		switch word = strings.TrimPrefix(word, "-"); word {
		case "READONLY", "OOM", "WRONGTYPE", "NOREPLICAS", "MISCONF":
			return word
		}
	}
	return "ERR"
}

// Transient reports whether err is an outage, which sending again may outlast,
// and not a refusal.
func Transient(err error) bool {
	switch Code(err) {
	case "LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "NOAUTH", "UNBLOCKED",
		"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", Interrupted:
		return true
	}
	return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrUnconfirmed)
}

// turnedAway reports whether v is no reply, but a full server hanging up.
func turnedAway(v resp.Value) bool { return strings.HasPrefix(v.Str, "ERR max number of clients") }
