package group

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// maxTries bounds the members that All tries at once.
const maxTries = 1024

// All returns the group that takes every member or none.
func All(members []Member) (*Group, error) {
	distinct, err := flatten(everyMember, members)
	if err != nil {
		return nil, err
	}
	// Callers that wait for locks in one order cannot wait for each other in a ring.
	slices.SortStableFunc(distinct, func(a, b Member) int {
		if a.Key != b.Key {
			return strings.Compare(a.Key, b.Key)
		}
		return cmp.Compare(a.Client.Conn.Owner(a.Key).ID, b.Client.Conn.Owner(b.Key).ID)
	})
	g := newGroup(distinct, everyMember, (*Group).takeAll)
	if g.overlaps = overlap(distinct); g.overlaps && !fitTogether(distinct) {
		return nil, g.first().WrapErr(errOverlap)
	}
	return g, nil
}

// takeAll tries in rounds. Like a single lock, it waits through outages once Redis has
// answered.
func (g *Group) takeAll(ctx context.Context, maxWait time.Duration) (single.Hold, error) {
	var last error // from the round before
	hasAnswered := false
	for rounds, b := 0, newBudget(maxWait); ; rounds++ {
		s, err := g.round(ctx, b, func(ctx context.Context, s *set, b budget) error {
			err := g.collect(ctx, s, b)
			members, _ := s.snapshot()
			hasAnswered = hasAnswered || len(members) > 0
			return err
		})
		isBusy, isUnavailable := errors.Is(err, fault.ErrBusy), errors.Is(err, fault.ErrUnavailable)
		isWorthWaiting := isBusy || fault.Deferred(err) || isUnavailable && hasAnswered
		switch {
		case err == nil:
			return s, nil
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			if last != nil && !isBusy && !isUnavailable {
				err = fault.Interrupted(ctx, last)
			}
			return nil, err
		case b.left() == 0 || !isWorthWaiting:
			return nil, err
		}
		last, hasAnswered = err, true
		select {
		case <-time.After(min(b.left(), roundPause(rounds))):
		case <-ctx.Done():
			return nil, fault.Interrupted(ctx, last)
		}
	}
}

// collect takes every member. It waits for them only in order, and tries those after each
// wait all at once. While it holds one, it waits for the next only briefly, since a Java
// service may take them in another order. That limit grows as the call goes on, or it could
// never outlast a long wait list.
func (g *Group) collect(ctx context.Context, s *set, b budget) error {
	rest, timeout, tries := g.Members, wait.Forever, maxTries
	overlaps := g.overlaps || len(g.others) > 0
	for len(rest) > 0 {
		next, fits := rest[0], true
		if overlaps && next.Group != nil {
			others := slices.Concat(g.others, rest[1:])
			for _, own := range s.Parts() {
				others = append(others, Member{Lock: own.Lock})
			}
			next, fits = next.beside(others)
		}
		if !fits {
			return next.WrapErr(errOverlap)
		}
		hold, err := next.Take(ctx, min(b.left(), timeout))
		if err != nil {
			return err
		}
		s.add(hold)
		rest, timeout = rest[1:], time.Second+rand.N(time.Second)+time.Since(b.began)
		if len(rest) < 2 || overlaps {
			continue
		}
		taken, err := tryInOrder(ctx, s, rest[:min(len(rest), tries)])
		isWorthWaiting := errors.Is(err, fault.ErrBusy) || fault.Deferred(err)
		if err != nil && (!isWorthWaiting || b.left() == 0) {
			return err
		}
		rest, tries = rest[taken:], min(2*(taken+1), maxTries)
	}
	return nil
}

// tryInOrder tries members at once. It adds to s those before the first failure, and gives
// the later ones up, since to keep them would be out of order.
func tryInOrder(ctx context.Context, s *set, members []Member) (taken int, _ error) {
	holds, errs := make([]single.Hold, len(members)), make([]error, len(members))
	_ = AtOnce(len(members), len(members), 0, func(i int) error {
		holds[i], errs[i] = members[i].takeApart(ctx, 0)
		return nil
	})
	for ; taken < len(members) && errs[taken] == nil; taken++ {
		s.add(holds[taken])
	}
	abandonAll(holds[taken:])
	return taken, cmp.Or(errs...)
}

// abandonAll gives up those of holds that are not nil.
func abandonAll(holds []single.Hold) {
	holds = slices.DeleteFunc(holds, func(h single.Hold) bool { return h == nil })
	_ = AtOnce(len(holds), len(holds), 0, func(i int) error {
		holds[i].Abandon()
		return nil
	})
}
