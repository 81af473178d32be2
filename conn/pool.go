package conn

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

const (
	maxCalls = 400 // calls in one batch
	// usualCalls is a batch's size until the queue is long, so that the server can
	// run one batch while the callers prepare another.
	usualCalls = 64

	// While n batches are out to a server that can answer within nearLimit, another
	// needs n² times smallBatch calls. Fewer wait for maxDelay at most.
	smallBatch = 16
	nearLimit  = 400 * time.Microsecond
	maxDelay   = 5 * time.Millisecond

	// idlePing is how often an idle connection is tested. Hosted servers drop
	// those that stay silent for minutes.
	idlePing = 30 * time.Second
	// fresh is how long after its last use the Fresh pool trusts a connection.
	fresh = 50 * time.Millisecond
)

// maxBatches is how many connections a pool of each class uses at once. The server
// forgets what a closed connection tracked, so that pool has one.
var maxBatches = [classes]int{Plain: 8, Confirmed: 8, Priority: 4, Fresh: 4, Tracked: 1}

// pool carries one class of traffic to one node. Calls queue here, and leave
// in batches: one write of many calls, then their replies. Whatever arrives
// while the batches are out makes up the next one, so batches grow with load.
type pool struct {
	node  *node
	class Class

	mu       sync.Mutex
	queue    []*Call
	idle     []*connection
	batches  int  // goroutines that are using a connection, or may
	starting bool // one of them is about to take from the queue
	timing   bool // endDelay is due

	// near is set by any exchange that takes less than nearLimit. Only one that has
	// the pool to itself clears it, since load slows the others.
	near atomic.Bool

	borrowed atomic.Bool // see connect
}

func (p *pool) push(calls ...*Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, calls...)
	p.startSenderLocked()
}

// startSenderLocked sees to it that a queued call has a goroutine to take it. A
// few calls to a near server wait for a batch that is out, since one write of
// many costs both sides far less than many writes of one.
func (p *pool) startSenderLocked() {
	if p.class > Confirmed || len(p.queue) >= smallBatch*p.batches*p.batches || !p.near.Load() {
		p.addSenderLocked()
	} else if len(p.queue) > 0 && !p.timing {
		p.timing = true
		time.AfterFunc(maxDelay, p.endDelay)
	}
}

// endDelay keeps a batch that hangs from holding up the calls behind it.
func (p *pool) endDelay() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timing = false
	p.addSenderLocked()
}

func (p *pool) addSenderLocked() {
	if len(p.queue) > 0 && !p.starting && p.batches < maxBatches[p.class] {
		p.batches++
		p.starting = true
		go p.drain()
	}
}

// drain sends what is queued, until nothing is.
func (p *pool) drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting = false
	for len(p.queue) > 0 {
		cn := p.takeReadyLocked()
		if cn == nil {
			// The calls stay queued, for another batch may be back first.
			p.mu.Unlock()
			cn, err := p.prepare()
			if err != nil {
				p.abort(nil, err)
			}
			p.mu.Lock()
			p.putLocked(cn)
			continue
		}
		n := min(len(p.queue), max(usualCalls, len(p.queue)/maxBatches[p.class]), maxCalls)
		cn.batch.calls = append(cn.batch.calls, p.queue[:n]...)
		if clear(p.queue[:n]); n == len(p.queue) {
			p.queue = p.queue[:0] // with its room
		} else {
			p.queue = p.queue[n:]
		}
		p.startSenderLocked()
		p.mu.Unlock()
		err := p.send(cn)
		if err == nil {
			err = cn.batch.read(cn)
		}
		if cn = p.complete(cn, err); n > 1 {
			runtime.Gosched() // so that the callers just answered can make the next batch
		}
		p.mu.Lock()
		p.putLocked(cn)
	}
	p.batches--
	p.queue = nil
}

// sendInline does the exchange on the caller's goroutine, if the pool is idle.
func (p *pool) sendInline(ctx context.Context, call *Call) bool {
	var cn *connection
	p.mu.Lock()
	if p.class <= Confirmed && p.batches == 0 {
		if cn = p.takeReadyLocked(); cn != nil {
			p.batches++
		}
	}
	p.mu.Unlock()
	if cn == nil {
		return false
	}
	cn.batch.calls = append(cn.batch.calls, call)
	err := p.send(cn)
	done := err != nil
	// The call must end even if ctx does, or if one of its methods panics.
	defer func() {
		if done {
			p.finishInline(cn, err)
		} else {
			go func() { p.finishInline(cn, cn.readAgain(cn.used.Add(p.node.client.config.Timeout))) }()
		}
	}()
	if !done {
		done, err = cn.readUnlessCancelled(ctx)
	}
	return true
}

