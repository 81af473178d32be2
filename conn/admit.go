package conn

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// This file applies rules 2 to 4 of package term to each batch.

// These two affect only speed. A batch waits for a new permit if its own has less
// than leastLeft to run, and asks for the next in good time if it has less than renewAt.
const (
	leastLeft = permitLife / 6
	renewAt   = permitLife / 3
)

var (
	errNeedsBeat = errors.New("the call must wait for a permit")
	errNoPermit  = fmt.Errorf("%w: it could not be shown in time that the server is still the primary", ErrNoAnswer)
	errLapsed    = errors.New("by the time of its reply, the server may no longer have been the primary")
)

// isConfirmed reports whether calls of this class are judged. Every grant and
// renewal is of such a class.
func (c Class) isConfirmed() bool { return c != Plain && c != Tracked }

// needsPermit reports whether c may be held back. Other calls always go. One that
// has a Lease but is not confirmed only asks whether grants are paused. No hold
// rests on its reply, so that is not judged.
func (c *Call) needsPermit() bool { return c.class.isConfirmed() || c.Lease != 0 }

// admit takes out of cn's batch the calls that may not be sent now. It ends them,
// or queues them again once there has been a beat.
func (p *pool) admit(cn *connection) {
	c, b := p.node.client, &cn.batch
	b.standing = b.guard.standing.Load()
	now := c.clock(b.standing, cn.used)
	var waiting []*Call
	b.calls = slices.DeleteFunc(b.calls, func(call *Call) bool {
		err := c.objection(cn, call, now)
		switch {
		case err == nil:
			b.writes = b.writes || call.class.isConfirmed()
		case errors.Is(err, errNeedsBeat):
			waiting = append(waiting, call)
		default:
			call.end(resp.Value{}, err)
		}
		return err != nil
	})
	if len(waiting) > 0 {
		go p.pushAfterBeat(b.guard, b.standing, waiting)
	}
	if b.writes && b.standing.permit.End-now < renewAt {
		c.requestRefresh()
	}
}

// objection returns why call may not be sent on cn now, or nil if it may.
func (c *Client) objection(cn *connection, call *Call, now term.Time) error {
	s := cn.batch.standing
	if call.needsPermit() {
		if !s.permit.IsLive(now) || s.permit.Term.RunID != cn.server.Term.RunID {
			return errNeedsBeat
		}
		if !c.rules.Allows(s.permit, call.Lease) {
			if until := c.rules.PausedUntil(s.permit, call.Lease); s.permit.State == term.Paused && now < until {
				return c.heldBack(s.permit, until-now, call.Lease != 0)
			}
			return errNeedsBeat
		}
		if s.permit.End-now < leastLeft && call.waitingSince.IsZero() {
			return errNeedsBeat
		}
	}
	if call.NoEviction && s.evicts {
		return ErrEvicts
	}
	return nil
}

// pushAfterBeat queues calls again once g has a newer standing than s. It fails
// them instead if a beat that began after they were made has failed, or if they
// have waited for a timeout.
func (p *pool) pushAfterBeat(g *guard, s *standing, calls []*Call) {
	c, since := p.node.client, time.Now()
	for _, call := range calls {
		if call.waitingSince.IsZero() {
			call.waitingSince = since
		}
	}
	since = slices.MinFunc(calls, func(a, b *Call) int { return a.waitingSince.Compare(b.waitingSince) }).waitingSince
	if g.standing.Load() == s {
		c.requestRefresh()
	}
	select {
	case <-c.ctx.Done():
		failAll(calls, ErrClosed)
	case <-time.After(time.Until(since.Add(c.config.Timeout))):
		failAll(calls, errNoPermit)
	case <-s.replaced:
		if s = g.standing.Load(); s.err != nil && !s.began.Before(since) {
			failAll(calls, s.err)
		} else {
			p.push(calls...)
		}
	}
}

// appendChecks ends b with WAIT, which covers the writes of its own connection,
// and with INFO, which shows in which term they ran.
func (c *Client) appendChecks(b *batch, now time.Time) {
	if b.wait = b.guard.replicas.nextWait(c, b.standing, now); b.wait.replicas > 0 {
		c.appendWait(b)
	}
	// A server without a run ID has no INFO to give.
	if b.checksTerm = !b.standing.permit.Lone && b.standing.permit.Term.RunID != ""; b.checksTerm {
		b.out = resp.AppendCommand(b.out, "INFO", "replication")
	}
}

// judge returns nil if the writes of b count. They were sent at that time, and
// all their replies have arrived.
func (c *Client) judge(b *batch, sent time.Time) error {
	// The permit is the latest, which a beat may have renewed or withdrawn meanwhile.
	s, after := b.guard.standing.Load(), topology.Info(b.info.Str).Role()
	stillAllowed := s == b.standing || c.stillAllows(s.permit, b)
	now := time.Now()
	var err error
	switch {
	case !stillAllowed || !s.permit.Counts(after, c.clock(s, now)):
		err = errLapsed
	case b.wait.replicas > 0:
		err = b.guard.replicas.confirm(c, b.wait, b.acks, now)
	}
	if err != nil {
		c.requestRefresh()
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	if b.acks.Int > 0 && b.view.Mode != Single && s.permit.End-c.at(sent) < permitLife-leastLeft {
		c.extend(b, sent, after)
	}
	return nil
}

// stillAllows reports whether p is for the term that b was sent to, and allows all
// its calls. A batch that was sent to a lone server has no INFO to show.
func (c *Client) stillAllows(p term.Permit, b *batch) bool {
	forbids := func(call *Call) bool { return call.needsPermit() && !c.rules.Allows(p, call.Lease) }
	return p.Term.Is(b.standing.permit.Term) && p.Lone == b.standing.permit.Lone && !slices.ContainsFunc(b.calls, forbids)
}

// extend applies rule 4, if every replica that could be promoted has confirmed b.
// It keeps a busy client going while it cannot reach the authority.
func (c *Client) extend(b *batch, sent time.Time, after term.Server) {
	followers := topology.Info(b.info.Str).Followers()
	if b.acks.Int < int64(len(followers)) || !b.view.AreAllReplicas(b.primary, followers) {
		return
	}
	b.guard.update(func(s *standing) {
		s.permit = c.rules.Extend(s.permit, c.at(sent), after, c.clock(s, time.Now()))
		if s.witness.ReplID == s.permit.ReplID {
			s.witness = c.rules.Observe(s.witness, s.permit)
		}
	})
}
