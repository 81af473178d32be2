package wait

import (
	"errors"
	"math"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// memory is how long a client uses the wait list after a sign that others want the lock.
	memory = time.Second
	// subscribeWait bounds how long a try waits for the subscription that the list needs.
	subscribeWait = 50 * time.Millisecond
	// headCheck is how soon after a release the client behind the head sees whether the head
	// has taken the lock. Normally the list has called it by then.
	headCheck = 250 * time.Millisecond
	// avoidance is how long a client goes without a list that Redis has refused.
	avoidance = 30 * time.Second
	// moveAvoidance is the same while the list's slot is moving, which is usually brief.
	moveAvoidance = 250 * time.Millisecond
)

// place is a queue's standing among other clients. It has two subscriptions. On its own
// channel, the wait list says when it nears the front. On the lock's channel, which it
// needs only from then on, holders announce their releases. A confirmation counts as a
// message, so nothing is missed before a subscription starts or while it is broken.
//
// A fair waiter has a queue to itself. Its own channel is that of Redisson's queue, and it
// has to do with the wait list only once it is first there.
type place struct {
	contendedUntil time.Time
	avoidUntil     time.Time

	hangUp      func()    // cancels the own channel; nil while that is not subscribed
	reachable   bool      // the own channel works, without which the list would drop us
	subscribeBy time.Time // until then, tries wait for it to work

	unlisten   func() // cancels the lock's channel; nil while that is not subscribed
	confirming bool   // that subscription has yet to be confirmed

	rank     int       // how many clients must be served first; 0 outside the list
	listed   bool      // the list may have our entry
	strayTry bool      // a try whose outcome we have not seen may add that entry again
	joinedAt time.Time // zero until a listed try is refused
	triedAt  time.Time // when the last listed try began

	turnEnds   time.Time // that of the turn which the list last gave
	hasBacklog bool      // callers were waiting when a short local hold last ended

	fairID   script.ID // a fair waiter's name, once it has been refused
	isQueued bool      // it is a fair waiter behind others

	news
}

// news is what a queue has heard since its last try began. Messages come on another
// connection than replies, so they can overtake a refusal that is older than they are.
type news struct {
	mustAsk  bool // it was told to
	released bool // a release was announced, after any grant that the list told of
	woken    bool // a message, and not just a confirmation, has told it to ask
	calledTo int  // the best rank that the list has told of
}

var noNews = news{calledTo: math.MaxInt}

func (q *queue) isListening() bool { return q.unlisten != nil }

func (q *queue) isContended() bool {
	return !q.contendedUntil.IsZero() && time.Now().Before(q.contendedUntil)
}

// usesList reports whether the queue's callers can wait in the list. Readers do not,
// since they take turns with writers.
func (q *queue) usesList() bool {
	waitsInLine := q.only == nil || q.only.waitsFairly()
	return q.kind.Listed && waitsInLine && !q.quorum && !time.Now().Before(q.avoidUntil)
}

// wantsList reports whether the next try is to go through the list.
func (q *queue) wantsList() bool {
	if q.kind.Ordered { // a poll only keeps its place in the queue, and must stay cheap
		return q.usesList() && (!q.isQueued || q.mustAsk)
	}
	return q.reachable && (q.listed || q.isContended() && !q.mayRetake())
}

// mayRetake reports whether the client's turn goes on. A lock that cannot pass from one local
// caller to the next is then taken again without the list. With short holds, that is much
// quicker than a new client for each.
func (q *queue) mayRetake() bool { return q.hasBacklog && time.Now().Before(q.turnEnds) }

// isToJoin reports whether a client that was refused outside the list must ask again, as soon
// as its turn is over, in order to join it. Otherwise a subscription's confirmation prompts that.
func (q *queue) isToJoin() bool {
	return !q.listed && (q.mayRetake() || !q.kind.Ordered && q.wantsList())
}

// nextPlace returns the Place and Waited of the try that is about to begin.
func (q *queue) nextPlace() (place string, waited time.Duration) {
	wanted := q.wantsList()
	q.news = noNews
	if !wanted {
		return "", 0
	}
	q.listed, q.triedAt = true, time.Now()
	if !q.joinedAt.IsZero() {
		waited = q.triedAt.Sub(q.joinedAt)
	}
	return q.room.id, waited
}

// refused takes a refusal of t, whose queue goes on waiting.
func (q *queue) refused(t *Ticket, miss lease.Miss) {
	q.rank = min(miss.Refusal.Rank, q.calledTo)
	q.isQueued = miss.Refusal.Queued
	if t.isListed {
		q.listed, q.strayTry = !q.isQueued, q.strayTry || q.asking > 0
	}
	if q.joinedAt.IsZero() && (t.isListed || q.kind.Ordered) {
		q.joinedAt = time.Now()
	}
	switch {
	case q.kind.Ordered:
		q.fairID = miss.ID
		q.subscribeOwn(script.FairChannel(q.key, miss.ID))
	case q.usesList():
		q.contendedUntil = time.Now().Add(memory)
		q.subscribeOwn(script.PlaceChannel(q.key, q.room.id))
		q.countOthers(miss.Refusal.Rank, t.isWoken)
	}
	// The client behind the head listens already, so that a hand-over needs no subscription.
	if q.rank <= 1 && !q.isQueued {
		q.listen()
	} else {
		q.stopListening()
	}
}

