package wait

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/retry"
)

const (
	// turn is how long a client may keep a mutex among its own callers.
	turn = 5 * time.Millisecond
	// loneTurn is how long if it knows of no other client that wants the mutex.
	loneTurn = lease.PassWindow
	// linger is how long an empty queue goes on listening, for the next caller.
	linger = 10 * time.Millisecond
)

// queue holds one client's callers for one name. Room.mu guards it, and must be held
// for all its methods.
type queue struct {
	name
	room *Room

	waiting    list.List // of *Ticket, oldest first; a ticket is taken out while it asks
	arrivals   uint64
	asking     int
	askedFor   int       // the permits that those tries ask for, or else 1 each
	limit      int       // how many may be asked for at once; 0 while the lock is taken to be busy
	askedAt    time.Time // when the oldest try in flight began, at the earliest
	hasOverdue bool      // a ticket may be waiting only for the next answer

	baton     *lease.Baton // left by a local holder for the first ticket
	handedOn  bool         // the last grant took over a local lease
	turnBegan time.Time
	releasing int // local holders whose release is under way

	last       error     // fault.ErrBusy, or why there is no answer; nil if there was room
	lastAt     time.Time // when that was learnt
	answeredAt time.Time // when Redis last said something that is worth waiting on
	failures   int       // in a row
	retryAt    time.Time // the end of the pause after the last of them

	tidyTimer *time.Timer
	tidyAt    time.Time // zero unless that timer is set

	place
	poller
	gaps
}

// queueNamed returns the queue with that name, which it makes if need be.
func (r *Room) queueNamed(n name) *queue {
	q := r.queues[n]
	if q == nil {
		q = &queue{name: n, room: r, limit: 1}
		q.news = noNews
		r.queues[n] = q
		r.usersOf(n.key).Add(1)
	}
	return q
}

func (q *queue) hasCallers() bool { return q.waiting.Len() > 0 || q.asking > 0 }

// retire follows the departure of the last caller. A queue that is listening goes on for
// a moment.
func (q *queue) retire() {
	q.leaveList()
	if q.isListening() && q.only == nil && !q.room.closed.Load() {
		q.tidyWithin(linger)
	} else {
		q.tidy()
	}
}

// tidy makes a queue that has no callers forget what it knows of the lock. It drops the
// queue once contention is over too.
func (q *queue) tidy() {
	if q.hasCallers() || q.room.queues[q.name] != q {
		return
	}
	q.stopListening()
	q.stopPolling()
	q.limit, q.last, q.lastAt, q.failures = 1, nil, time.Time{}, 0
	if q.isContended() && !q.room.closed.Load() {
		q.tidyWithin(time.Until(q.contendedUntil))
		return
	}
	q.leaveStray()
	q.unsubscribeOwn()
	if q.tidyTimer != nil {
		q.tidyTimer.Stop()
	}
	delete(q.room.queues, q.name)
	q.room.usersOf(q.key).Add(-1)
}

func (q *queue) tidyWithin(d time.Duration) {
	at := time.Now().Add(d)
	if !q.tidyAt.IsZero() && !at.Before(q.tidyAt) {
		return
	}
	q.tidyAt = at
	if q.tidyTimer != nil {
		q.tidyTimer.Reset(d)
		return
	}
	q.tidyTimer = time.AfterFunc(d, func() {
		q.room.mu.Lock()
		defer q.room.mu.Unlock()
		q.tidyAt = time.Time{}
		q.tidy()
	})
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
	if hasAsked { // nobody wanted the name when it came, so its arrival stays 0
		q.beginTry(t)
		return
	}
	q.arrivals++
	t.arrival = q.arrivals
	q.prepareToJoin()
	isStale := t.isNewsStale()
	isEmpty := !q.hasCallers()
	t.foundBusy = errors.Is(q.last, fault.ErrBusy) && q.limit == 0 && (!isEmpty || !isStale)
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
	case q.limit == 0 || q.areTriesHeld():
		return false
	case q.asking == 0:
		return true
	case q.waiting.Len() == 1 && q.isListening() && !q.kind.Listed:
		return false // the last of the readers that waited ends their turn, so it must not overtake
	}
	return q.askedFor+t.weight() <= q.limit
}

func (q *queue) signalFirst() {
	if t := q.first(); t != nil && q.mayAsk(t) {
		t.signal()
	}
}

