package machine

import "time"

const (
	// turn is how long a client may pass one lease among its own waiters, and
	// loneTurn how long if no other client listened at its last release.
	turn     = 5 * time.Millisecond
	loneTurn = 20 * time.Millisecond
	// yield is the head start that it then gives to each other client.
	yield = 2 * time.Millisecond
	// crowd is about how many clients listen for one lock. Each release wakes them
	// all, so any more poll, until there is a place.
	crowd = 8
	// seniority is the wait that earns a client one more place among them.
	seniority = 250 * time.Millisecond
)

// turns is how a queue shares a lock with other clients' queues. After a release
// of its own it lets each listener go first once, which makes them take turns,
// and keeps them from all asking at once.
type turns struct {
	ahead int  // messages to let pass before asking
	alone bool // no other client heard its last release
}

// unlocking passes the lease to the next waiter, within the client's turn. One
// that Redis may know by its own field cannot take another.
func (s *step[C]) unlocking() {
	limit := turn
	if s.turns.alone {
		limit = loneTurn
	}
	a, e := s.line.head, &s.event
	switch {
	case s.rules.Shared:
	case a != nil && a.state == Queued && !a.residue && e.Lease != 0 && e.Lease == a.Accepts && e.Age < limit:
		s.finish(a, Inherited)
		s.effects.Passed = true
		s.reply(ErrBusy)
		s.wait(Never)
	default:
		s.turns.ahead = 0
		s.sleep(Releasing, s.now+s.rules.Poll)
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
	return listeners >= crowd+max(0, s.line.length-1)+int(s.waited()/seniority)
}

// surplus reports whether a refused queue is one listener too many. Clients that
// came together may all have subscribed; then about a crowd of them stay, by lot.
func (s *step[C]) surplus(listeners int) bool {
	if !s.listening {
		return s.crowded(listeners)
	}
	return s.crowded((listeners - 1) * int(s.event.Jitter) / 256)
}

// standBack polls, less often as the wait grows.
func (s *step[C]) standBack(stands time.Duration) {
	pause := s.event.Jitter.of(min(max(3*s.waited(), crowd*yield), s.rules.Poll))
	s.sleep(Backoff, s.now+min(pause, stands))
}

func (s *step[C]) waited() time.Duration {
	if s.line.head == nil {
		return 0
	}
	return s.now - s.line.head.joined
}
