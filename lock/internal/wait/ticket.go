package wait

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// fresh is how long before a caller came an answer may be, and still be given to it.
const fresh = 100 * time.Millisecond

// Request is what one caller waits for.
type Request struct {
	Terms *lease.Terms
	Wait  time.Duration // how long it waits for a busy lock
	// Alone means that it must not queue behind other callers, or go by their answers,
	// because it builds on a hold that they may be waiting for.
	Alone bool
	// Quorum means that each try is a round of votes, whose members do their own retries.
	// It polls, because its own failed rounds are announced like any release.
	Quorum bool
}

// Ticket is one caller's wait. It implements lease.Waiter. Its methods are for that
// caller's goroutine alone, except for Abandoned.
type Ticket struct {
	Request
	room  *Room
	users *atomic.Int32 // set while it is counted there, for a try without a queue
	began time.Time     // set from the start for a quorum, or if Wait has an end
	*entry
}

// entry is a Ticket's state in a queue. Room.mu guards it.
type entry struct {
	queue   *queue
	element *list.Element // nil while it asks, and once it has left
	arrival uint64        // its order in the queue
	wake    chan struct{}
	expired <-chan time.Time // fires at the end of its wait

	// mayHaveField means that a try may have been granted unseen. Only this ticket can
	// find that out, and until it does the lock is busy for everyone.
	mayHaveField bool

	asking    bool
	hasBaton  bool  // its current try takes over a local lease
	isWoken   bool  // that try answers a message
	isListed  bool  // that try goes through the wait list
	foundBusy bool  // it joined others that were waiting for a busy lock
	overdue   bool  // it leaves as soon as there is an answer to give it
	staleness int   // grants that came too late to use
	err       error // why it must leave
	lastKnown error // about the lock, when its context ended
}

// Join returns a ticket for a caller. Leave must follow.
func (r *Room) Join(request Request) *Ticket {
	t := &Ticket{Request: request, room: r}
	if request.Quorum || request.Wait != Forever && request.Wait != 0 {
		t.began = time.Now()
	}
	return t
}

// Next implements lease.Waiter.
func (t *Ticket) Next(ctx context.Context, last lease.Miss) (lease.Turn, error) {
	r := t.room
	if last.Err == nil && t.maySkipQueue() {
		return lease.Turn{Waits: t.Wait > 0}, nil
	}
	cancelled := ctx.Err()

	r.mu.Lock()
	defer r.mu.Unlock()
	if t.entry == nil {
		t.enter(last.Err != nil)
	}
	q := t.queue
	if last.Err != nil {
		q.missed(t, last)
	}
	for {
		if cancelled != nil {
			t.lastKnown = t.known() // which leaving may make the queue forget
			t.leaveLocked()
			return lease.Turn{}, cancelled
		}
		if err := t.reasonToLeave(); err != nil {
			t.leaveLocked()
			return lease.Turn{}, err
		}
		if q.mayAsk(t) {
			return q.ask(t), nil
		}
		cancelled = t.sleep(ctx)
	}
}

func (t *Ticket) sharesQueue() bool { return !t.Alone && t.Wait > 0 && !t.Terms.Kind.Ordered }

func (t *Ticket) waitsFairly() bool { return !t.Alone && t.Wait > 0 && t.Terms.Kind.Ordered }

func (t *Ticket) weight() int { return max(t.Terms.Weight, 1) }

// goesBefore reports whether t is to ask before other.
func (t *Ticket) goesBefore(other *Ticket) bool {
	if t.mayHaveField != other.mayHaveField {
		return t.mayHaveField
	}
	return t.arrival < other.arrival
}

// maySkipQueue reports whether the first try can go at once, because it passes nobody.
func (t *Ticket) maySkipQueue() bool {
	if t.room.closed.Load() {
		return false
	}
	users := t.room.usersOf(t.Terms.Key)
	if !t.sharesQueue() {
		return !t.waitsFairly() || users.Load() == 0 || !t.room.isContended(nameOf(t.Terms, false))
	}
	if users.CompareAndSwap(0, 1) {
		t.users = users
	}
	return t.users != nil
}

