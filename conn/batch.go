package conn

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// maxRun bounds the calls in one run of a script, during which the server
// does nothing else.
const maxRun = 100

// batch is one write of many calls, and their replies.
type batch struct {
	calls    []*Call
	runs     [][]*Call // those that share a command; the first keeps its reply
	out      []byte
	replicas int  // what its WAIT asks for; 0 if it has none
	tracking bool // it starts with CLIENT TRACKING
}

// send writes w's batch.
func (p *pool) send(w *wire) error {
	c, b := p.node.client, &w.batch
	b.out, b.replicas, b.tracking = b.out[:0], 0, false
	if p.class == Tracked {
		if id := p.node.subscriber.listen(); id != 0 {
			b.out = resp.AppendCommand(b.out, "CLIENT", "TRACKING", "ON", "REDIRECT", strconv.FormatInt(id, 10))
			b.tracking = true
		}
	}
	b.group(c.mixKeys.Load())
	for _, run := range b.runs {
		b.out = appendRun(b.out, run)
	}

	w.used = time.Now()
	for _, call := range b.calls {
		call.Sent = w.used
		b.replicas = max(b.replicas, call.replicas)
	}
	if b.replicas > 0 {
		// WAIT covers the writes of its own connection. It gives up early, so
		// that a slow replica is not taken for a dead primary.
		limit := max(1, (c.config.Timeout / 6).Milliseconds())
		b.out = resp.AppendCommand(b.out, "WAIT", strconv.Itoa(b.replicas), strconv.FormatInt(limit, 10))
	}
	return w.write(w.used.Add(c.config.Timeout), b.out)
}

// group sorts the calls into runs.
func (b *batch) group(mixKeys bool) {
	for _, call := range b.calls {
		// Only the latest runs are tried, which keeps unlike calls linear.
		i, oldest := len(b.runs)-1, max(0, len(b.runs)-8)
		for i >= oldest && (len(b.runs[i]) == maxRun || !b.runs[i][0].shares(call, mixKeys)) {
			i--
		}
		if i < oldest {
			i = len(b.runs)
			b.runs = slices.Grow(b.runs, 1)[:i+1] // with the room that it had in earlier batches
		}
		b.runs[i] = append(b.runs[i], call)
	}
}

// shares reports whether next can join the script run that c begins.
func (c *Call) shares(next *Call, mixKeys bool) bool {
	return c.script != nil && c.script == next.script && !c.alone && !next.alone && c.asking == next.asking &&
		(mixKeys || c.key == next.key) && bytes.Equal(c.shared.bytes, next.shared.bytes)
}

func appendRun(out []byte, calls []*Call) []byte {
	first := calls[0]
	if first.asking {
		out = resp.AppendCommand(out, "ASKING")
	}
	if first.script == nil {
		return append(resp.AppendArray(out, first.args.count), first.args.bytes...)
	}
	keys, args := 0, first.shared.count
	for _, c := range calls {
		keys, args = keys+c.keys.count, args+c.args.count
	}
	out = resp.AppendArray(out, 3+keys+args)
	if first.bySource {
		out = resp.AppendBulk(resp.AppendBulk(out, "EVAL"), first.script.source)
	} else {
		out = resp.AppendBulk(resp.AppendBulk(out, "EVALSHA"), first.script.sha)
	}
	out = resp.AppendBulkInt(out, int64(keys))
	for _, c := range calls {
		out = append(out, c.keys.bytes...)
	}
	out = append(out, first.shared.bytes...)
	for _, c := range calls {
		out = append(out, c.args.bytes...)
	}
	return out
}

// receive reads the replies to w's batch, unless writing it failed with err, and
// ends its calls. It returns w, or nil if w is of no more use.
func (p *pool) receive(w *wire, err error) *wire {
	b := &w.batch
	defer func() {
		clear(b.calls)
		for i, run := range b.runs {
			clear(run)
			b.runs[i] = run[:0]
		}
		b.calls, b.runs = b.calls[:0], b.runs[:0]
	}()
	var acks resp.Value
	if err == nil {
		acks, err = b.read(w.in)
	}
	if err != nil {
		w.close()
		p.node.broke(w)
		p.abort(b.calls, err)
		return nil
	}
	if p.node.silentSince.Load() != nil {
		p.node.silentSince.Store(nil)
	}
	unconfirmed := p.node.client.confirm(b.replicas, acks)
	for _, r := range b.runs {
		p.deliver(w, r, unconfirmed)
	}
	return w
}

// read takes in every reply before any is believed, and returns WAIT's.
func (b *batch) read(in *resp.Reader) (acks resp.Value, err error) {
	next := func(wanted bool) (v resp.Value) {
		if wanted && err == nil {
			v, err = in.Read()
		}
		return v
	}
	if next(b.tracking).Kind == resp.Simple { // if that is denied, changes go unreported
		for _, call := range b.calls {
			call.Tracking = true
		}
	}
	for _, run := range b.runs {
		first := run[0]
		next(first.asking)
		first.Reply = next(true)
		if turnedAway(first.Reply) {
			err = first.Reply.Err()
		} else if err == nil && first.script != nil && !fits(first.Reply, run) {
			err = fmt.Errorf("%w: the reply does not fit the request", resp.ErrProtocol)
		}
	}
	acks = next(b.replicas > 0)
	if err == nil && in.Buffered() {
		err = fmt.Errorf("%w: a reply that nobody asked for", resp.ErrProtocol)
	}
	return acks, err
}

// fits reports whether reply is one that a [Script] may give to run.
func fits(reply resp.Value, run []*Call) bool {
	return reply.Kind == resp.Failure || reply.Kind == resp.Integer || len(reply.Elems) == len(run)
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
func (p *pool) deliver(w *wire, run []*Call, unconfirmed error) {
	whole := run[0].Reply
	if err := whole.Err(); err != nil && p.resend(run, err) {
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
			p.node.broke(w)
		case err == nil && call.key != "":
			p.node.well.Store(true)
			if call.replicas > 0 {
				err = unconfirmed
			}
		}
		call.end(reply, err)
	}
}

// resend reports whether it has queued again the calls of a refused run.
func (p *pool) resend(calls []*Call, err error) bool {
	c := p.node.client
	switch code := Code(err); {
	case code == "NOSCRIPT" && !calls[0].bySource:
		for _, call := range calls {
			call.bySource = true
		}
	case code == "MOVED" || code == "ASK":
		if p = c.redirect(p.node, calls, err); p == nil {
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
	p.push(calls...)
	return true
}
