package lock

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Any returns a lock that takes exactly one free member, chosen at random, such
// as a partition, a worker number or a device. [Held.Name] says which. If all are
// busy, it waits for whichever is freed first. An owner that has a member enters
// that one again. The shortest [MaxWait] bounds the whole wait.
func Any(members ...*Mutex) *Mutex {
	distinct, err := flatten(oneMember, members)
	return newGroup(oneMember, (*Mutex).takeAny, distinct, err)
}

// takeAny tries members one at a time, so that it makes no free member look busy
// to another caller. Only when it must wait does it ask for all at once.
func (m *Mutex) takeAny(ctx context.Context, wait time.Duration) (*Held, error) {
	b, members := newBudget(wait), slices.Clone(m.group.members)
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	if i := slices.IndexFunc(members, func(member *Mutex) bool { return member.ownedBy(ctx) }); i >= 0 {
		return members[i].take(ctx, claim{wait: wait})
	}

	var missed misses
	var known []error // of the members after the first, by one look at them all
	for i, member := range members {
		if i == 1 {
			known = append([]error{nil}, glance(ctx, members[1:])...)
		}
		var held *Held
		var err error
		if i > 0 && known[i] != nil {
			err = known[i]
		} else if held, err = member.take(ctx, claim{}); err == nil {
			return held, nil
		}
		if !missed.add(err) || ctx.Err() != nil {
			return nil, orInterrupted(ctx, err)
		}
	}
	if b.left() == 0 || missed.busy == nil && !deferred(missed.unavailable) {
		return nil, missed.err()
	}
	return awaitAny(ctx, members, b)
}

func (m *Mutex) ownedBy(ctx context.Context) bool {
	return m.group == nil && ownerIn(ctx).find(m.entryKey()) != nil
}

// orInterrupted is err, which also matches ctx's error if ctx has ended.
func orInterrupted(ctx context.Context, err error) error {
	if ctx.Err() == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return interrupted(ctx, err)
}

// misses is why members could not be taken.
type misses struct{ busy, unavailable, own error }

// add reports whether err leaves hope for another member.
func (m *misses) add(err error) bool {
	switch {
	case errors.Is(err, ErrBusy):
		m.busy = err
	case errors.Is(err, ErrUnavailable):
		m.unavailable = err
	case errors.Is(err, ErrDeadlock):
		m.own = err
	default:
		return false
	}
	return true
}

// err is ErrBusy only if no member's state is unknown.
func (m *misses) err() error { return cmp.Or(m.unavailable, m.busy, m.own) }

// glance reads in one round trip which members are not worth trying, and why.
func glance(ctx context.Context, members []*Mutex) []error {
	calls, errs := make([]*conn.Call, len(members)), make([]error, len(members))
	for i, m := range members {
		if m.group == nil && m.kind.Bare {
			calls[i] = (&script.Request{Conn: m.client.conn, Key: m.key}).Probe(conn.Plain)
			m.client.conn.Send(calls[i], nil)
		}
	}
	for i, call := range calls {
		switch {
		case call == nil || !call.Wait(ctx):
		case script.ParseProbe(call) > 0:
			errs[i] = members[i].explain(ErrBusy)
		case conn.Transient(call.Err) && members[i].outage() > 0:
			errs[i] = members[i].explain(call.Err)
		}
	}
	return errs
}

// awaitAny waits for every member, keeps the first that comes, and gives up any
// that came at the same moment.
func awaitAny(ctx context.Context, members []*Mutex, b budget) (*Held, error) {
	race, finish := context.WithCancel(ctx)
	defer finish()
	helds, errs := make([]*Held, len(members)), make([]error, len(members))
	_ = atOnce(len(members), len(members), 0, func(i int) error {
		if helds[i], errs[i] = members[i].outlast(race, b); !new(misses).add(errs[i]) {
			finish()
		}
		return nil
	})
	if i := slices.IndexFunc(helds, func(h *Held) bool { return h != nil }); i >= 0 {
		winner := helds[i]
		abandonAll(helds[i+1:])
		return winner, nil
	}
	var missed misses
	for _, err := range errs {
		if !missed.add(err) && !errors.Is(err, race.Err()) {
			return nil, err
		}
	}
	return nil, orInterrupted(ctx, missed.err())
}

// outlast waits for m, through outages too.
func (m *Mutex) outlast(ctx context.Context, b budget) (*Held, error) {
	for {
		held, err := m.take(ctx, claim{wait: b.left()})
		if !errors.Is(err, ErrUnavailable) || b.left() == 0 {
			return held, err
		}
		select {
		case <-time.After(min(poll, b.left())):
		case <-ctx.Done():
			return nil, err
		}
	}
}
