package machine

import (
	"errors"
	"time"
)

// ErrBusy is the answer that another owner has the lock.
var ErrBusy = errors.New("lock is busy")

const (
	// fresh is how long before an attempt joined an answer may be, and still be
	// given to it.
	fresh = 100 * time.Millisecond
	// pollGrid makes the polls of a client's queues fall together, in one batch.
	pollGrid = 250 * time.Millisecond
	// trackedPoll is the poll of a key whose changes the server reports.
	trackedPoll = 30 * time.Second
	// linger is how long an empty queue stays subscribed, for the next waiter.
	linger = 10 * time.Millisecond
)

// QueueState says whether a queue may ask Redis.
type QueueState uint8

// The states.
const (
	Ready     QueueState = iota // the lock may be free: attempts ask, as far as there is room
	Waiting                     // it is busy: until a message or the next poll
	Backoff                     // Redis is away, or too many clients listen: until a set time
	Offering                    // a local holder is done, and its lease passes to the next that joins
	Releasing                   // a local holder's release is under way
	Yielding                    // it was released, and other clients go first
	Retired                     // the queue is empty, and takes no more events
)

// Rules are a queue's fixed settings.
type Rules struct {
	Retries int           // failures in a row that an attempt with no answer bears
	Poll    time.Duration // the longest wait between two looks at the lock
	Crowd   int           // about how many clients listen. Each release wakes them all, so any more poll.
	Shared  bool          // several may hold the lock
	Probes  bool          // the lock is free if its key is absent
	Private bool          // no second attempt will join
}

// Queue holds one client's attempts at one lock, in order of arrival. Only as
// many ask Redis as may get in; the others go by their answers.
type Queue[C any] struct {
	rules Rules
	state QueueState
	line  line[C]

	room    int // how many may ask at once while it is Ready
	asking  int
	overdue int

	last      error         // ErrBusy, or why there is no answer; nil if there was room
	lastAt    time.Duration // when that was learnt
	repliedAt time.Duration // when Redis last said anything that is worth waiting on
	failures  int           // in a row
	closed    error         // why nobody may wait any more

	due       time.Duration // when to look again, unless it is Ready
	emptyAt   time.Duration
	probedAt  time.Duration // Never until the first probe
	messages  int
	listening bool
	turns     turns
}

// NewQueue returns an empty queue.
func NewQueue[C any](rules Rules) Queue[C] {
	return Queue[C]{rules: rules, room: 1, lastAt: -Never, repliedAt: -Never, probedAt: Never}
}

// State returns where q stands.
func (q *Queue[C]) State() QueueState { return q.state }

// Last returns the last thing known: [ErrBusy], why Redis gave no answer, or nil.
func (q *Queue[C]) Last() error { return q.last }

// step is the handling of one event.
type step[C any] struct {
	*Queue[C]
	now     time.Duration
	event   Event[C]
	effects Effects[C]
}

// Step takes one event.
func (q *Queue[C]) Step(now time.Duration, e *Event[C]) Effects[C] {
	s := step[C]{Queue: q, now: now, event: *e}
	// Another event may have ended the attempt since its caller last looked.
	if q.state != Retired && (e.Attempt == nil || e.Attempt.state <= Asking) {
		s.handle()
		s.answerOverdue()
		s.dispatch()
	}
	s.effects.Needs = s.needs()
	return s.effects
}

func (s *step[C]) handle() {
	switch a := s.event.Attempt; s.event.Kind {
	case Joined:
		s.join(a)
	case Woke:
	case Expired:
		s.expire(a)
	case Cancelled:
		s.cancel(a)
	case Granted, Refused, Deferred, Failed, Stale, Repeat, Rejected:
		s.takeAnswer(a)
	case Message:
		s.messages++
		s.hear()
	case Changed:
		s.changed()
	case Alarm:
		s.alarm()
	case Probed:
		s.probed()
	case Unlocking:
		s.unlocking()
	case Vacating:
		s.vacating()
	case Released:
		s.released()
	case Closed:
		s.closed = s.event.Err
	}
	if s.closed != nil {
		s.failWhere(func(*Attempt[C]) bool { return true }, s.closed)
	}
}

