package lock

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
	"github.com/holdfast/holdfast/watchdog"
)

// waiter is one call of Lock, while it is in a queue.
type waiter struct {
	hold  *hold
	outer *hold // that a reader is nested in, if any
	waits bool  // it is not a TryLock

	queue *queue
	place *list.Element
	wake  chan struct{} // look at the turn again
	since int           // the queue's refusals that came before its time

	call     *conn.Call // its acquire, while that is out
	handed   bool       // that call went with a release
	leftover bool       // Redis may have something of its, to be removed
	err      error      // why it must leave

	founded queue // the queue, if it was the first to come
}

// acquire waits in the lock's queue, and asks Redis whenever it is at the head
// and there is reason to. If it returns nil, h's lease has started.
func (h *hold) acquire(ctx context.Context, wait time.Duration, outer *hold) (err error) {
	c, began := h.mutex.client, time.Now()
	w := &waiter{wake: make(chan struct{}, 1)}
	w.hold, w.outer, w.waits = h, outer, wait > 0
	if err := w.join(); err != nil {
		return err
	}
	defer func() { w.leave(ctx, began, err == nil) }()

	var overdue <-chan time.Time
	for {
		call, unsent, err := w.turn()
		if err != nil {
			return err
		}
		if call != nil {
			if unsent {
				c.conn.Start(ctx, call)
			}
			if !call.Wait(ctx) {
				return ctx.Err()
			}
			if w.judge(call) {
				return nil
			}
		} else {
			if overdue == nil && w.waits && wait <= maxLease {
				overdue = time.After(max(wait-time.Since(began), 10*time.Millisecond))
			}
			select {
			case <-w.wake:
			case <-ctx.Done():
			case <-overdue:
				overdue = nil
			}
		}
		if err := cmp.Or(ctx.Err(), w.verdict(time.Since(began) >= wait)); err != nil {
			return err
		}
	}
}

// turn returns the call that w is to wait for, or nil if it is to sleep.
func (w *waiter) turn() (call *conn.Call, unsent bool, err error) {
	q, c := w.queue, w.queue.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case w.call != nil:
		return w.call, false, nil
	case w.err != nil:
		return nil, false, w.err
	case q.head() == w && q.due:
		return w.askLocked(false), true, nil
	}
	return nil, false, nil
}

func (w *waiter) askLocked(handed bool) *conn.Call {
	w.queue.due, w.queue.putOff = false, false // a message from now on may be news
	w.call, w.handed = w.acquireRequest(), handed
	return w.call
}

// judge acts on the outcome of w's acquire. Only here is a lock granted.
func (w *waiter) judge(call *conn.Call) (granted bool) {
	h, q, c := w.hold, w.queue, w.queue.client
	reply, sent, err := call.Reply, call.Sent, call.Err
	busy := isBusy(reply)
	if err == nil && !busy {
		if err = h.grant(reply, sent); err == nil {
			return true
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	w.leftover = w.leftover || w.leaves(call)
	w.call = nil
	call.Free()
	switch {
	case busy && !w.waits:
		w.err = ErrBusy
	case busy:
		q.refusedLocked(h, time.Duration(min(-reply.Int, millis(poll)))*time.Millisecond)
	case conn.Transient(err) || errors.Is(err, watchdog.ErrStale):
		q.failedLocked(err, sent, w.waits)
	default:
		w.err = err
	}
	return false
}

func isBusy(reply resp.Value) bool { return reply.Kind == resp.Integer && reply.Int < 0 }

// leaves reports whether an acquire that granted nothing may have left
// something in Redis. Unknown is not no.
func (w *waiter) leaves(call *conn.Call) bool {
	if isBusy(call.Reply) {
		return w.waits && w.hold.mutex.kind.tracks
	}
	return !call.Sent.IsZero()
}

// grant starts h's lease, if reply is a grant.
func (h *hold) grant(reply resp.Value, sent time.Time) (err error) {
	if h.mutex.fenced {
		h.token, err = strconv.ParseInt(reply.Str, 10, 64)
	}
	if err != nil || !h.mutex.fenced && (reply.Kind != resp.Integer || reply.Int != 0) {
		return errReply
	}
	return h.mutex.client.dog.Start(&h.lease, h, sent)
}

// verdict is w's error if its wait is over. It is nil while there is no answer
// to go by, since only Redis can say that the lock is busy.
func (w *waiter) verdict(over bool) error {
	q, c := w.queue, w.queue.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !over || !w.told() || w.call != nil || w.err != nil:
		return nil
	case q.busy:
		return ErrBusy
	}
	return q.err
}

// told reports whether Redis has said busy to w, or to the head on its behalf.
func (w *waiter) told() bool { return w.queue.refusals > w.since }

// leave takes w out of its queue. Unless it was granted the lock, what it may
// have left in Redis is removed.
func (w *waiter) leave(ctx context.Context, began time.Time, granted bool) {
	c := w.queue.client
	c.mu.Lock()
	w.queue.removeLocked(w, granted)
	undo := !granted && (w.leftover || w.call != nil)
	if granted {
		c.holds++
		if h := w.hold; h.owner != nil && c.owned[h.ownedKey()] == nil {
			c.owned[h.ownedKey()] = h
		}
		c.waitTime.Observe(time.Since(began))
		w.call.Free()
	} else if undo {
		c.releases++
	}
	c.attempts--
	c.changed.Broadcast()
	c.mu.Unlock()
	if undo {
		c.briefly(ctx, w.undo)
	}
}

// undo waits for an acquire that is still out, since a release could overtake it.
func (w *waiter) undo() {
	if w.call != nil && w.call.Wait(context.Background()) && !w.leftover && !w.leaves(w.call) {
		w.queue.client.endRelease()
		return
	}
	w.hold.releaseLater()
}

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