// enter puts t in its queue, either as one that waits or as one that has just asked.
func (t *Ticket) enter(hasAsked bool) {
	n := nameOf(t.Terms, t.Quorum)
	if !t.sharesQueue() {
		n.only = t
	}
	if t.began.IsZero() {
		t.began = time.Now()
	}
	t.entry = &entry{queue: t.room.queueNamed(n), wake: make(chan struct{}, 1), overdue: t.Wait == 0}
	if t.Wait != Forever && t.Wait != 0 {
		t.expired = time.After(t.Wait - time.Since(t.began))
	}
	t.queue.admit(t, hasAsked)
	t.uncount()
}

func (t *Ticket) uncount() {
	if t.users != nil {
		t.users.Add(-1)
		t.users = nil
	}
}

// isPatient reports whether t waits through outages. It does once Redis has answered it,
// or has answered another caller on its behalf.
func (t *Ticket) isPatient() bool { return t.foundBusy || !t.queue.answeredAt.Before(t.began) }

// isNewsStale reports whether the queue last heard of the lock well before t came.
func (t *Ticket) isNewsStale() bool { return t.queue.lastAt.Before(t.began.Add(-fresh)) }

// known returns the last thing known about the lock, but no stale refusal to a caller that
// may give up. The lock may have been freed since, or Redis may have gone away.
func (t *Ticket) known() error {
	last := t.queue.lastKnown()
	if errors.Is(last, fault.ErrBusy) && t.Wait != Forever && t.isNewsStale() {
		return nil
	}
	return last
}

func (t *Ticket) reasonToLeave() error {
	switch {
	case t.room.closed.Load():
		return conn.ErrClosed
	case t.err != nil:
		return t.err
	case t.overdue && t.isPatient() && !t.isNewsStale():
		return t.known()
	}
	return nil
}

// sleep lets go of the Room's mutex until the queue has news, the wait is over or ctx
// ends. It returns ctx's error.
func (t *Ticket) sleep(ctx context.Context) error {
	isOver := t.overdue
	t.queue.hasOverdue = t.queue.hasOverdue || isOver
	t.room.mu.Unlock()
	defer func() {
		t.room.mu.Lock()
		t.overdue = isOver
	}()
	select {
	case <-t.wake:
	case <-t.expired:
		isOver = true
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (t *Ticket) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Granted implements lease.Waiter.
func (t *Ticket) Granted(room int) {
	if t.entry != nil {
		t.room.mu.Lock()
		defer t.room.mu.Unlock()
		t.queue.granted(t, room)
	}
}

// Abandoned implements lease.Waiter. The try may have reached Redis after the client had
// left the wait list, and joined it again.
func (t *Ticket) Abandoned(id script.ID) {
	t.room.mu.Lock()
	defer t.room.mu.Unlock()
	if t.entry == nil || !t.isListed {
		return
	}
	q := cmp.Or(t.room.queues[t.queue.name], t.queue)
	q.fairID, q.strayTry = id, true
	if !q.hasCallers() {
		q.leaveStray()
	}
}

// Leave ends the wait, whatever its outcome.
func (t *Ticket) Leave() {
	t.uncount()
	if t.entry != nil {
		t.room.mu.Lock()
		defer t.room.mu.Unlock()
		t.leaveLocked()
	}
}

func (t *Ticket) leaveLocked() {
	q := t.queue
	if !t.asking && t.element == nil {
		return // it has the lock, or has left already
	}
	// The next caller must ask for itself if it may need fewer permits, or if the client is
	// about to give up its place in the list.
	if q.first() == t && (t.weight() > 1 || q.listed && q.waiting.Len() == 1) {
		q.limit = max(q.limit, 1)
	}
	q.remove(t)
}

// Explain adds the last thing known about the lock to err, if that is ctx's own error.
func (t *Ticket) Explain(ctx context.Context, err error) error {
	if t.entry == nil || ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	t.room.mu.Lock()
	last := cmp.Or(t.lastKnown, t.known())
	t.room.mu.Unlock()
	return fault.Interrupted(ctx, last)
}
