package lock

import (
	"time"

	"github.com/holdfast/holdfast/lock/internal/machine"
)

// vacancy is a lease whose holder is done, and whose place in Redis a local waiter
// is to take. One script then does the work of a release and an acquire. Should
// the release be sent too, the later of them finds the field gone.
type vacancy struct {
	lease   *lease
	outcome chan replacement // with room for one
}

// replacement is what a successor's try did to the lease.
type replacement uint8

const (
	notReplaced replacement = iota
	maybeReplaced
	replaced
)

// vacate offers l's place to the next waiter. It returns nil if none may have it.
// q may be nil.
func (q *queue) vacate(l *lease) (v *vacancy) {
	c, length := l.mutex.client, l.mutex.replaceable()
	if q == nil || length == 0 {
		return nil
	}
	c.mu.Lock()
	now := c.now()
	o := q.stepLocked(now, &event{Kind: machine.Vacating, Lease: length, Age: now - l.granted})
	if o.Successor != nil {
		v = &vacancy{l, make(chan replacement, 1)}
		o.Successor.Caller.vacancy = v
	}
	c.mu.Unlock()
	q.run(&o)
	return v
}

// report is the successor's word to the last holder. v may be nil.
func (v *vacancy) report(outcome replacement) {
	if v != nil {
		v.outcome <- outcome
	}
}

// await reports whether the successor has ended the lease, within patience. If not,
// the release must follow.
func (v *vacancy) await(patience time.Duration) bool {
	l, outcome := v.lease, maybeReplaced
	select {
	case outcome = <-v.outcome:
	case <-time.After(patience):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch outcome {
	case maybeReplaced:
		l.stepLocked(0, machine.LeaseEvent{Kind: machine.MaybeReplaced})
	case replaced:
		l.stepLocked(0, machine.LeaseEvent{Kind: machine.Found})
		l.recordLocked(nil, true)
		l.mutex.client.cleanUps.done()
	}
	return outcome == replaced
}