func (q *queue) ask(t *Ticket) lease.Turn {
	q.waiting.Remove(t.element)
	t.element, t.hasBaton = nil, q.baton != nil
	if q.beginTry(t); q.asking == 1 {
		q.askedAt = time.Now()
	}
	turn := lease.Turn{Baton: q.baton, Waits: t.Wait > 0, Followed: q.waiting.Len() > 0}
	if q.baton == nil {
		turn.Woken = q.woken
		turn.Place, turn.Waited = q.nextPlace()
	}
	t.isListed, t.isWoken, q.baton = turn.Place != "", turn.Woken, nil
	q.signalFirst()
	return turn
}

func (q *queue) beginTry(t *Ticket) {
	t.asking = true
	q.asking++
	q.askedFor += t.weight()
}

func (q *queue) endTry(t *Ticket) {
	t.asking = false
	q.asking--
	q.askedFor -= t.weight()
}

// requeue puts a ticket that has asked back in its place.
func (q *queue) requeue(t *Ticket) {
	q.endTry(t)
	for e := q.waiting.Front(); e != nil; e = e.Next() {
		if t.goesBefore(e.Value.(*Ticket)) {
			t.element = q.waiting.InsertBefore(t, e)
			return
		}
	}
	t.element = q.waiting.PushBack(t)
}

// remove takes out a ticket that has the lock or has given up.
func (q *queue) remove(t *Ticket) {
	if t.asking {
		q.endTry(t)
	} else {
		q.waiting.Remove(t.element)
	}
	t.element = nil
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
	if q.handedOn = t.hasBaton; !t.hasBaton {
		q.served(t)
		q.endGaps()
	}
	if room > 0 {
		q.answered(nil)
		q.limit = room
	} else {
		q.answered(fault.ErrBusy)
		if !q.kind.Shared { // a message during the try is older than a grant to the only holder
			q.news = noNews
		}
		if q.waiting.Len() > 0 || q.asking > 1 { // another try's caller may leave, and a new one come
			q.listen()
		}
		q.awaitRelease(Forever)
	}
	q.remove(t)
}

// missed takes the outcome of a try that did not get the lock.
func (q *queue) missed(t *Ticket, miss lease.Miss) {
	wasSent := miss.Took > 0 || errors.Is(miss.Err, lease.ErrStale)
	t.mayHaveField = !errors.Is(miss.Err, fault.ErrBusy) && (t.mayHaveField || wasSent)
	q.requeue(t)
	switch err := miss.Err; {
	case errors.Is(err, fault.ErrBusy):
		askedAt := slices.MaxFunc([]time.Time{q.askedAt, t.began}, time.Time.Compare)
		q.answered(fault.ErrBusy)
		if q.quorum { // a round may wait for slow members long after one has refused
			q.lastAt = askedAt
		}
		if isLeaving := t.overdue && q.waiting.Len() == 1 && q.asking == 0; !isLeaving {
			q.refused(t, miss)
		}
		q.awaitRelease(miss.Refusal.Stands)
		if q.isToJoin() {
			q.setTimer(time.Until(q.turnEnds), letAsk)
		} else if left := time.Until(q.avoidUntil); left > 0 && left <= moveAvoidance {
			q.lookWithin(left, letAsk) // a probe would not rejoin the list
		}
	case q.listFailed(t, err):
		q.limit = max(q.limit, 1)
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
// stays so for stands at most. A message that came during the last try counts.
func (q *queue) awaitRelease(stands time.Duration) {
	q.limit = 0
	if t := q.first(); q.mustAsk || q.released && q.rank == 0 || t != nil && t.mayHaveField {
		q.limit = 1
	}
	if q.isListening() || q.hangUp != nil || q.quorum { // or else nobody is left to wait
		q.pollWithin(stands)
	}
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

// lastKnown returns the last thing known about the lock. It is not fault.ErrBusy while
// Redis is not answering, because an outage is never reported so.
func (q *queue) lastKnown() error {
	isUnanswered := q.asking > 0 && time.Since(q.askedAt) > q.room.retry.Grace()
	isAway := !q.quorum && q.room.retry.Conn.Unreachable(q.key) > 0
	if errors.Is(q.last, fault.ErrBusy) && (isUnanswered || isAway) {
		return conn.ErrNoAnswer
	}
	return q.last
}

// mayBeFree lets the first caller ask.
func (q *queue) mayBeFree() {
	q.mustAsk = true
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
	if held := now.Sub(q.turnBegan); held >= loneTurn || held >= turn && now.Before(q.contendedUntil) {
		return false
	}
	q.baton = b
	t.signal()
	return true
}