func (p *pool) finishInline(cn *connection, err error) {
	p.near.Store(time.Since(cn.used) < nearLimit)
	cn = p.complete(cn, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.putLocked(cn)
	p.batches--
	p.startSenderLocked()
}

// readiness is what a pool needs before it can send.
type readiness uint8

const (
	sendable   readiness = iota
	notPrimary           // its calls must be routed again
	needsView            // a refresh
	needsProbe           // news of its primary, which a new connection brings
)

func (p *pool) readiness(v *view, primary *topology.Primary, now time.Time) readiness {
	switch {
	case primary == nil:
		return notPrimary
	case v.isStale(now):
		return needsView
	case primary.Dialled.IsZero():
		return needsProbe
	}
	return sendable
}

// takeReadyLocked returns a connection on which a batch may be sent now, or
// nil. The batch is bound to the view that says so.
func (p *pool) takeReadyLocked() *connection {
	v, now := p.node.client.view.Load(), time.Now()
	primary := v.primaryOf(p.node)
	if p.readiness(v, primary, now) != sendable {
		return nil
	}
	for cn := p.takeLocked(); cn != nil; cn = p.takeLocked() {
		switch {
		case !cn.leadsTo(primary):
		case p.class != Fresh || now.Sub(cn.used) < fresh:
			cn.used, cn.batch.view, cn.batch.primary, cn.batch.guard = now, v, primary, v.guards[slices.Index(v.nodes, p.node)]
			return cn
		case len(p.idle) == 0: // it is kept as a spare, in case no dial succeeds
			p.putLocked(cn)
			return nil
		}
		cn.close()
	}
	return nil
}

// prepare removes one reason why takeReadyLocked gave nothing. If that is the
// lack of a connection, it returns one.
func (p *pool) prepare() (*connection, error) {
	c := p.node.client
	giveUp := time.After(c.config.Timeout + answerWait)
	for waited := false; ; waited = true {
		v := c.view.Load()
		switch state := p.readiness(v, v.primaryOf(p.node), time.Now()); {
		case c.ctx.Err() != nil:
			return nil, ErrClosed
		case state == notPrimary:
			for _, call := range p.takeQueue() {
				if call.key == "" && v.Mode == Cluster { // it was for this node alone
					call.end(resp.Value{}, p.node.failed(errStranger))
				} else {
					c.Send(call, nil)
				}
			}
			return nil, nil
		case state == sendable && waited:
			return nil, nil
		case state != needsView && p.class == Tracked: // which others need more
			return p.node.dialPrimary()
		case state != needsView:
			return p.connect()
		case !waited:
			c.requestRefresh()
		}
		select {
		case <-v.replaced:
		case <-c.ctx.Done():
		case <-giveUp:
			return nil, errors.New("the deployment's layout could not be refreshed in time")
		}
	}
}

// connect returns a connection for p. The first for Plain calls may be the idle one
// of the Confirmed pool, which spares a process that takes one lock a dial.
func (p *pool) connect() (*connection, error) {
	if p.class == Plain && !p.borrowed.Swap(true) {
		if cn := p.node.pools[Confirmed].take(); cn != nil {
			return cn, nil
		}
	}
	return p.node.connect()
}

// take returns the connection that was used last, or nil.
func (p *pool) take() *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.takeLocked()
}

func (p *pool) takeLocked() *connection {
	for len(p.idle) > 0 {
		cn := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if cn.breaks == p.node.breaks.Load() {
			return cn
		}
		cn.close()
	}
	return nil
}

func (p *pool) putLocked(cn *connection) {
	if cn != nil {
		p.idle = append(p.idle, cn)
	}
}

// offer gives the pool a connection that a refresh has used. One that was dialled
// only to see where the address leads takes the place of the oldest, so that they
// do not pile up.
func (p *pool) offer(cn *connection, dialled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if dialled && len(p.idle) > 0 {
		p.idle[0].close()
		p.idle = p.idle[1:]
	}
	p.putLocked(cn)
}

func (p *pool) takeQueue() []*Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	queued := p.queue
	p.queue = nil
	return queued
}

// abort fails calls, and all that are queued behind them: those would wait a
// timeout for each batch ahead, only to meet the same fate.
func (p *pool) abort(calls []*Call, cause error) {
	err := p.node.failed(cause)
	p.node.client.requestRefresh()
	failAll(slices.Concat(calls, p.takeQueue()), err)
}

// keepAlive closes the connections that have been idle for long, but tests one
// if it may be needed again.
func (p *pool) keepAlive(needed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].used) >= idlePing {
		if len(p.idle) == 1 && (needed && p.class != Fresh || p.class == Plain) {
			if needed { // or else refreshes keep it busy
				p.queue = append(p.queue, p.node.client.NewCommand(Plain, "", "PING"))
				p.startSenderLocked()
			}
			return
		}
		p.idle[0].close()
		p.idle = p.idle[1:]
	}
}
