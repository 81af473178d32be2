package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/lock/internal/machine"
)

// Quorum returns a lock that asks all its members at once, and is held while
// most of them are. Each must be on an independent server, and none may be a
// semaphore or a group. It has no fencing token. One waiter in each client polls
// for it, and the others queue behind that one.
func Quorum(members ...*Mutex) *Mutex {
	err := checkMembers(members)
	for _, m := range members {
		if err == nil && (m.group != nil || !m.kind.Votes()) {
			err = m.explain(errors.New("a semaphore or a set cannot be a member of a Quorum"))
		}
	}
	return newGroup(mostMembers, (*Mutex).takeQuorum, slices.Clone(members), err)
}

// takeQuorum queues like a single lock, with a round of votes for each ask. So one
// local waiter votes at a time: several would split the votes among themselves.
func (m *Mutex) takeQuorum(ctx context.Context, wait time.Duration) (*Held, error) {
	c, first := m.client, m.group.members[0]
	c.attempts.Add(1)
	defer c.attempts.done()
	if o := ownerIn(ctx); o != nil { // its goroutines come one by one, so that the later re-enter
		key := entryKey{client: c, key: m.key}
		if _, trying := o.shareOrTry(ctx, key, &wait); trying {
			defer o.endTry(key)
		}
	}
	shared := queueKey{kind: first.kind, key: m.key, quorum: true}
	key, b := shared, newBudget(wait)
	if wait == 0 || m.heldByCaller(ctx) {
		key.serial = c.serial.Add(1)
	}
	m.countQuorum(1)
	var w waiter
	w.join(c, key, machine.Rules{Poll: first.kind.Poll, Shared: first.kind.Shared}, wait) // the members do the retries

	for rounds := 0; w.awaitTurn(ctx); rounds++ {
		s, err := m.round(ctx, b, m.vote)
		if err != nil && ctx.Err() != nil {
			w.cancel(ctx)
			break
		}
		w.step(roundEvent(err, rounds, first.kind.Shared))
		if err == nil {
			s.whenOver(func() {
				m.countQuorum(-1)
				if q := c.queueAt(shared); q != nil {
					q.step(&event{Kind: machine.Released})
				}
			})
			return &s.held, nil
		}
	}
	m.countQuorum(-1)
	return nil, m.explain(w.seen.err)
}

// countQuorum keeps every member's client in use while m is awaited or held. One
// whose server is away is asked nothing, yet it must witness that server's restart.
func (m *Mutex) countQuorum(change int64) {
	for _, member := range m.group.members {
		member.client.quorums.Add(change)
	}
}

func roundEvent(err error, rounds int, shared bool) *event {
	switch {
	case err == nil && shared:
		return &event{Kind: machine.Granted, Room: maxTries}
	case err == nil:
		return &event{Kind: machine.Granted}
	case errors.Is(err, ErrBusy):
		return &event{Kind: machine.Refused, Stands: roundPause(rounds)}
	case deferred(err) || errors.Is(err, errLapsed):
		return &event{Kind: machine.Deferred, Err: err, Stands: roundPause(rounds)}
	case errors.Is(err, ErrUnavailable):
		return &event{Kind: machine.Failed, Err: err, Jitter: jitter()}
	}
	return &event{Kind: machine.Rejected, Err: err}
}

// heldByCaller reports whether a round would re-enter m, or be a deadlock.
func (m *Mutex) heldByCaller(ctx context.Context) bool {
	return slices.ContainsFunc(m.group.members, func(member *Mutex) bool {
		_, err := member.nesting(ctx)
		return err != nil || member.ownedBy(ctx)
	})
}

// voters returns the members to ask. Those whose server is known to be away are
// left out while the rest are enough, so that requests do not pile up there.
func (m *Mutex) voters() ([]*Mutex, error) {
	var present []*Mutex
	servers := map[string]bool{}
	for _, member := range m.group.members {
		server := member.server()
		if servers[server.ID] {
			return nil, m.explain(fmt.Errorf("two members of the Quorum are on the same server, %s", server.Addr))
		}
		if servers[server.ID] = true; member.outage() == 0 {
			present = append(present, member)
		}
	}
	if len(present) < m.group.need() {
		return m.group.members, nil
	}
	return present, nil
}

// vote tries the members at once, and returns when the outcome is clear. Those
// that answer later still join s, until it is given up.
func (m *Mutex) vote(ctx context.Context, s *set, b budget) error {
	members, err := m.voters()
	if err != nil {
		return err
	}
	var late context.Context
	late, s.cancelLate = context.WithCancel(context.WithoutCancel(ctx))
	votes := make(chan error, len(members))
	for _, member := range members {
		go func() {
			held, err := member.take(late, claim{})
			if err == nil {
				s.add(held)
			}
			votes <- err
		}()
	}

	began := time.Now()
	var refusal error
	var failures []error
	var split <-chan time.Time
	for granted, open := 0, len(members); granted < s.need; open-- {
		if len(failures) > len(members)-s.need {
			return errors.Join(failures...)
		}
		if granted+open < s.need {
			return refusal
		}
		select {
		case err := <-votes:
			switch {
			case err == nil:
				granted++
			case errors.Is(err, ErrDeadlock), errors.Is(err, ErrClosed):
				return err
			case !errors.Is(err, ErrBusy):
				failures = append(failures, err)
			case refusal == nil:
				// A dead server must not keep a split vote open. A caller that
				// can try again gives it little more time than the others took.
				patience := s.grace
				if b.left() > 0 {
					patience = min(patience, 5*time.Millisecond+4*time.Since(began))
				}
				refusal, split = err, time.After(patience)
			}
		case <-split:
			return refusal
		case <-ctx.Done():
			return m.explain(ctx.Err())
		}
	}
	return nil
}
