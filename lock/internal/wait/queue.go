package wait

import (
	"container/list"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
)

// turn is how long a client may keep a mutex among its own callers.
const turn = lease.PassWindow

// queue holds one client's callers for one name. Room.mu guards it, and must be held
// for all its methods.
type queue struct {
	name
	room *Room

	waiting    list.List // of *Ticket, oldest first; a ticket is taken out while it asks
	asking     int
	limit      int       // how many may ask at once; 0 while the lock is taken to be busy
	askedAt    time.Time // when the oldest try in flight began, at the earliest
	hasOverdue bool      // a ticket may be waiting only for the next answer

	baton     *lease.Baton // left by a local holder for the first ticket
	handedOn  bool         // the last grant took over a local lease
	turnBegan time.Time

	last       error     // fault.ErrBusy, or why there is no answer; nil if there was room
	lastAt     time.Time // when that was learnt
	answeredAt time.Time // when Redis last said something that is worth waiting on
	failures   int       // in a row
	retryAt    time.Time // the end of the pause after the last of them

	listener
}

// queueNamed returns the queue with that name, which it makes if need be.
func (r *Room) queueNamed(n name) *queue {
	q := r.queues[n]
	if q == nil {
		q = &queue{name: n, room: r, limit: 1}
		r.queues[n] = q
		r.usersOf(n.key).Add(1)
	}
	return q
}

// dropIfUnused forgets a queue that has no callers.
func (q *queue) dropIfUnused() {
	if q.waiting.Len() == 0 && q.asking == 0 && q.room.queues[q.name] == q {
		q.stopListening()
		delete(q.room.queues, q.name)
		q.room.usersOf(q.key).Add(-1)
	}
}

func (q *queue) tickets(yield func(*Ticket) bool) {
	for e := q.waiting.Front(); e != nil && yield(e.Value.(*Ticket)); {
		e = e.Next()
	}
}

func (q *queue) first() *Ticket {
	if e := q.waiting.Front(); e != nil {
		return e.Value.(*Ticket)
	}
	return nil
}

// admit adds a new ticket.
func (q *queue) admit(t *Ticket, hasAsked bool) {
	if hasAsked {
		t.asking, t.heard = true, -1
		if q.messages == 0 {
			t.heard = 0
		}
		q.asking++
		return
	}
	isStale := q.lastAt.Before(t.began.Add(-fresh))
	isEmpty := q.waiting.Len() == 0 && q.asking == 0
	t.foundBusy = errors.Is(q.last, fault.ErrBusy) && q.limit == 0 && !(isEmpty && isStale)
	t.element = q.waiting.PushBack(t)
	// A caller that may give up must not be told an answer from well before it came.
	if isStale && (isEmpty || t.Wait != Forever && q.failures == 0) {
		q.limit = max(q.limit, 1)
		q.signalFirst()
	}
}

// mayAsk reports whether it is t's turn to try.
func (q *queue) mayAsk(t *Ticket) bool {
	switch {
	case q.first() != t:
		return false
	case q.baton != nil:
		return true
	case q.asking > 0 && q.waiting.Len() == 1 && q.isListening():
		return false // the last of the readers that waited ends their turn, so it must not overtake
	}
	return q.asking < q.limit
}

func (q *queue) signalFirst() {
	if t := q.first(); t != nil && q.mayAsk(t) {
		t.signal()
	}
}

func (q *queue) ask(t *Ticket) lease.Turn {
	q.waiting.Remove(t.element)
	t.element, t.asking, t.heard, t.hasBaton = nil, true, q.messages, q.baton != nil
	if q.asking++; q.asking == 1 {
		q.askedAt = time.Now()
	}
	turn := lease.Turn{Baton: q.baton, Waits: t.Wait > 0, Followed: q.waiting.Len() > 0}
	q.baton = nil
	q.signalFirst()
	return turn
}

// requeue puts a ticket that has asked back in its place.
func (q *queue) requeue(t *Ticket) {
	t.asking = false
	q.asking--
	for e := q.waiting.Front(); e != nil; e = e.Next() {
		if !e.Value.(*Ticket).began.Before(t.began) {
			t.element = q.waiting.InsertBefore(t, e)
			return
		}
	}
	t.element = q.waiting.PushBack(t)
}

// remove takes out a ticket that has the lock or has given up.
func (q *queue) remove(t *Ticket) {
	if t.asking {
		q.asking--
	} else {
		q.waiting.Remove(t.element)
	}
	t.asking, t.element = false, nil
	if q.waiting.Len() > 0 {
		q.signalFirst()
		return
	}
	if q.baton != nil {
		q.baton.Drop()
		q.baton = nil
	}
	if q.asking == 0 {
		q.retire()
	}
}

