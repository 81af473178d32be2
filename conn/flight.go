package conn

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// maxRun bounds the calls in one run of a script, during which the server
// does nothing else.
const maxRun = 100

// flight is one write of many calls, and their replies.
type flight struct {
	calls    []*Call
	runs     [][]*Call // those that share a command; the first keeps its reply
	out      []byte
	replicas int  // what its WAIT asks for; 0 if it has none
	tracking bool // it starts with CLIENT TRACKING
}

// launch writes w's flight.
func (l *lane) launch(w *wire) error {
	c, f := l.node.client, &w.flight
	f.out, f.replicas, f.tracking = f.out[:0], 0, false
	if l.kind == Watch {
		if id := l.node.subscriber.listen(); id != 0 {
			f.out = resp.AppendCommand(f.out, "CLIENT", "TRACKING", "ON", "REDIRECT", strconv.FormatInt(id, 10))
			f.tracking = true
		}
	}
	mixKeys, cluster := c.mixKeys.Load(), c.Mode() == Cluster
	for rest := f.calls; len(rest) > 0; {
		n := 1
		for n < min(len(rest), maxRun) && rest[0].shares(rest[n], mixKeys) {
			n++
		}
		f.out = appendRun(f.out, rest[:n], cluster)
		f.runs, rest = append(f.runs, rest[:n]), rest[n:]
	}

	w.used = time.Now()
	for _, call := range f.calls {
		call.Sent = w.used
		f.replicas = max(f.replicas, call.replicas)
	}
	if f.replicas > 0 {
		// WAIT covers the writes of its own connection. It gives up early, so
		// that a slow replica is not taken for a dead primary.
		limit := max(1, (c.config.Timeout / 6).Milliseconds())
		f.out = resp.AppendCommand(f.out, "WAIT", strconv.Itoa(f.replicas), strconv.FormatInt(limit, 10))
	}
	return w.write(w.used.Add(c.config.Timeout), f.out)
}

// shares reports whether next can join the script run that c begins.
func (c *Call) shares(next *Call, mixKeys bool) bool {
	return c.script != nil && c.script == next.script && !c.alone && !next.alone &&
		c.asking == next.asking && (mixKeys || c.key == next.key)
}

func appendRun(out []byte, calls []*Call, cluster bool) []byte {
	first := calls[0]
	if first.asking {
		out = resp.AppendCommand(out, "ASKING")
	}
	if first.script == nil {
		return append(resp.AppendArray(out, first.nargs), first.args...)
	}
	keys, args := 0, 0
	for _, c := range calls {
		keys, args = keys+c.Keys, args+c.nargs
	}
	out = resp.AppendArray(out, 4+keys+args)
	if first.bySource {
		out = resp.AppendBulk(resp.AppendBulk(out, "EVAL"), first.script.source)
	} else {
		out = resp.AppendBulk(resp.AppendBulk(out, "EVALSHA"), first.script.sha)
	}
	out = resp.AppendBulkInt(out, int64(keys))
	for _, c := range calls {
		out = append(out, c.keys...)
	}
	if cluster {
		out = resp.AppendBulk(out, "cluster")
	} else {
		out = resp.AppendBulk(out, "single")
	}
	for _, c := range calls {
		out = append(out, c.args...)
	}
	return out
}

// land reads the replies to w's flight, unless writing it failed with err, and
// ends its calls. It returns w, or nil if w is of no more use.
func (l *lane) land(w *wire, err error) *wire {
	f := &w.flight
	defer func() {
		clear(f.calls)
		clear(f.runs)
		f.calls, f.runs = f.calls[:0], f.runs[:0]
	}()
	var acks resp.Value
	if err == nil {
		acks, err = f.read(w.in)
	}
	if err != nil {
		w.close()
		l.node.broke(w)
		l.abort(f.calls, err)
		return nil
	}
	unconfirmed := l.node.client.confirm(f.replicas, acks)
	for _, r := range f.runs {
		l.deliver(w, r, unconfirmed)
	}
	return w
}

// read takes in every reply before any is believed, and returns WAIT's.
func (f *flight) read(in *resp.Reader) (acks resp.Value, err error) {
	next := func(wanted bool) (v resp.Value) {
		if wanted && err == nil {
			v, err = in.Read()
		}
		return v
	}
	next(f.tracking) // if that is denied, changes go unreported
	for _, run := range f.runs {
		first := run[0]
		next(first.asking)
		first.Reply = next(true)
		if turnedAway(first.Reply) {
			err = first.Reply.Err()
		} else if err == nil && first.script != nil && first.Reply.Kind != resp.Failure && len(first.Reply.Elems) != len(run) {
			err = fmt.Errorf("%w: the reply does not fit the request", resp.ErrProtocol)
		}
	}
	acks = next(f.replicas > 0)
	if err == nil && in.Buffered() {
		err = fmt.Errorf("%w: a reply that nobody asked for", resp.ErrProtocol)
	}
	return acks, err
}

// confirm judges the reply to a WAIT for so many replicas.
func (c *Client) confirm(replicas int, acks resp.Value) error {
	err := acks.Err()
	switch {
	case acks.Int >= int64(replicas):
		return nil
	case err == nil:
		err = fmt.Errorf("%d of %d answered in time", acks.Int, replicas)
	case c.config.Replicas == 0 && denied(err):
		c.noWait.Store(true)
		c.warnOnce("WAIT is denied, so a failover can lose a lock", err)
		return nil
	}
	c.resurvey()
	return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
}

// denied reports whether err says that a command is not to be had here. WAIT
// on a server that has just been demoted is refused too, but only for now.
func denied(err error) bool {
	return !Transient(err) && !strings.Contains(err.Error(), "replica instances")
}

// deliver ends the calls of one run, or queues them again if it did not run.
func (l *lane) deliver(w *wire, run []*Call, unconfirmed error) {
	whole := run[0].Reply
	if err := whole.Err(); err != nil && l.resend(run, err) {
		return
	}
	for i, call := range run {
		reply := whole
		if call.script != nil && reply.Kind == resp.Array {
			reply = reply.Elems[i]
		}
		err := reply.Err()
		switch code := Code(err); {
		case code == "READONLY" || code == "NOAUTH":
			// The server was demoted, or the login ran out. A new connection
			// may reach the new primary, or log in with a new token.
			l.node.broke(w)
		case err == nil && call.key != "":
			l.node.well.Store(true)
			if call.replicas > 0 {
				err = unconfirmed
			}
		}
		call.end(reply, err)
	}
}

// resend reports whether it has queued again the calls of a refused run.
func (l *lane) resend(calls []*Call, err error) bool {
	c := l.node.client
	switch code := Code(err); {
	case code == "NOSCRIPT" && !calls[0].bySource:
		for _, call := range calls {
			call.bySource = true
		}
	case code == "MOVED" || code == "ASK":
		if l = c.redirect(l.node, calls, err); l == nil {
			return false
		}
	case len(calls) > 1 && (!Transient(err) || code == "TRYAGAIN"):
		// One key can spoil a run: it is forbidden, or it is in another slot
		// behind a proxy that looks like one server.
		if code == "CROSSSLOT" {
			c.mixKeys.Store(false)
		}
		for _, call := range calls {
			call.alone = true
		}
	default:
		return false
	}
	l.push(calls...)
	return true
}
