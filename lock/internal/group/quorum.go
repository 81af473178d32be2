package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/lease"
	"github.com/holdfast/holdfast/lock/internal/reentry"
	"github.com/holdfast/holdfast/lock/internal/single"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// Quorum returns the group that is held while most of its members are.
func Quorum(members []Member) (*Group, error) {
	for _, m := range members {
		if m.Group != nil || !m.Kind.Votes() {
			return nil, m.WrapErr(errors.New("a semaphore or a set cannot be a member of a Quorum"))
		}
	}
	return newGroup(members, mostMembers, (*Group).takeQuorum), nil
}

// takeQuorum queues like a single lock, with a round of votes for each try. So one local
// caller votes at a time, as several would split the votes among themselves.
func (g *Group) takeQuorum(ctx context.Context, maxWait time.Duration) (single.Hold, error) {
	first, c := g.first(), g.first().Client
	c.Attempts.Add(1)
	defer c.Attempts.Add(-1)
	g.countUse(1)
	defer g.countUse(-1)
	defer reentry.OneAtATime(ctx, first, &maxWait)()
	ticket := c.Room.Join(wait.Request{Terms: &first.Terms, Wait: maxWait, Alone: g.isHeldBy(ctx), Quorum: true})
	defer ticket.Leave()

	var miss lease.Miss
	for rounds, b := 0, newBudget(maxWait); ; rounds++ {
		if _, err := ticket.Next(ctx, miss); err != nil {
			return nil, first.WrapErr(ticket.Explain(ctx, err))
		}
		s, err := g.round(ctx, b, g.vote)
		switch {
		case err == nil:
			ticket.Granted(g.roomAfterGrant())
			g.countUse(1)
			s.whenOver(func() {
				g.countUse(-1)
				c.Room.QuorumFreed(&first.Terms)
			})
			return s, nil
		case ctx.Err() != nil:
			return nil, first.WrapErr(ticket.Explain(ctx, ctx.Err()))
		}
		miss.Err, miss.Refusal.Stands = err, roundPause(rounds)
	}
}

func (g *Group) roomAfterGrant() int {
	if g.first().Kind.Shared {
		return maxTries
	}
	return 0
}

// countUse keeps every member's client in use while g is awaited or held. One whose server
// is away is asked nothing, yet it must notice when that server restarts.
func (g *Group) countUse(change int64) {
	for _, m := range g.Members {
		m.Client.Quorums.Add(change)
	}
}

// isHeldBy reports whether a round would enter g again, or be a deadlock.
func (g *Group) isHeldBy(ctx context.Context) bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool {
		return reentry.Owns(ctx, m.Lock) || reentry.Deadlocks(ctx, m.Lock)
	})
}

// voters returns the members to ask. Those whose server is known to be away are left out
// while the rest are enough, so that requests do not pile up there.
func (g *Group) voters() ([]Member, error) {
	var present []Member
	servers := map[string]bool{}
	for _, m := range g.Members {
		server := m.Client.Conn.Owner(m.Key)
		if servers[server.ID] {
			return nil, g.first().WrapErr(fmt.Errorf("two members of the Quorum are on the same server, %s", server.Addr))
		}
		servers[server.ID] = true
		if m.IsPresent() {
			present = append(present, m)
		}
	}
	if len(present) < g.Need() {
		return g.Members, nil
	}
	return present, nil
}

// vote tries the members at once, and returns when the outcome is clear. Those that answer
// later still join s, until it is given up.
func (g *Group) vote(ctx context.Context, s *set, b budget) error {
	members, err := g.voters()
	if err != nil {
		return err
	}
	var late context.Context
	late, s.cancelLate = context.WithCancel(context.WithoutCancel(ctx))
	votes := make(chan error, len(members))
	for _, m := range members {
		go func() {
			hold, err := m.takeApart(late, 0)
			if err == nil {
				s.add(hold)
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
			case errors.Is(err, fault.ErrDeadlock), errors.Is(err, conn.ErrClosed):
				return err
			case !errors.Is(err, fault.ErrBusy):
				failures = append(failures, err)
			case refusal == nil:
				// A dead server must not keep a split vote open. A caller that can try again
				// gives it little more time than the others took. That limit grows as the call
				// goes on, or it would never hear from servers that are further away.
				timeout := s.grace
				if b.left() > 0 {
					timeout = min(timeout, 5*time.Millisecond+4*time.Since(began)+began.Sub(b.began)/4)
				}
				refusal, split = err, time.After(timeout)
			}
		case <-split:
			return refusal
		case <-ctx.Done():
			return g.first().WrapErr(ctx.Err())
		}
	}
	return nil
}
