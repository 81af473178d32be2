package conn

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// maxRun bounds the calls in one run of a script, during which the server
// does nothing else.
const maxRun = 100

// batch is one write of many calls, and their replies.
type batch struct {
	calls []*Call
	runs  [][]*Call // those that share a command; the first keeps its reply
	out   []byte

	view     *view // by which it is sent
	primary  *topology.Primary
	guard    *guard    // that primary's
	standing *standing // the guard's, when it was sent

	writes     bool // it has a grant or a renewal
	wait       wait
	checksTerm bool  // it ends with INFO
	redirect   int64 // the client that its CLIENT TRACKING names; 0 if it has none

	acks, info, tracking resp.Value // the replies to WAIT, INFO and CLIENT TRACKING
}

// send writes cn's batch, less the calls that are held back.
func (p *pool) send(cn *connection) error {
	c, b := p.node.client, &cn.batch
	b.out, b.writes, b.wait, b.checksTerm, b.redirect = b.out[:0], false, wait{}, false, 0
	if p.admit(cn); len(b.calls) == 0 {
		return nil
	}
	if p.class == Tracked {
		if id := p.node.subscriber.listen(); id != cn.tracksTo {
			if b.redirect, cn.tracksTo = id, 0; id != 0 {
				b.out = resp.AppendCommand(b.out, "CLIENT", "TRACKING", "ON", "REDIRECT", strconv.FormatInt(id, 10))
			}
		}
	}
	// A proxy that spreads keys may run a script on its first key's server.
	b.group(!c.splitKeys.Load() && (cn.server.Kind == "standalone" || b.view.Mode == Sentinel))
	for _, run := range b.runs {
		b.out = appendRun(b.out, run)
	}
	for _, call := range b.calls {
		call.Sent = cn.used
	}
	if b.writes {
		c.appendChecks(b, cn.used)
	}
	return cn.write(cn.used.Add(c.config.Timeout), b.out)
}

// group sorts the calls into runs.
func (b *batch) group(mixKeys bool) {
	for _, call := range b.calls {
		// Only the latest runs are tried, which keeps unlike calls linear.
		i, oldest := len(b.runs)-1, max(0, len(b.runs)-8)
		for i >= oldest && (!b.runs[i][0].shares(call, mixKeys) || len(b.runs[i]) == call.script.Limit) {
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

// read takes in every reply to the batch before any is believed.
func (b *batch) read(cn *connection) (err error) {
	next := func(wanted bool) (v resp.Value) {
		if wanted && err == nil {
			v, err = cn.read()
		}
		return v
	}
	b.tracking = next(b.redirect != 0)
	for _, run := range b.runs {
		first := run[0]
		next(first.asking)
		first.Reply = next(true)
		if err == nil && first.script != nil && !fits(first.Reply, run) {
			err = fmt.Errorf("%w: the reply does not fit the request", resp.ErrProtocol)
		}
	}
	next(b.wait.tests)
	next(b.wait.tests)
	b.acks = next(b.wait.replicas > 0)
	b.info = next(b.checksTerm)
	if err == nil && cn.in.Buffered() {
		err = fmt.Errorf("%w: a reply that nobody asked for", resp.ErrProtocol)
	}
	return err
}

// complete ends the calls of cn's batch, whose exchange ended with err. It
// returns cn, or nil if cn is of no more use.
func (p *pool) complete(cn *connection, err error) *connection {
	b := &cn.batch
	defer b.reset()
	if err != nil {
		cn.close()
		p.node.broke(cn)
		p.abort(b.calls, err)
		return nil
	}
	if len(b.calls) == 0 { // all were held back
		return cn
	}
	p.node.answered()
	if !p.near.Load() && time.Since(cn.used) < nearLimit {
		p.near.Store(true)
	}
	if b.redirect != 0 {
		if b.tracking.Kind == resp.Simple {
			cn.tracksTo = b.redirect
			cn.tracks.Store(true)
		}
		p.node.subscriber.tracked(cn.tracksTo != 0)
	}
	var unconfirmed error
	if b.writes {
		unconfirmed = p.node.client.judge(b, cn.used)
	}
	for _, run := range b.runs {
		p.deliver(cn, run, unconfirmed)
	}
	return cn
}

func (b *batch) reset() {
	clear(b.calls)
	for i, run := range b.runs {
		clear(run)
		b.runs[i] = run[:0]
	}
	b.calls, b.runs, b.view, b.primary, b.guard, b.standing = b.calls[:0], b.runs[:0], nil, nil, nil, nil
}

// fits reports whether reply is one that a [Script] may give to run.
func fits(reply resp.Value, run []*Call) bool {
	return reply.Kind == resp.Failure || reply.Kind == resp.Integer || len(reply.Elems) == len(run)
}

// deliver ends the calls of one run, or queues them again if it did not run.
func (p *pool) deliver(cn *connection, run []*Call, unconfirmed error) {
	whole := run[0].Reply
	if err := whole.Err(); err != nil {
		if cause := proxyFailure(whole); cause != nil {
			failAll(run, p.node.failed(cause))
			return
		}
		if p.resend(run, err) {
			return
		}
	}
	for i, call := range run {
		reply := whole
		if call.script != nil && reply.Kind == resp.Array {
			reply = reply.Elems[i]
		}
		err := reply.Err()
		switch code := Code(err); {
		case code == "READONLY" || code == "NOAUTH" || code == "REDIRECT":
			// The server was demoted, or the login ran out. A new connection
			// may reach the new primary, or log in with a new token.
			p.node.broke(cn)
		case err == nil:
			if call.key != "" && !p.node.healthy.Load() {
				p.node.healthy.Store(true)
			}
			if call.class.isConfirmed() {
				err = unconfirmed
			}
		}
		call.Tracking = call.class == Tracked && cn.tracksTo != 0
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
			c.splitKeys.Store(true)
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
