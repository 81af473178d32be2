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
	maxFlights = 4   // connections that one lane uses at once
	maxCalls   = 400 // calls in one flight

	// inlineLimit is how long a caller that can be cancelled blocks in a read.
	inlineLimit = 10 * time.Millisecond
	// idlePing is how often an idle connection is tested. Hosted servers drop
	// those that stay silent for minutes.
	idlePing = 30 * time.Second
	// fresh is how long after its last use the Retry lane trusts a connection.
	fresh = 50 * time.Millisecond
)

// lane carries one class of traffic to one node. Calls queue here, and leave
// in flights: one write of many calls, then their replies. Whatever arrives
// while the flights are out makes up the next one, so batches grow with load
// and nothing waits on a timer.
type lane struct {
	node *node
	kind Lane

	mu       sync.Mutex
	queue    []*Call
	idle     []*wire
	flights  int  // goroutines that are using a connection, or may
	boarding bool // one of them is about to take from the queue
}

func (l *lane) push(calls ...*Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, calls...)
	l.staffLocked()
}

// staffLocked sees to it that a queued call has a goroutine to take it.
func (l *lane) staffLocked() {
	// Watch has one connection, as the server forgets what a closed one watched.
	if len(l.queue) > 0 && !l.boarding && l.flights < maxFlights && (l.kind != Watch || l.flights == 0) {
		l.flights++
		l.boarding = true
		go l.drain()
	}
}

var laneLabel = pprof.WithLabels(context.Background(), pprof.Labels("holdfast", "lane"))

// drain flies what is queued, until nothing is.
func (l *lane) drain() {
	pprof.SetGoroutineLabels(laneLabel)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.boarding = false
	for len(l.queue) > 0 {
		w := l.takeLocked()
		if w == nil {
			// The calls stay queued, for another flight may be back first.
			l.mu.Unlock()
			w, err := l.node.dial()
			if err != nil {
				l.abort(nil, err)
			}
			l.mu.Lock()
			l.parkLocked(w)
			continue
		}
		// Small flights let the server run one while the callers prepare another.
		n := min(len(l.queue), max(maxRun, len(l.queue)/maxFlights), maxCalls)
		for n < len(l.queue) && l.queue[n].follows {
			n++
		}
		w.flight.calls = append(w.flight.calls, l.queue[:n]...)
		clear(l.queue[:n])
		l.queue = l.queue[n:]
		l.staffLocked()
		l.mu.Unlock()
		if w = l.land(w, l.launch(w)); n > maxRun/10 {
			runtime.Gosched() // so that the callers just answered can make the next flight
		}
		l.mu.Lock()
		l.parkLocked(w)
	}
	l.flights--
	l.queue = nil
}

// flyNow makes the flight on the caller's goroutine, if the lane is idle.
func (l *lane) flyNow(ctx context.Context, calls []*Call) bool {
	var w *wire
	l.mu.Lock()
	if l.kind == Work && l.flights == 0 {
		if w = l.takeLocked(); w != nil {
			l.flights++
		}
	}
	l.mu.Unlock()
	if w == nil {
		return false
	}
	w.flight.calls = append(w.flight.calls, calls...)
	err := l.launch(w)
	if err != nil || ctx.Done() == nil || w.await(w.used.Add(inlineLimit)) {
		l.finish(w, err)
	} else {
		go l.finish(w, nil) // so that the caller can watch its context
	}
	return true
}

// finish ends a flight that flyNow began.
func (l *lane) finish(w *wire, err error) {
	w = l.land(w, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parkLocked(w)
	l.flights--
	l.staffLocked()
}

// takeLocked returns the connection that was used last, or nil.
func (l *lane) takeLocked() *wire {
	for len(l.idle) > 0 {
		w := l.idle[len(l.idle)-1]
		l.idle = l.idle[:len(l.idle)-1]
		if w.era == l.node.era.Load() && (l.kind != Retry || time.Since(w.used) < fresh) {
			return w
		}
		w.close()
	}
	return nil
}

func (l *lane) parkLocked(w *wire) {
	if w != nil {
		l.idle = append(l.idle, w)
	}
}

// abort fails calls, and all that are queued behind them: those would wait a
// timeout for each flight ahead, only to meet the same fate.
func (l *lane) abort(calls []*Call, err error) {
	l.mu.Lock()
	queued := l.queue
	l.queue = nil
	l.mu.Unlock()
	l.node.client.resurvey()
	failAll(slices.Concat(calls, queued), l.node.noAnswer(err))
}

// keepAlive tests the connection that was used last, if it has been idle for
// long, and closes the others that have.
func (l *lane) keepAlive() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.idle) > 1 && time.Since(l.idle[0].used) >= idlePing {
		l.idle[0].close()
		l.idle = l.idle[1:]
	}
	if len(l.idle) == 1 && time.Since(l.idle[0].used) >= idlePing && l.kind != Retry {
		l.queue = append(l.queue, NewCommand(l.kind, "", "PING"))
		l.staffLocked()
	}
}