// served follows a grant by Redis, whose script has taken the client out of the list.
func (q *queue) served(t *Ticket) {
	if t.isListed {
		q.listed, q.rank, q.joinedAt = false, 0, time.Time{}
		q.calledTo = 0 // another try's refusal may be older than this, and its rank then void
		q.turnEnds = time.Now().Add(turn)
	}
}

// listFailed reports whether t's try may have failed because of the list, as when an ACL
// or a proxy refuses its keys, or their slot is moving. If so, the client goes without it.
func (q *queue) listFailed(t *Ticket, err error) bool {
	code := conn.Code(err)
	isRefusal := code != "" && code != "OOM" && !conn.Transient(err) && !errors.Is(err, fault.ErrUnavailable)
	if !t.isListed || !isRefusal && code != "TRYAGAIN" {
		return false
	}
	q.leaveList()
	if !q.kind.Ordered {
		q.unsubscribeOwn()
	}
	q.avoidUntil = time.Now().Add(avoidance)
	if !isRefusal {
		q.avoidUntil = time.Now().Add(moveAvoidance)
	}
	return true
}

// prepareToJoin subscribes a client whose release was heard, so that its next try goes
// behind those who heard it.
func (q *queue) prepareToJoin() {
	if q.hangUp == nil && q.isContended() && q.usesList() {
		q.subscribeOwn(script.PlaceChannel(q.key, q.room.id))
		q.subscribeBy = q.holdTriesFor(subscribeWait)
	}
}

func (q *queue) subscribeOwn(channel string) {
	if q.hangUp == nil {
		q.hangUp = q.room.retry.Conn.Listen(channel, q.called)
	}
}

func (q *queue) unsubscribeOwn() {
	if q.hangUp != nil {
		q.hangUp()
		q.hangUp, q.reachable = nil, false
	}
}

// called takes a message on the own channel.
func (q *queue) called(message string) {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	if q.hangUp == nil {
		return
	}
	q.reachable, q.subscribeBy = true, time.Time{}
	switch {
	case !q.hasCallers():
		if message != "" {
			q.leaveStray()
		}
	case message == script.CallFront:
		q.released = false
		q.moveUp(0)
	case message == script.CallNext:
		q.moveUp(1)
	case message != "" || !q.confirming || q.rank > 0: // or else the other confirmation follows
		q.woken = q.woken || message != ""
		q.mayBeFree()
	default:
		q.signalFirst()
	}
}

// moveUp takes the list's word that at most rank clients are ahead.
func (q *queue) moveUp(rank int) {
	q.calledTo = min(q.calledTo, rank)
	if q.rank > rank {
		q.rank = rank
		q.listen()
		q.pollWithin(Forever)
	}
}

func (q *queue) listen() {
	if !q.isListening() && !q.quorum {
		q.unlisten, q.confirming = q.room.retry.Conn.Listen(q.kind.LockChannel(q.key), q.announced), true
	}
}

func (q *queue) stopListening() {
	if q.isListening() {
		q.unlisten()
		q.unlisten, q.confirming = nil, false
	}
}

// announced takes a message on the lock's channel.
func (q *queue) announced(message string) {
	q.room.mu.Lock()
	defer q.room.mu.Unlock()
	q.confirming = false
	if !q.isListening() || q.releasing > 0 { // Room.Unlock tells the queue of its own release
		return
	}
	q.released = true
	switch {
	case q.rank == 0:
		if message != "" {
			q.woken = true
			q.payGap()
		}
		q.limit = max(q.limit, 1)
		q.signalFirst()
	case message != "" && q.limit == 0 && time.Until(q.dueAt) > headCheck:
		q.setTimer(headCheck, letAsk)
	}
}

// leaveList takes the client out of the list, so that nobody waits for it.
func (q *queue) leaveList() {
	if q.listed && (!q.kind.Ordered || q.fairID != script.ID{}) {
		q.sendLeave()
	}
	q.listed, q.rank, q.joinedAt = false, 0, time.Time{}
}

// leaveStray removes an entry that a try may have added after the client had left.
func (q *queue) leaveStray() {
	if q.strayTry {
		q.strayTry = false
		q.sendLeave()
	}
}

func (q *queue) sendLeave() {
	room := q.room
	if room.retry.Conn.Unreachable(q.key) > 0 {
		return // the list drops a client that is not subscribed
	}
	room.leaving++
	room.leftAt = time.Now()
	r := script.Request{Conn: room.retry.Conn, Kind: q.kind, Key: q.key, Place: room.id, ID: q.fairID}
	go r.Conn.Send(r.Leave(), func(*conn.Call) { // which may be called at once, and needs the mutex
		room.mu.Lock()
		defer room.mu.Unlock()
		room.leaving--
		if next := room.queues[q.name]; next != nil && next.listed {
			next.mayBeFree() // this may have overtaken a later caller's try
		}
	})
}
