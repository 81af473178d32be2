package lock

import (
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
	"github.com/holdfast/holdfast/lock/internal/script"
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
	if q == nil || l.mutex.replaceable() == 0 {
		return nil
	}
	c := q.client
	l.mu.Lock()
	length := l.machine.Longest()
	l.mu.Unlock()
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

// filledBy tells the last holder that successor has the name, in the same turn.
func (v *vacancy) filledBy(successor *lease) {
	successor.granted = v.lease.granted
	v.outcome <- replaced
}

// missed tells the last holder that the successor got no lease from call, which is
// nil if it left before it could ask. v may be nil.
func (v *vacancy) missed(call *conn.Call) {
	switch {
	case v == nil:
	case call != nil && mayHaveReplaced(call):
		v.outcome <- maybeReplaced
	default:
		v.outcome <- notReplaced
	}
}

// mayHaveReplaced is mayHaveRun, for a script that can also do nothing, or fail at
// the eviction record once it has done the rest. A denial inside a script is ERR;
// NOPERM means that it never began.
func mayHaveReplaced(call *conn.Call) bool {
	answer, _ := script.ParseAnswer(call, false)
	return answer.Verdict != script.Spent && (mayHaveRun(call) || conn.Code(call.Err) == "ERR")
}

// await reports whether the successor has ended the lease, within patience. If not,
// the release must follow.
func (v *vacancy) await(patience time.Duration) bool {
	outcome := maybeReplaced
	select {
	case outcome = <-v.outcome:
	case <-time.After(patience):
	}
	switch l := v.lease; outcome {
	case maybeReplaced:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.stepLocked(0, machine.LeaseEvent{Kind: machine.MaybeReplaced})
	case replaced:
		l.settle(machine.LeaseEvent{Kind: machine.Found}, nil)
	}
	return outcome == replaced
}
