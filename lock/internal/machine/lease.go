package machine

import "time"

// LeaseState is a stage in the life of one field in Redis.
type LeaseState uint8

// The states. The last is final.
const (
	Active  LeaseState = iota // it is being asked for, or is held
	Lost                      // its holder was told to stop, but Redis may still have it
	Leaving                   // its release is being sent
	Left                      // it was released, detached, or left to run out
)

// Lease is one field in a lock's Hash, from the first try for it until nothing
// more will be sent about it.
type Lease struct {
	state    LeaseState
	repeated bool  // a release or a successor may have run unseen, so finding nothing is no loss
	failures int32 // of its release
	longest  time.Duration
	until    time.Duration // when Redis is sure to have dropped it, once it is Leaving
}

// LeaseEventKind says what happened to a lease.
type LeaseEventKind uint8

// The kinds.
const (
	Asked         LeaseEventKind = iota // a request for TTL is about to be sent
	Lapsed                              // it can no longer be trusted
	Dropped                             // its holder or its attempt is done with it
	Detached                            // another process has it now
	MaybeReplaced                       // a successor may have taken its place unseen
	Found                               // the release, or a successor, found the hold
	NotFound                            // the release did not
	Unanswered                          // the release met an outage; with MayHaveRun
	Denied                              // the release failed for good, or found the hold revoked
)

// LeaseEvent is one input to a [Lease].
type LeaseEvent struct {
	Kind       LeaseEventKind
	TTL        time.Duration
	MayHaveRun bool
}

// LeaseEffect is what the engine does after a step.
type LeaseEffect uint8

// The effects.
const (
	Nothing       LeaseEffect = iota
	Signal                    // end the holder's context
	Retry                     // send the release again after a pause
	ReportSuccess             // the release is over, and its caller gets no error
)

// State returns where l stands.
func (l *Lease) State() LeaseState { return l.state }

// Longest returns the longest TTL that was ever asked for.
func (l *Lease) Longest() time.Duration { return l.longest }

// Failures returns how often its release has gone unanswered.
func (l *Lease) Failures() int { return int(l.failures) }

// Step takes one event. A release is tried for as long as the longest TTL that
// was ever asked for, whether or not that request was answered.
func (l *Lease) Step(now time.Duration, e LeaseEvent) LeaseEffect {
	switch {
	case e.Kind == Asked:
		l.longest = max(l.longest, e.TTL)
	case e.Kind == Lapsed && l.state == Active:
		l.state = Lost
		return Signal
	case e.Kind == Dropped && l.state < Leaving:
		l.state, l.until = Leaving, now+l.longest
	case e.Kind == Detached && l.state == Active:
		l.state = Left
	case e.Kind == MaybeReplaced:
		l.repeated = true
	case e.Kind >= Found && l.state == Leaving:
		return l.released(now, e)
	}
	return Nothing
}

func (l *Lease) released(now time.Duration, e LeaseEvent) LeaseEffect {
	if e.Kind == Unanswered && now < l.until {
		l.failures++
		l.repeated = l.repeated || e.MayHaveRun
		return Retry
	}
	l.state = Left
	if e.Kind == Found || e.Kind == NotFound && l.repeated {
		return ReportSuccess
	}
	return Nothing
}