func (s *step[C]) join(a *Attempt[C]) {
	if s.line.head == nil && s.lastAt < s.now-fresh {
		s.ready()
	}
	a.joined, a.foundBusy = s.now, errors.Is(s.last, ErrBusy) && (s.line.head != nil || s.state != Ready)
	s.line.push(a)
	s.markIfOverdue(a)
	if s.state == Offering && s.now < s.due && s.canInherit(s.line.head) {
		s.pass(s.line.head)
	}
}

// expire never gives an attempt an answer from well before it joined.
func (s *step[C]) expire(a *Attempt[C]) {
	s.markIfOverdue(a)
	if !s.canAnswer(a) && s.failures == 0 {
		s.ready()
	}
}

// cancel lets the next attempt ask in place of one that was to.
func (s *step[C]) cancel(a *Attempt[C]) {
	if a.state == Asking {
		s.asking--
	}
	s.fail(a, s.event.Err)
}

func (s *step[C]) takeAnswer(a *Attempt[C]) {
	e := &s.event
	s.asking--
	s.line.requeue(a)
	s.markIfOverdue(a)
	a.residue = a.residue || e.Residue
	switch e.Kind {
	case Granted:
		s.granted(a)
	case Refused:
		s.refused(a)
	case Deferred:
		s.reply(e.Err)
		s.sleep(Backoff, s.now+min(e.Stands, s.rules.Poll))
	case Failed:
		s.failed()
	case Stale: // its own lease is to blame, so it fails alone
		if a.staleness++; a.staleness > s.rules.Retries {
			s.fail(a, e.Err)
		}
	case Rejected:
		s.fail(a, e.Err)
	}
}

func (s *step[C]) granted(a *Attempt[C]) {
	s.finish(a, Holding)
	s.turns.ahead = 0
	if s.event.Room > 0 {
		s.reply(nil)
		s.state, s.room = Ready, s.event.Room
		return
	}
	s.reply(ErrBusy)
	s.wait(Never)
	// What was heard meanwhile is older than a grant to the only holder.
	if s.rules.Shared && a.heard != s.messages {
		s.ready()
	}
}

func (s *step[C]) refused(a *Attempt[C]) {
	s.reply(ErrBusy)
	switch {
	case s.state == Releasing:
	case s.surplus(s.event.Listeners):
		s.listening = false
		s.standBack(s.event.Stands)
	default:
		s.wait(s.event.Stands)
		if a.heard != s.messages {
			s.takeTurn()
		}
	}
}

// failed counts once for attempts that asked together. When the retries are
// spent, those to which Redis has never replied leave.
func (s *step[C]) failed() {
	s.last, s.lastAt = s.event.Err, s.now
	if s.state != Backoff || s.failures == 0 {
		s.failures++
		s.sleep(Backoff, s.now+Pause(s.failures, s.event.Took, s.event.Jitter))
	}
	if s.failures > s.rules.Retries {
		s.failWhere(func(a *Attempt[C]) bool { return !s.patient(a) }, s.last)
	}
}

func (s *step[C]) reply(answer error) {
	s.last, s.lastAt, s.repliedAt, s.failures = answer, s.now, s.now, 0
}

func (s *step[C]) ready() {
	if s.state != Ready {
		s.state, s.room = Ready, 1
	}
}

func (s *step[C]) sleep(state QueueState, until time.Duration) { s.state, s.due = state, until }

// wait sleeps until a message, the next poll, or the end of the lock's TTL.
func (s *step[C]) wait(stands time.Duration) {
	s.sleep(Waiting, s.now+min(stands, s.untilPoll(s.now)))
}

func (s *step[C]) untilPoll(from time.Duration) time.Duration {
	return (from + s.rules.Poll).Truncate(pollGrid) - s.now
}

