package lease

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// A lease passes to a new Hold with no word from Redis. That is safe by its deadline
// alone. These two bound the harm if someone has deleted the key meanwhile.
const (
	// PassWindow is for how long after it was asked for a lease can pass. So once that
	// long has gone by since a key was deleted, its lease starts no more Holds.
	PassWindow = 20 * time.Millisecond
	// maxUnchecked is how often a lease can pass before Redis has said that it stands.
	maxUnchecked = 2
)

// Baton is a lease whose Hold has ended. It can be used once: by Release, Drop or
// Detach, or by an Acquire that gets it in a [Turn]. Later uses do nothing.
type Baton struct {
	lease *Lease
	used  bool // guarded by Keeper.mu

	wantsOutcome    bool          // the Hold was neither lost nor abandoned
	began, finished time.Duration // when the Hold did
	keepUntil       time.Duration // the end of its MinHold, or 0
}

// use reports whether this is the Baton's first use. The lease keeps its own record of
// that, so that even a copy of a Baton cannot be used again.
func (b *Baton) use() bool {
	l := b.lease
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	if b.used || !l.hasBaton {
		return false
	}
	b.used, l.hasBaton = true, false
	return true
}

// HeldFor returns how long the Baton's Hold lasted.
func (b *Baton) HeldFor() time.Duration { return b.finished - b.began }

// Suits reports whether a caller with these terms could take the lease over.
func (b *Baton) Suits(next *Terms) bool {
	l := b.lease
	if !b.wantsOutcome || next.Key != l.terms.Key || !next.canReplace() || !l.terms.canReplace() {
		return false
	}
	// Taking over is not announced, so it must not shorten a TTL that others sleep for.
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return next.Length >= l.longest
}

// pass gives the lease, as it is, a new Hold. It returns nil if the new terms need a
// lease of their own, or if this one has ended. The caller has used the lease's Baton,
// so the last Hold has ended, and no other can be made.
func (l *Lease) pass(next *Terms, began time.Duration) (hold *Hold) {
	if !l.terms.canShare() || !next.canShare() || next.Length != l.terms.Length {
		return nil
	}
	_ = l.update(func(now moment) {
		if now.mono < l.passUntil && l.unchecked < maxUnchecked {
			hold = &Hold{lease: l}
			l.hold, l.heldSince = hold, now.mono
			l.unchecked++
			l.keeper.journal.passed(l, now.mono, began)
		}
	})
	return hold
}

// vacate ends the lease, so that a local caller can ask for its place. If that caller's
// answer is slow, the release is sent anyway, and the later of the two does nothing.
func (l *Lease) vacate() {
	k := l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.clock.elapsed()
	l.beginReleaseLocked(0, now)
	l.release.stage, l.release.mayHaveRun = vacated, true
	k.scheduleLocked(l, now+k.conn.Timeout()/2, now) // which outlasts a WAIT, and leaves time for a release
}

// replaced takes the outcome of the call that asked for the lease's place.
func (l *Lease) replaced(call *conn.Call, verdict script.Verdict) {
	k := l.keeper
	k.mu.Lock()
	r := l.release
	needsRelease := verdict != script.Granted && r.stage == vacated
	switch {
	case verdict == script.Granted && r.stage != over:
		l.endReleaseLocked(Released{HandedOn: true})
	case needsRelease:
		// A denial inside a script is ERR, and may have come after the field was renamed.
		r.mayHaveRun = verdict != script.Spent && (retry.MayHaveRun(call) || conn.Code(call.Err) == "ERR")
		r.stage = sending
		k.wheel.Remove(&l.timer)
	}
	k.mu.Unlock()
	if needsRelease {
		l.sendRelease()
	}
}

// Release removes the lease from Redis, and returns the outcome. If Redis does not
// answer in time, the release goes on in the background.
func (b *Baton) Release() Released {
	if !b.use() {
		return Released{}
	}
	l, k := b.lease, b.lease.keeper
	timeout := b.timeout()
	r, now := l.beginRelease(b.keepUntil)
	giveUpAt := now + timeout
	call := r.Release()
	if timeout < k.conn.Timeout() {
		k.conn.Send(call, nil)
	} else {
		k.conn.Start(context.Background(), call) // quicker, but it may block for one timeout
	}
	if !call.WaitFor(giveUpAt - k.clock.elapsed()) {
		call.Then(func(call *conn.Call) { l.released(call) })
		return Released{Err: conn.ErrNoAnswer}
	}
	outcome, isOver := l.released(call)
	call.Free()
	if isOver {
		return outcome
	}
	return l.awaitRelease(context.Background(), giveUpAt-k.clock.elapsed())
}

// Drop is Release, but it does not wait.
func (b *Baton) Drop() {
	if b.use() {
		b.lease.beginRelease(b.keepUntil)
		b.lease.sendRelease()
	}
}

// timeout returns how long the Hold's caller waits for Redis. An outage that is known
// already counts towards it.
func (b *Baton) timeout() time.Duration {
	l := b.lease
	if !b.wantsOutcome {
		return l.cleanupTimeout()
	}
	return l.keeper.conn.Timeout() - l.keeper.conn.Unreachable(l.terms.Key)
}

// Await takes the place of Release for a Baton that was handed on. It returns once
// Redis has said whether the lease still stood, so that the last holder learns of a
// loss like any other.
func (b *Baton) Await() Released {
	l, timeout := b.lease, b.timeout()
	if !l.terms.canShare() {
		return l.awaitRelease(context.Background(), timeout)
	}
	runtime.Gosched() // or the next holder would wait for this goroutine's write
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, _, err := l.ask(ctx, 0, func(r *script.Request) *conn.Call {
		r.Record = false
		return r.Check()
	})
	switch {
	case err == nil:
		_ = l.update(func(moment) { l.unchecked-- })
	case errors.Is(err, watchdog.Deleted) && errors.Is(l.err(), errReleased):
		// A release or a replacement may have overtaken the check, and then has the answer.
		return l.awaitRelease(ctx, timeout)
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		err = conn.ErrNoAnswer
	}
	return Released{Err: err, HandedOn: true}
}

// Detach renews the lease one last time, and marks it so that another process can take
// it over. If that fails, the lease is released.
func (b *Baton) Detach(ctx context.Context) (err error) {
	if !b.use() {
		return errReleased
	}
	l := b.lease
	l.beginRelease(b.keepUntil)
	isDetached := false
	defer func() {
		if isDetached {
			l.skipRelease()
		} else { // also if one of ctx's methods has panicked
			l.sendRelease()
			l.awaitRelease(context.Background(), l.cleanupTimeout())
		}
	}()
	_, _, err = l.ask(ctx, l.terms.Length, (*script.Request).Detach)
	isDetached = err == nil
	return err
}
