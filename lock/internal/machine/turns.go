package machine

import "time"

const (
	// turn is how long a client may keep a mutex among its own waiters.
	turn = 5 * time.Millisecond
	// LoneTurn is how long if no other client listened at its last release.
	LoneTurn = 20 * time.Millisecond
	// yield is the head start that it then gives to each other client.
	yield = 2 * time.Millisecond
	// firstPoll is the least pause of a client that stands back from a crowd.
	firstPoll = 16 * time.Millisecond
	// seniority is the wait that earns a client one more place among those that listen.
	seniority = 250 * time.Millisecond
)

// turns is how a queue shares a lock with other clients' queues. After a release
// of its own it lets each listener go first once, which makes them take turns,
// and keeps them from all asking at once.
type turns struct {
	ahead   int           // messages to let pass before asking
	alone   bool          // no other client heard its last release
	offered time.Duration // the length of the lease that a local holder is done with
}

func (t turns) length() time.Duration {
	if t.alone {
		return LoneTurn
	}
	return turn
}

// unlocking keeps the lock in this client for the rest of its turn. The lease
// passes to the next waiter if it can, or is kept for one that is expected.
func (s *step[C]) unlocking() {
	e, limit := &s.event, s.turns.length()
	s.turns.offered = e.Lease
	switch passes := e.Lease != 0 && e.Age < limit; {
	case s.rules.Shared:
	case passes && s.canInherit(s.line.head):
		s.pass(s.line.head)
	case passes && s.line.head == nil && e.Expected:
		s.sleep(Offering, s.now+limit-e.Age)
	default:
		s.turns.ahead = 0
		s.sleep(Releasing, s.now+s.rules.Poll)
	}
}

// canInherit reports whether a may have the offered lease. One that Redis may know
// by its own field cannot take another.
func (s *step[C]) canInherit(a *Attempt[C]) bool {
	return a != nil && a.state == Queued && !a.residue && a.Accepts == s.turns.offered
}

func (s *step[C]) pass(heir *Attempt[C]) {
	s.finish(heir, Inherited)
	s.effects.Heir = heir
	s.reply(ErrBusy)
	s.wait(Never)
}

// vacating has the next waiter take the lease's place in Redis, if it is still this
// client's turn. The queue stays Releasing: the release follows if that fails. A
// replacement is not announced, so it must not shorten a TTL that others sleep for.
func (s *step[C]) vacating() {
	a, e := s.line.head, &s.event
	if s.state == Releasing && e.Age < s.turns.length() && s.asking == 0 && a != nil && !a.residue && a.Replaces >= e.Lease {
		s.ask(a)
		s.effects.Successor = a
	}
}

func (s *step[C]) released() {
	others := s.event.Listeners
	if s.listening {
		others--
	}
	s.turns.alone = others <= 0
	switch {
	case s.state != Releasing || s.turns.alone:
		s.ready()
	case s.crowded(others):
		s.listening = false
		s.standBack(Never)
	default:
		// One more, for the message of this release, or else the confirmation.
		s.turns.ahead += others + 1
		s.takeTurn()
	}
}

// hear takes a message, which is only a hint to ask again.
func (s *step[C]) hear() {
	s.turns.ahead--
	if s.state != Releasing {
		s.takeTurn()
	}
}

// takeTurn asks if no client is ahead. Otherwise it asks after their head start,
// since they may have stopped waiting.
func (s *step[C]) takeTurn() {
	if s.turns.ahead > 0 {
		s.sleep(Yielding, s.now+yield*time.Duration(s.turns.ahead))
	} else {
		s.ready()
	}
}

// crowded allows more listeners the more local waiters a message would serve,
// and the longer they have waited, so that no client is left polling for good.
func (s *step[C]) crowded(listeners int) bool {
	return s.rules.Crowd > 0 && listeners >= s.rules.Crowd+max(0, s.line.length-1)+int(s.waited()/seniority)
}

// surplus reports whether a refused queue is one listener too many. Clients that
// came together may all have subscribed; then about a crowd of them stay, by lot.
func (s *step[C]) surplus(listeners int) bool {
	if !s.listening {
		return s.crowded(listeners)
	}
	return s.crowded((listeners - 1) * int(s.event.Jitter) / 256)
}

// standBack polls, less often as the wait grows. The pauses vary widely, or clients
// that came together would poll together, and leave the lock idle in between.
func (s *step[C]) standBack(stands time.Duration) {
	pause := s.event.Jitter.shorten(min(max(s.waited(), firstPoll), s.rules.Poll), 2)
	s.sleep(Backoff, s.now+min(pause, stands))
}

func (s *step[C]) waited() time.Duration {
	if s.line.head == nil {
		return 0
	}
	return s.now - s.line.head.joined
}
