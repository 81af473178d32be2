package conn

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

var (
	// ErrNoAnswer means that a call got no reply, or found no connection. If it
	// was sent, it may have run, or may still run.
	ErrNoAnswer = errors.New("no answer from Redis")

	// ErrUnconfirmed means that a call ran, but does not count: too few replicas
	// said in time that they have it, or the server may no longer be the primary.
	ErrUnconfirmed = errors.New("the write was not confirmed")

	// ErrEvicts means that a call was not sent, because of [Call.NoEviction].
	ErrEvicts = errors.New("the server can evict keys")

	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("client is closed")
)

// Why a connection is of no use.
var (
	errCredentials = errors.New("credentials")
	errHungUp      = errors.New("it hung up")
	errReplica     = resp.Error("READONLY the server is a replica")
	errStranger    = errors.New("the server there is not the primary that is known by this address")
	errIsSentinel  = errors.New("the server is a sentinel: write redis+sentinel://host/name")
	errNotCluster  = errors.New("the URL has several hosts, but they are not a cluster")
)

// outageError says why a node could not be used. It matches [ErrNoAnswer] even
// if the cause is a refusal, since a new login or certificate may end that.
type outageError struct {
	endpoint
	cause error
}

func (e *outageError) Error() string {
	server := "Redis"
	if e.sentinel {
		server = "the sentinel"
	}
	if isRefusal(e.cause) {
		return fmt.Sprintf("cannot use %s at %s: %v", server, e.addr, e.cause)
	}
	return fmt.Sprintf("no answer from %s at %s: %v", server, e.addr, e.cause)
}

func (e *outageError) Unwrap() []error { return []error{e.cause, ErrNoAnswer} }

// isRefusal reports whether a connection failed for a reason that is known.
func isRefusal(err error) bool {
	// By the text, since crypto/tls may not be linked, and has no type for an alert.
	text := err.Error()
	return Code(err) != "" || errors.Is(err, errCredentials) || isUnnamed(err) ||
		errors.Is(err, errIsSentinel) || errors.Is(err, errNotCluster) ||
		strings.Contains(text, "x509: ") || strings.Contains(text, "tls: ")
}

// isUnnamed reports whether err says that a server answers, but that the authority
// does not name it.
func isUnnamed(err error) bool {
	return errors.Is(err, errNoMajority) || errors.Is(err, errDisowned) || errors.Is(err, errManyServers)
}

// dialError returns what Dial reports for err: [Transient] only if trying again
// can help, and with a hint where TLS on one side only is the likely cause.
func dialError(err error, secure bool) error {
	var outage *outageError
	if !errors.As(err, &outage) {
		return err
	}
	var op *net.OpError
	switch cause := outage.cause; {
	case strings.Contains(cause.Error(), "does not look like a TLS handshake"):
		return fmt.Errorf("%w (use redis:// if the server has no TLS)", refusedError{outage})
	case containsAny(cause.Error(), "legacy Common Name", "not valid for any names", "any IP SANs"):
		return fmt.Errorf("%w (if it has no alternative names, add ?ssl_check_hostname=false to check only its issuer)", refusedError{outage})
	case isRefusal(cause) && (Code(cause) == "NOAUTH" || !Transient(cause)):
		return refusedError{outage}
	case isRefusal(cause), errors.As(cause, &op) && op.Op == "dial":
		return err
	case secure && (isTimeout(cause) || isHangUp(cause)):
		return fmt.Errorf("%w (use redis:// if the server has no TLS)", err)
	case !secure && (isHangUp(cause) || errors.Is(cause, resp.ErrProtocol)):
		return fmt.Errorf("%w (use rediss:// if the server has TLS)", err)
	}
	return err
}

// refusedError is an outageError that no retry will outlast.
type refusedError struct{ outage *outageError }

func (e refusedError) Error() string { return e.outage.Error() }
func (e refusedError) Unwrap() error { return e.outage.cause }

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// isHangUp reports whether the other side closed or reset an open connection.
func isHangUp(err error) bool {
	var op *net.OpError
	return errors.Is(err, io.EOF) || errors.As(err, &op) && (op.Op == "read" || op.Op == "write") && !isTimeout(err)
}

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
// the move or a cluster that is down, or was killed.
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
	if code != "ERR" && !strings.HasSuffix(code, ":") { // which is where in a script it was raised
		return code
	}
	if text := string(reply); containsAny(text, "non local key", "cluster is down", "killed by user") {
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
	if errors.As(err, new(refusedError)) {
		return false
	}
	switch Code(err) {
	case "LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "MISCONF", "NOAUTH", "UNBLOCKED",
		"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", "REDIRECT", Interrupted:
		return true
	}
	return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrUnconfirmed) || errors.As(err, new(*QuarantineError)) || isFull(err.Error())
}

// turnedAway reports whether v is no reply, but a server's reason for hanging
// up: it is full, or in protected mode.
func turnedAway(v resp.Value) bool {
	return v.Kind == resp.Failure && (isFull(v.Str) || strings.HasPrefix(v.Str, "DENIED "))
}

func isFull(text string) bool { return strings.HasPrefix(text, "ERR max number of clients") }

// proxyFailure returns an error if v is a proxy's word that its server did not
// answer. That has no [Code], since the command may have run.
func proxyFailure(v resp.Value) error {
	if v.Kind != resp.Failure {
		return nil
	}
	text := strings.ToLower(strings.TrimPrefix(v.Str, "ERR "))
	for _, start := range []string{
		"no upstream host", "upstream failure", "upstream protocol error", // Envoy
		"connection ", "broken pipe", "host is down", "no route to host", "network is unreachable", "operation timed out", // twemproxy
	} {
		if strings.HasPrefix(text, start) {
			return errors.New("the proxy says: " + v.Str)
		}
	}
	return nil
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
