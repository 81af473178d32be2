package machine

import "time"

// AttemptState is a stage in one call of Lock.
type AttemptState uint8

// The states. The last four are final.
const (
	Queued    AttemptState = iota // asleep, until it is woken
	Asking                        // to send its acquire, or waiting for the answer
	Holding                       // Redis granted it a lease
	Inherited                     // a local holder passed it a live lease
	Undoing                       // it failed, and must release what Redis may have of it
	Done                          // it failed, and no try that has ended left anything
)

// Attempt is one call of Lock. C is how the engine knows the caller.
type Attempt[C any] struct {
	Caller   C
	Deadline time.Duration // of its wait; a TryLock's is the time that it joins
	Accepts  time.Duration // the length of a lease that it can inherit, or 0
	Replaces time.Duration // the longest lease whose place it can take, or 0

	state     AttemptState
	residue   bool // Redis may have its field, or its place in a queue
	overdue   bool // it leaves as soon as there is an answer to give it
	foundBusy bool // it joined others that were waiting for a busy lock
	staleness int  // grants that came too late to use
	heard     int  // the queue's messages when it last asked
	joined    time.Duration
	err       error

	position      uint64
	before, after *Attempt[C]
}

// State returns where a stands.
func (a *Attempt[C]) State() AttemptState { return a.state }

// Err returns why a failed.
func (a *Attempt[C]) Err() error { return a.err }

// Residue reports whether an earlier try may have left something in Redis.
func (a *Attempt[C]) Residue() bool { return a.residue }

// Followed reports whether others are queued behind a.
func (a *Attempt[C]) Followed() bool { return a.after != nil }

// line is attempts in order of arrival.
type line[C any] struct {
	head, tail *Attempt[C]
	next       *Attempt[C] // the first that is Queued, or one before that
	length     int
	arrivals   uint64
}

func (l *line[C]) push(a *Attempt[C]) {
	l.arrivals++
	l.length++
	a.position, a.before = l.arrivals, l.tail
	if l.tail != nil {
		l.tail.after = a
	} else {
		l.head = a
	}
	l.tail = a
	l.requeue(a)
}

// requeue makes a Queued, where it stands.
func (l *line[C]) requeue(a *Attempt[C]) {
	a.state = Queued
	if l.next == nil || a.position < l.next.position {
		l.next = a
	}
}

// firstQueued returns the oldest attempt that is not asking, or nil.
func (l *line[C]) firstQueued() *Attempt[C] {
	for l.next != nil && l.next.state != Queued {
		l.next = l.next.after
	}
	return l.next
}

func (l *line[C]) remove(a *Attempt[C]) {
	l.length--
	if l.next == a {
		l.next = a.after
	}
	if a.before != nil {
		a.before.after = a.after
	} else {
		l.head = a.after
	}
	if a.after != nil {
		a.after.before = a.before
	} else {
		l.tail = a.before
	}
	a.before, a.after = nil, nil
}
