package lock

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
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
	if i := slices.IndexFunc(members, func(member *Mutex) bool { return member.ownedBy(ctx) }); i >= 0 {
		return members[i].take(ctx, claim{wait: wait})
	}
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	if i := slices.IndexFunc(members, (*Mutex).present); i > 0 {
		members[0], members[i] = members[i], members[0]
	}

	held, missed := tryAny(ctx, members)
	if held == nil && ctx.Err() == nil && b.left() > 0 && missed.worthWaiting() {
		known := missed
		if held, missed = awaitAny(ctx, members, b); missed.err() == nil {
			missed = known // ctx ended before any member had a new answer
		}
	}
	if held == nil {
		return nil, m.explain(orInterrupted(ctx, missed.err()))
	}
	return held, nil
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
type misses struct{ refusal, unavailable, busy, own error }

func (m *misses) add(ctx context.Context, err error) {
	switch {
	case errors.Is(err, ErrBusy):
		m.busy = err
	case errors.Is(err, ErrUnavailable):
		m.unavailable = err
	case errors.Is(err, ErrDeadlock):
		m.own = err
	case !errors.Is(err, ctx.Err()):
		m.refusal = cmp.Or(m.refusal, err)
	}
}

// err is ErrBusy only if no member's state is unknown.
func (m *misses) err() error { return cmp.Or(m.refusal, m.unavailable, m.busy, m.own) }

// worthWaiting reports whether Redis has answered, as a single lock's wait needs.
func (m *misses) worthWaiting() bool {
	return m.refusal == nil && (m.busy != nil || deferred(m.unavailable))
}

// tryAny tries members in turn. If the first is not free, one round trip shows
// which others are busy, and those are left out, as are those that are away.
func tryAny(ctx context.Context, members []*Mutex) (held *Held, missed misses) {
	probes := make([]*conn.Call, len(members))
	for i := 0; i < len(members) && held == nil && missed.refusal == nil && ctx.Err() == nil; i++ {
		for j := 1; i == 1 && j < len(members); j++ {
			probes[j] = members[j].probe()
		}
		var err error
		switch {
		case probes[i] != nil && probes[i].Wait(ctx) && script.ParseProbe(probes[i]) > 0:
			err = ErrBusy
		case i > 0 && !members[i].present():
			err = conn.ErrNoAnswer
		default:
			held, err = members[i].take(ctx, claim{})
		}
		missed.add(ctx, members[i].explain(err))
	}
	return held, missed
}

// probe asks whether m's key exists. It returns nil where that would not show
// whether m is busy, or would get no answer.
func (m *Mutex) probe() *conn.Call {
	if m.group != nil || !m.kind.Bare || !m.present() {
		return nil
	}
	call := (&script.Request{Conn: m.client.conn, Key: m.key}).Probe(conn.Plain)
	m.client.conn.Send(call, nil)
	return call
}

// present reports whether m is worth asking: its server is not known to be away.
func (m *Mutex) present() bool { return m.group != nil || m.outage() == 0 }

// awaitAny waits for every member, keeps the first that comes, and gives up any
// that came at the same moment.
func awaitAny(ctx context.Context, members []*Mutex, b budget) (held *Held, missed misses) {
	race, finish := context.WithCancel(ctx)
	defer finish()
	var mu sync.Mutex
	var waits sync.WaitGroup
	var spare []*Held
	for _, member := range members {
		waits.Go(func() {
			h, err := member.outlast(race, b)
			mu.Lock()
			defer mu.Unlock()
			if held == nil {
				held = h
			} else {
				spare = append(spare, h)
			}
			if missed.add(race, err); held != nil || missed.refusal != nil {
				finish()
			}
		})
	}
	waits.Wait()
	abandonAll(spare)
	return held, missed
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