func (s *step[C]) alarm() {
	switch {
	case s.state == Ready || s.now < s.due:
	case s.state == Waiting && s.rules.Probes && s.line.head != nil:
		// The probe's answer and a change can come in either order, so each only
		// brings this time forward.
		s.effects.Probe, s.probedAt, s.due = true, s.now, s.now+trackedPoll
	default:
		s.ready()
	}
}

func (s *step[C]) probed() {
	switch stands := s.event.Stands; {
	case s.state != Waiting:
	case stands == 0:
		s.ready()
	default:
		if s.reply(ErrBusy); !s.event.Tracked {
			stands = min(stands, s.untilPoll(s.now))
		}
		s.due = min(s.due, s.now+stands)
	}
}

// changed probes again, but no more often than a poll would.
func (s *step[C]) changed() {
	if s.state == Waiting && s.probedAt != Never {
		s.due = min(s.due, s.now+max(0, s.untilPoll(s.probedAt)))
	}
}

// patient reports whether a waits through outages: Redis has replied to it, or
// on its behalf.
func (s *step[C]) patient(a *Attempt[C]) bool { return a.foundBusy || s.repliedAt >= a.joined }

func (s *step[C]) canAnswer(a *Attempt[C]) bool {
	return s.last != nil && s.patient(a) && s.lastAt >= a.joined-fresh
}

func (s *step[C]) markIfOverdue(a *Attempt[C]) {
	if !a.overdue && s.now >= a.Deadline {
		a.overdue = true
		s.overdue++
	}
}

func (s *step[C]) answerOverdue() {
	if a := s.event.Attempt; s.overdue == 1 && a != nil && a.overdue && a.state == Queued {
		if s.canAnswer(a) { // the usual case, with no search
			s.fail(a, s.last)
		}
	} else if s.overdue > 0 {
		s.failWhere(func(a *Attempt[C]) bool { return a.overdue && s.canAnswer(a) }, s.last)
	}
}

// failWhere leaves alone those that are asking: each has its own answer coming.
func (s *step[C]) failWhere(chosen func(*Attempt[C]) bool, err error) {
	for a := s.line.head; a != nil; {
		after := a.after // failing takes a out of the line
		if a.state == Queued && chosen(a) {
			s.fail(a, err)
		}
		a = after
	}
}

func (s *step[C]) fail(a *Attempt[C], err error) {
	if a.err = err; a.residue {
		s.finish(a, Undoing)
	} else {
		s.finish(a, Done)
	}
}

func (s *step[C]) finish(a *Attempt[C], state AttemptState) {
	if a.overdue {
		s.overdue--
	}
	s.line.remove(a)
	s.move(a, state)
	s.emptyAt = s.now
}

func (s *step[C]) move(a *Attempt[C], state AttemptState) {
	if a.state = state; a != s.event.Attempt {
		s.effects.Wake = append(s.effects.Wake, a.Caller)
	}
}

// dispatch has as many ask as there may be room for.
func (s *step[C]) dispatch() {
	for s.state == Ready && s.asking < s.room && s.line.firstQueued() != nil {
		a := s.line.firstQueued()
		// The last of those who waited ends their turn, so it must not overtake.
		if s.listening && s.asking > 0 && !a.Followed() {
			return
		}
		s.ask(a)
	}
}

func (s *step[C]) ask(a *Attempt[C]) {
	a.heard = s.messages
	s.asking++
	s.move(a, Asking)
}

// needs subscribes once somebody has to wait. The subscription's confirmation
// counts as a message, so a release in the meantime is not missed.
func (s *step[C]) needs() Needs {
	alarm := s.due
	if s.state == Ready {
		alarm = Never
	}
	if s.line.head != nil {
		s.listening = s.listening || s.state == Waiting || s.state == Yielding
	} else if alarm = s.emptyAt + linger; !s.listening || s.rules.Private || s.now >= alarm {
		s.state, s.listening = Retired, false
		return Needs{Alarm: Never}
	}
	return Needs{Alarm: alarm, Listen: s.listening, Track: s.probedAt != Never}
}
