package conn

import (
	"errors"
	"fmt"
	"strings"
	"time"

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

// QuarantineError means that a call was not sent, because its primary may have
// lost writes that others still rely on.
type QuarantineError struct {
	Reason string
	Until  time.Time
}

func (e *QuarantineError) Error() string {
	return fmt.Sprintf("in quarantine for %v more: %s", max(0, time.Until(e.Until)).Round(time.Millisecond), e.Reason)
}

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
	if err == nil {
		return false
	}
	switch Code(err) {
	case "LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "NOAUTH", "UNBLOCKED",
		"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", Interrupted:
		return true
	}
	var quarantine *QuarantineError
	return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrUnconfirmed) || errors.As(err, &quarantine)
}

// turnedAway reports whether v is no reply, but a full server hanging up.
func turnedAway(v resp.Value) bool { return strings.HasPrefix(v.Str, "ERR max number of clients") }
