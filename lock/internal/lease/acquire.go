package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Errors that a try can end with, besides those of packages fault and conn.
var (
	// ErrAgain means that the try settled nothing, and another can follow at once.
	ErrAgain = errors.New("the try must be made again in another form")
	// ErrStale means that a lease was nearly over by the time it was granted.
	ErrStale = errors.New("the reply took longer than the lease allows")

	errTicketSpent = fmt.Errorf("%w: it was used, or its lease is over or was revoked", fault.ErrTicket)
)

// Waiter decides when one call of Acquire tries. Nothing that it returns is trusted.
type Waiter interface {
	// Next blocks until a try is worthwhile, or returns an error to give up. last is
	// zero before the first try.
	Next(ctx context.Context, last Miss) (Turn, error)
	// Granted says that the last try got the lock, and how many more could enter.
	Granted(room int)
	// Abandoned says that a try which was in flight when Acquire returned has ended. id is
	// who asked. It may be called on any goroutine, and must not block.
	Abandoned(id script.ID)
}

// Turn is a Waiter's advice for one try.
type Turn struct {
	Baton    *Baton // a local lease whose holder is done, to take over; or nil
	Waits    bool   // the caller will wait if it is refused
	Followed bool   // more of this client's callers wait behind it

	// Place, if set, makes the try go through the lock's wait list, which can only turn
	// a grant into a refusal. Waited is how long the client has been in that list.
	Place  string
	Waited time.Duration
	Woken  bool // the try answers a message
}

// Miss says why a try did not get the lock.
type Miss struct {
	Err     error
	Took    time.Duration // how long it was in flight
	Refusal script.Answer // with fault.ErrBusy: what Redis said
	ID      script.ID     // with fault.ErrBusy: who asked, which names a fair waiter's channel
}

// Origin is an earlier hold that a new one builds on. It is zero for most calls.
type Origin struct {
	Outer    string    // the field of the caller's own hold, inside which a reader enters
	Detached script.ID // the detached hold to take over
}

// Acquire tries for the lock each time that w says so, until it has the lock, w gives
// up or ctx ends. After an error there is nothing to unlock.
func (k *Keeper) Acquire(ctx context.Context, terms *Terms, origin Origin, w Waiter) (hold *Hold, _ error) {
	c := claim{lease: k.newLease(terms), origin: origin, began: k.clock.elapsed()}
	defer func() {
		if hold == nil { // also if one of ctx's methods has panicked
			c.undo(ctx, w)
		}
	}()
	var miss Miss
	for c.inFlight == nil {
		turn, err := w.Next(ctx, miss)
		if err != nil {
			return nil, err
		}
		if turn.Baton != nil {
			hold, miss = c.takeOver(ctx, turn)
		} else {
			hold, miss = c.try(ctx, turn)
		}
		if hold != nil {
			w.Granted(c.room)
			return hold, nil
		}
	}
	return nil, ctx.Err()
}

// claim is one call of Acquire. All its tries use the same field, so a try whose
// reply was lost is recognised by the next.
type claim struct {
	lease  *Lease // no other goroutine has it yet, so its Locked methods need no mutex
	origin Origin
	began  time.Duration
	room   int // from the grant

	needsCleanup bool       // Redis may have our field, or our place in a queue
	isInDoubt    bool       // a try that was sent has failed, so it may have been granted
	inFlight     *conn.Call // a try that has not ended
	replacing    *Lease     // the lease whose place that try asks for, or nil
}

// takeOver makes one try with the turn's baton, if that is valid for this claim.
func (c *claim) takeOver(ctx context.Context, turn Turn) (*Hold, Miss) {
	b, l := turn.Baton, c.lease
	isFresh := !c.needsCleanup && c.origin == Origin{}
	if !isFresh || b.lease.keeper != l.keeper || !b.Suits(l.terms) {
		b.Drop()
		return nil, Miss{Err: ErrAgain}
	}
	if !b.use() {
		return nil, Miss{Err: ErrAgain}
	}
	if hold := b.lease.pass(l.terms, c.began); hold != nil {
		return hold, Miss{}
	}
	b.lease.vacate()
	c.replacing = b.lease
	return c.try(ctx, turn)
}

