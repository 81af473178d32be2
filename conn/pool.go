package conn

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"time"
)

const (
	maxBatches = 4   // connections that one pool uses at once
	maxCalls   = 400 // calls in one batch

	// inlineLimit is how long a caller that can be cancelled blocks in a read.
	inlineLimit = 10 * time.Millisecond
	// idlePing is how often an idle connection is tested. Hosted servers drop
	// those that stay silent for minutes.
	idlePing = 30 * time.Second
	// fresh is how long after its last use the Fresh pool trusts a connection.
	fresh = 50 * time.Millisecond
)

// pool carries one class of traffic to one node. Calls queue here, and leave
// in batches: one write of many calls, then their replies. Whatever arrives
// while the batches are out makes up the next one, so batches grow with load
// and nothing waits on a timer.
type pool struct {
	node  *node
	class Class

	mu       sync.Mutex
	queue    []*Call
	idle     []*wire
	batches  int  // goroutines that are using a connection, or may
	starting bool // one of them is about to take from the queue
}

func (p *pool) push(calls ...*Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, calls...)
	p.startSenderLocked()
}

// startSenderLocked sees to it that a queued call has a goroutine to take it.
func (p *pool) startSenderLocked() {
	// Tracked has one connection, as the server forgets what a closed one watched.
	if len(p.queue) > 0 && !p.starting && p.batches < maxBatches && (p.class != Tracked || p.batches == 0) {
		p.batches++
		p.starting = true
		go p.drain()
	}
}

var poolLabel = pprof.WithLabels(context.Background(), pprof.Labels("holdfast", "pool"))

// drain sends what is queued, until nothing is.
func (p *pool) drain() {
	pprof.SetGoroutineLabels(poolLabel)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting = false
	for len(p.queue) > 0 {
		w := p.takeLocked()
		if w == nil {
			// The calls stay queued, for another batch may be back first.
			p.mu.Unlock()
			w, err := p.node.dial()
			if err != nil {
				p.abort(nil, err)
			}
			p.mu.Lock()
			p.putLocked(w)
			continue
		}
		// Small batches let the server run one while the callers prepare another.
		n := min(len(p.queue), max(maxRun, len(p.queue)/maxBatches), maxCalls)
		w.batch.calls = append(w.batch.calls, p.queue[:n]...)
		clear(p.queue[:n])
		p.queue = p.queue[n:]
		p.startSenderLocked()
		p.mu.Unlock()
		if w = p.receive(w, p.send(w)); n > maxRun/10 {
			runtime.Gosched() // so that the callers just answered can make the next batch
		}
		p.mu.Lock()
		p.putLocked(w)
	}
	p.batches--
	p.queue = nil
}

// sendInline does the exchange on the caller's goroutine, if the pool is idle.
func (p *pool) sendInline(ctx context.Context, call *Call) bool {
	var w *wire
	p.mu.Lock()
	if p.class <= Confirmed && p.batches == 0 {
		if w = p.takeLocked(); w != nil {
			p.batches++
		}
	}
	p.mu.Unlock()
	if w == nil {
		return false
	}
	w.batch.calls = append(w.batch.calls, call)
	err := p.send(w)
	if err != nil || ctx.Done() == nil || w.await(w.used.Add(inlineLimit)) {
		p.finish(w, err)
	} else {
		go p.finish(w, nil) // so that the caller can watch its context
	}
	return true
}

// finish ends a batch that sendInline began.
func (p *pool) finish(w *wire, err error) {
	w = p.receive(w, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.putLocked(w)
	p.batches--
	p.startSenderLocked()
}

// takeLocked returns the connection that was used last, or nil.
func (p *pool) takeLocked() *wire {
	for len(p.idle) > 0 {
		w := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if w.era == p.node.era.Load() && (p.class != Fresh || time.Since(w.used) < fresh) {
			return w
		}
		w.close()
	}
	return nil
}

func (p *pool) putLocked(w *wire) {
	if w != nil {
		p.idle = append(p.idle, w)
	}
}

// abort fails calls, and all that are queued behind them: those would wait a
// timeout for each batch ahead, only to meet the same fate.
func (p *pool) abort(calls []*Call, err error) {
	p.mu.Lock()
	queued := p.queue
	p.queue = nil
	p.mu.Unlock()
	now := time.Now()
	p.node.silentSince.CompareAndSwap(nil, &now)
	p.node.client.resurvey()
	failAll(slices.Concat(calls, queued), p.node.noAnswer(err))
}

// keepAlive tests the connection that was used last, if it has been idle for
// long, and closes the others that have.
func (p *pool) keepAlive() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 1 && time.Since(p.idle[0].used) >= idlePing {
		p.idle[0].close()
		p.idle = p.idle[1:]
	}
	if len(p.idle) == 1 && time.Since(p.idle[0].used) >= idlePing && p.class != Fresh {
		p.queue = append(p.queue, p.node.client.NewCommand(p.class, "", "PING"))
		p.startSenderLocked()
	}
}
