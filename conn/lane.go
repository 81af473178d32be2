package conn

import (
	"context"
	"runtime/pprof"
	"slices"
	"sync"
	"time"
)

const (
	maxFlights = 4   // connections that one lane uses at once
	maxCalls   = 400 // calls in one flight

	// fresh is how long after its last use the Retry lane trusts a connection.
	fresh = 50 * time.Millisecond
)

// lane carries one class of traffic to one node. Calls queue here, and leave
// in flights: one write of many calls, then their replies. Whatever arrives
// while the flights are out makes up the next one, so batches grow with load
// and nothing waits on a timer.
type lane struct {
	node  *node
	kind  Lane
	limit int

	mu       sync.Mutex
	queue    []*Call
	idle     []*wire
	flights  int  // goroutines that are using a connection, or may
	boarding bool // one of them is about to take from the queue
}

func (l *lane) init(n *node, kind Lane) {
	l.node, l.kind, l.limit = n, kind, maxFlights
	if kind == Watch {
		l.limit = 1 // the server forgets what a closed connection watched
	}
}

func (l *lane) push(calls ...*Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, calls...)
	l.staffLocked()
}

// staffLocked sees to it that a queued call has a goroutine to take it.
func (l *lane) staffLocked() {
	if len(l.queue) > 0 && !l.boarding && l.flights < l.limit {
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
		n := min(len(l.queue), maxCalls)
		w.flight.calls = append(w.flight.calls, l.queue[:n]...)
		clear(l.queue[:n])
		if n < len(l.queue) {
			l.queue = l.queue[n:]
		} else {
			l.queue = l.queue[:0]
		}
		l.staffLocked()
		l.mu.Unlock()
		w = l.land(w, l.launch(w))
		l.mu.Lock()
		l.parkLocked(w)
	}
	l.flights--
	if cap(l.queue) > maxCalls {
		l.queue = nil
	}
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
	if err != nil || ctx.Done() == nil {
		l.finish(l.land(w, err))
		return true
	}

	stop := context.AfterFunc(ctx, w.interrupter())
	if w.in.Await() != nil && ctx.Err() != nil {
		// The caller leaves. The reply is still wanted, to know what to undo.
		w.disarm(stop)
		go func() {
			l.finish(l.land(w, w.conn.SetReadDeadline(w.used.Add(l.node.client.config.Timeout))))
		}()
		return true
	}
	landed := l.land(w, nil)
	w.disarm(stop)
	l.finish(landed)
	return true
}

// interrupter returns a function that makes a blocked read of w return.
func (w *wire) interrupter() func() {
	if w.interrupt == nil {
		w.interrupted = make(chan struct{}, 1)
		w.interrupt = func() {
			_ = w.conn.SetReadDeadline(time.Unix(1, 0))
			w.interrupted <- struct{}{}
		}
	}
	return w.interrupt
}

// disarm makes sure that an interruption cannot hit w's next read.
func (w *wire) disarm(stop func() bool) {
	if !stop() {
		<-w.interrupted
	}
}

// finish ends a flight that flyNow began.
func (l *lane) finish(w *wire) {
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

// pingIdle tests the connections that have been idle for long.
func (l *lane) pingIdle() {
	var stale []*wire
	l.mu.Lock()
	for len(l.idle) > 0 && time.Since(l.idle[0].used) >= idlePing {
		stale, l.idle = append(stale, l.idle[0]), l.idle[1:]
	}
	l.mu.Unlock()
	for _, w := range stale {
		if w.era != l.node.era.Load() || l.kind == Retry {
			w.close()
			continue
		}
		w.used = time.Now()
		if _, err := w.exchange(w.used.Add(l.node.client.config.Timeout), "PING"); err != nil {
			w.close()
			l.node.broke(w)
			continue
		}
		l.mu.Lock()
		l.parkLocked(w)
		l.mu.Unlock()
	}
}