// granted takes the news that t has the lock, and that room more could enter.
func (q *queue) granted(t *Ticket, room int) {
	q.handedOn = t.hasBaton
	if room > 0 {
		q.answered(nil)
		q.limit = room
	} else {
		q.answered(fault.ErrBusy)
		// A message during the try is older than a grant to the only holder.
		q.awaitRelease(t, Forever, q.kind.Shared)
	}
	q.remove(t)
}

// missed takes the outcome of a try that did not get the lock.
func (q *queue) missed(t *Ticket, miss lease.Miss) {
	q.requeue(t)
	switch err := miss.Err; {
	case errors.Is(err, fault.ErrBusy):
		q.answered(fault.ErrBusy)
		q.holder = miss.ID
		q.awaitRelease(t, miss.Refusal.Stands, true)
	case errors.Is(err, lease.ErrAgain):
		if !t.hasBaton { // or else the lease is being released, and Room.Unlock says when
			q.limit = max(q.limit, 1)
		}
	case errors.Is(err, lease.ErrStale): // its own lease is to blame, so it fails alone
		q.limit = max(q.limit, 1)
		if t.staleness++; t.staleness > q.retries() {
			t.err = err
		}
	case fault.Quarantine(err) != nil:
		q.answered(err)
		q.pause(min(time.Until(fault.Quarantine(err).Until), q.kind.Poll))
	case fault.Deferred(err) && t.Wait > 0:
		q.answered(err)
		q.pause(retry.Pause(1, 0))
	case conn.Transient(err) || errors.Is(err, fault.ErrUnavailable):
		q.failed(miss)
	default:
		t.err = err
	}
	q.signalFirst()
}

// awaitRelease stops the tries until a message or the next poll. The lock is busy, and
// stays so for stands at most. A release during t's try may count as that message.
func (q *queue) awaitRelease(t *Ticket, stands time.Duration, heedsEarlier bool) {
	q.limit = 0
	if heedsEarlier && t.heard != q.messages {
		q.limit = 1
	}
	if t.overdue && q.waiting.Len() == 1 || q.waiting.Len() == 0 && !q.isListening() {
		return // nobody is left to wait
	}
	q.listen()
	q.pollWithin(stands)
}

// failed takes an outage. Tries that failed together count once. When the retries are
// spent, the callers that Redis has never answered leave.
func (q *queue) failed(miss lease.Miss) {
	now := time.Now()
	q.last, q.lastAt = miss.Err, now
	if q.limit > 0 || q.failures == 0 || !now.Before(q.retryAt) {
		q.failures++
		q.retryAt = now.Add(retry.Pause(q.failures, miss.Took))
	}
	q.pause(q.retryAt.Sub(now))
	for t := range q.tickets {
		if q.failures > q.retries() && !t.isPatient() {
			t.err = miss.Err
		}
		if t.err != nil || t.overdue {
			t.signal()
		}
	}
}

func (q *queue) retries() int {
	if q.quorum {
		return 0
	}
	return q.room.retry.Retries
}

// answered notes what Redis has said, and wakes the callers that wait only for that.
func (q *queue) answered(answer error) {
	now := time.Now()
	q.last, q.lastAt, q.answeredAt, q.askedAt, q.failures = answer, now, now, now, 0
	if q.hasOverdue && answer != nil {
		q.hasOverdue = false
		for t := range q.tickets {
			if t.overdue {
				t.signal()
			}
		}
	}
}

// lastKnown returns the last thing known about the lock. It is not fault.ErrBusy while a
// try goes unanswered, because an outage is never reported so.
func (q *queue) lastKnown() error {
	if q.asking > 0 && errors.Is(q.last, fault.ErrBusy) && time.Since(q.askedAt) > q.room.retry.Grace() {
		return conn.ErrNoAnswer
	}
	return q.last
}

// mayBeFree lets the first caller ask.
func (q *queue) mayBeFree() {
	q.messages++
	q.limit = max(q.limit, 1)
	q.signalFirst()
}

// offer leaves a finished lease for the first caller, and reports whether it did.
func (q *queue) offer(b *lease.Baton) bool {
	t := q.first()
	if t == nil || q.asking > 0 || q.baton != nil || !b.Suits(t.Terms) {
		return false
	}
	now := time.Now()
	if !q.handedOn {
		q.turnBegan = now.Add(-b.HeldFor())
	}
	if now.Sub(q.turnBegan) >= turn {
		return false
	}
	q.baton = b
	t.signal()
	return true
}
