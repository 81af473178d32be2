package group

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

// outagePause is how soon Any asks again for a member whose server is away.
const outagePause = time.Second

// Any returns the group that takes exactly one free member, chosen at random.
func Any(members []Member) (*Group, error) {
	distinct, err := flatten(oneMember, members)
	return newGroup(distinct, oneMember, (*Group).takeAny), err
}

// takeAny tries members one at a time, so that it makes no free member look busy to
// another caller. Only when it must wait does it ask for all at once.
func (g *Group) takeAny(ctx context.Context, maxWait time.Duration) (single.Hold, error) {
	b, members := newBudget(maxWait), slices.Clone(g.Members)
	for _, m := range members {
		if m.isOwned(ctx) {
			return m.Take(ctx, maxWait)
		}
	}
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	if i := slices.IndexFunc(members, Member.IsPresent); i > 0 {
		members[0], members[i] = members[i], members[0]
	}

	known := g.knownToCrowd(ctx)
	if b.left() == 0 || known == nil {
		hold, missed := tryAny(ctx, members)
		if hold != nil || ctx.Err() != nil || b.left() == 0 || !missed.isWorthWaiting() {
			return g.outcome(ctx, hold, missed)
		}
		known = &missed
	}
	return g.whileOpen(ctx, func(ctx context.Context) (single.Hold, error) {
		hold, missed := g.awaitInLine(ctx, members, b, known)
		return g.outcome(ctx, hold, missed)
	})
}

func (g *Group) outcome(ctx context.Context, hold single.Hold, missed misses) (single.Hold, error) {
	if hold == nil {
		return nil, g.first().WrapErr(fault.Interrupted(ctx, missed.err()))
	}
	return hold, nil
}

// awaitInLine waits for members behind the client's earlier callers. known is why it must.
func (g *Group) awaitInLine(ctx context.Context, members []Member, b budget, known *misses) (single.Hold, misses) {
	line, leave := g.joinLine(ctx)
	defer leave()
	line.known.Store(known)
	isCrowded := line.isCrowded(g)
	var seat int
	select {
	case seat = <-line.seats:
		defer func() { line.seats <- seat }()
	case <-time.After(b.left()):
		return tryAny(ctx, members)
	case <-ctx.Done():
		return nil, line.lastKnown(g)
	}
	if isCrowded && g.Members[seat].IsPresent() {
		// An error that lasts comes again below.
		if hold, err := g.Members[seat].Take(ctx, min(b.left(), seatWaitUnder(ctx))); err == nil {
			return hold, misses{}
		}
	}
	hold, missed := awaitAny(ctx, members, b)
	if hold == nil && missed.err() == nil { // ctx ended before any member had a new answer
		return nil, line.lastKnown(g)
	}
	if missed.isWorthWaiting() {
		// The end of this caller's context must not reach the others.
		line.known.Store(&misses{
			busy:        cmp.Or(fault.LastKnown(missed.busy), missed.busy),
			unavailable: cmp.Or(fault.LastKnown(missed.unavailable), missed.unavailable),
		})
	}
	return hold, missed
}

// misses is why members could not be taken.
type misses struct{ refusal, unavailable, busy, own error }

func (m *misses) add(ctx context.Context, err error) {
	switch {
	case errors.Is(err, fault.ErrBusy):
		m.busy = err
	case errors.Is(err, fault.ErrUnavailable):
		m.unavailable = err
	case errors.Is(err, fault.ErrDeadlock):
		m.own = err
	case !errors.Is(err, ctx.Err()):
		m.refusal = cmp.Or(m.refusal, err)
	}
}

// err is fault.ErrBusy only if no member's state is unknown.
func (m *misses) err() error { return cmp.Or(m.refusal, m.unavailable, m.busy, m.own) }

// isWorthWaiting reports whether Redis has answered, as a single lock's wait needs.
func (m *misses) isWorthWaiting() bool {
	return m.refusal == nil && (m.busy != nil || fault.Deferred(m.unavailable))
}

// tryAny tries members in turn. If the first is not free, one round trip shows which
// others are busy. Those are left out, as are those whose server is away.
func tryAny(ctx context.Context, members []Member) (hold single.Hold, missed misses) {
	probes := make([]*conn.Call, len(members))
	for i := 0; i < len(members) && hold == nil && missed.refusal == nil && ctx.Err() == nil; i++ {
		for j := 1; i == 1 && j < len(members); j++ {
			probes[j] = probe(members[j])
		}
		var err error
		switch {
		case probes[i] != nil && probes[i].Wait(ctx) && script.ParseProbe(probes[i]) > 0:
			err = fault.ErrBusy
		case i > 0 && !members[i].IsPresent():
			err = conn.ErrNoAnswer
		default:
			hold, err = members[i].Take(ctx, 0)
		}
		missed.add(ctx, members[i].WrapErr(err))
	}
	return hold, missed
}

// probe asks whether m's key exists. It returns nil where that would not show whether m is
// busy, or would get no answer.
func probe(m Member) *conn.Call {
	if m.Group != nil || !m.Kind.Bare || !m.IsPresent() || m.Client.Keeper.HasStray(m.Key) {
		return nil
	}
	call := (&script.Request{Conn: m.Client.Conn, Key: m.Key}).Probe(conn.Plain)
	m.Client.Conn.Send(call, nil)
	return call
}

// awaitAny waits for every member, keeps the first that comes, and gives up any that came
// at the same moment.
func awaitAny(ctx context.Context, members []Member, b budget) (hold single.Hold, missed misses) {
	race, finish := context.WithCancel(ctx)
	defer finish()
	var mu sync.Mutex
	var waits sync.WaitGroup
	var spare []single.Hold
	for _, m := range members {
		waits.Go(func() {
			h, err := takeThroughOutages(race, m, b)
			mu.Lock()
			defer mu.Unlock()
			if hold == nil {
				hold = h
			} else {
				spare = append(spare, h)
			}
			if missed.add(race, err); hold != nil || missed.refusal != nil {
				finish()
			}
		})
	}
	waits.Wait()
	abandonAll(spare)
	return hold, missed
}

func takeThroughOutages(ctx context.Context, m Member, b budget) (single.Hold, error) {
	for {
		hold, err := m.takeApart(ctx, b.left())
		if !errors.Is(err, fault.ErrUnavailable) || b.left() == 0 {
			return hold, err
		}
		select {
		case <-time.After(min(outagePause, b.left())):
		case <-ctx.Done():
			return nil, err
		}
	}
}