// try sends one request for the lock. It is the only way to a new lease.
func (c *claim) try(ctx context.Context, turn Turn) (*Hold, Miss) {
	l := c.lease
	r := l.requestLocked(max(l.terms.Length, l.terms.MinHold))
	mayMeetStray := !turn.Waits && l.keeper.HasStray(l.terms.Key)
	call := c.newCall(&r, turn)
	c.inFlight = call
	l.keeper.conn.Start(ctx, call)
	if !call.Wait(ctx) {
		return nil, Miss{}
	}
	c.inFlight = nil
	defer call.Free()

	// The verdict is Granted only if the call counts.
	answer, err := script.ParseAnswer(call, l.terms.Fenced)
	wasReplacing := c.replacing != nil
	c.noteEffects(call, answer, turn.Waits)
	switch answer.Verdict {
	case script.Granted:
		c.room = answer.Room
		if answer.CopyRefused {
			l.keeper.serials.noCopy.Store(true)
		}
		hold, err := l.start(call.Sent, answer.Token, r.Record, c.began)
		return hold, Miss{Err: err}
	case script.Busy:
		if answer.Sweep {
			l.keeper.journal.events.Post(Event{Kind: SweepWanted, Terms: l.terms})
		}
		if mayMeetStray { // the caller would take a refusal to mean that somebody has the lock
			return nil, Miss{Err: conn.ErrNoAnswer}
		}
		return nil, Miss{Err: fault.ErrBusy, Refusal: answer, ID: r.ID}
	case script.Spent:
		return nil, Miss{Err: c.spentErr(wasReplacing, err)}
	}
	// If a try with the wait list is refused, the record must not get the blame.
	if errors.Is(err, conn.ErrEvicts) || r.Place == "" && l.recordRefusedLocked(r.Record, err) {
		return nil, Miss{Err: ErrAgain}
	}
	c.keepDetachedHold(r, err)
	return nil, Miss{Err: err, Took: retry.Took(call)}
}

func (c *claim) newCall(r *script.Request, turn Turn) (call *conn.Call) {
	switch {
	case c.replacing != nil:
		r.Other = c.replacing.Field()
		call = r.Replace()
	case c.origin.Detached != script.ID{}:
		r.Other = r.Kind.Field(c.origin.Detached)
		call = r.Resume()
	default:
		r.Other, r.Waits, r.Followed = c.origin.Outer, turn.Waits, turn.Followed
		r.Place, r.Waited, r.Woken = turn.Place, turn.Waited, turn.Woken
		call = r.Acquire()
	}
	// Package conn holds the call back during a quarantine, and if the server turns
	// out to need an eviction record that the call lacks.
	call.Lease = c.lease.terms.Length
	call.NoEviction = !r.Record && !c.lease.goesWithoutRecordLocked()
	return call
}

// noteEffects records what a try that has ended may have left in Redis. An unknown
// outcome is not a refusal: the script may have run.
func (c *claim) noteEffects(call *conn.Call, answer script.Answer, waits bool) {
	switch answer.Verdict {
	case script.Spent:
	case script.Busy:
		c.needsCleanup = c.needsCleanup || waits && c.lease.terms.Kind.Registers
	default:
		c.needsCleanup = c.needsCleanup || !call.Sent.IsZero()
		c.isInDoubt = c.isInDoubt || !call.Sent.IsZero() && conn.Transient(call.Err)
	}
	if c.replacing != nil {
		c.replacing.replaced(call, answer.Verdict)
		c.replacing = nil
	}
}

// spentErr is the error for a reply that the hold to take over is gone. err is set
// if the replicas did not confirm that reply.
func (c *claim) spentErr(wasReplacing bool, err error) error {
	switch {
	case wasReplacing:
		return ErrAgain
	case c.origin.Detached == script.ID{}:
		return script.ErrReply
	case err != nil:
		return err
	}
	return errTicketSpent
}

// keepDetachedHold keeps a ticket from running out while a quarantine delays its use.
// It grants nothing. The resume itself must wait like any grant, because the write
// that Redis lost may be an earlier use of the same ticket.
func (c *claim) keepDetachedHold(r script.Request, err error) {
	if quarantine := fault.Quarantine(err); quarantine != nil && c.origin.Detached != (script.ID{}) {
		r.ID, r.Note, r.TTL = c.origin.Detached, "", max(0, time.Until(quarantine.Until))+r.TTL
		r.Conn.Send(r.Renew(conn.Plain), func(*conn.Call) {})
	}
}

// undo releases whatever the failed tries may have left in Redis. If a try is still
// in flight, the release waits for its end, because it could otherwise overtake it.
func (c *claim) undo(ctx context.Context, w Waiter) {
	l := c.lease
	if c.inFlight == nil {
		if c.needsCleanup {
			l.beginRelease(0)
			c.cleanUp()
			l.awaitRelease(ctx, l.cleanupTimeout())
		}
		return
	}
	l.beginRelease(0)
	rest := *c
	c.inFlight.Then(func(call *conn.Call) {
		answer, _ := script.ParseAnswer(call, l.terms.Fenced)
		rest.noteEffects(call, answer, true)
		w.Abandoned(l.ID())
		if rest.needsCleanup {
			rest.cleanUp()
		} else {
			l.skipRelease()
		}
	})
}

func (c *claim) cleanUp() {
	if c.isInDoubt {
		c.lease.markStray()
	}
	c.lease.sendRelease()
}
