package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// checker judges a seeded run by what callers were told and what the servers
// hold. Its methods take the world's mutex, but for those named Locked,
// which need it.
type checker struct {
	*world
	plan plan

	journal  []event
	counts   tally
	violated bool
	claims   []*claim // granted, and not yet unlocked
	referee  harness.Referee[*claim]
	primary  *server            // whose writes will last; of independent servers, the first
	dials    []*span            // of each host, in the order in which they began
	stamps   map[*server]string // the state and date of each marker
	boots    []*boot

	tokens     map[string]int64  // the greatest of each name
	reserved   map[string]*claim // the last hold of each name that had a MinHold
	changedBy  map[string]string // the operation that last changed each key, renewals aside
	evicted    map[string]time.Time
	revocable  map[string]bool      // names on which Revoke has been called
	released   map[string]bool      // private names whose release has reached the server
	detached   map[string]time.Time // when each field's detach last reached the server
	askedFor   map[string]time.Time // when each field's first holder asked for it
	dataLosses []*span
}

// span is a stretch of time. Its end is zero while it lasts.
type span struct{ from, to time.Time }

// claim is one call of Lock, and the hold that it gave.
type claim struct {
	kind
	host    *host
	owner   *worker
	minHold time.Duration
	asked   time.Time

	granted time.Time
	ctx     context.Context
	held    *lock.Held // nil inside Do
	id      string     // "" inside Do
	until   time.Time  // once revoked: its lease's end, up to which it may wind down
	over    bool       // its caller is done with it
}

func (c *claim) String() string {
	_, serial, _ := strings.Cut(c.id, ":")
	return strings.TrimSpace(fmt.Sprintf("%s's %s %s", c.owner.name, c.label, serial))
}

func (c *claim) live() bool { return !c.over && (c.ctx.Err() == nil || time.Now().Before(c.until)) }

// event is a line of the journal.
type event struct {
	at    time.Time
	about []use // none for a fault
	text  string
}

// tally counts what happened, to show what a run reached.
type tally map[string]int

func newChecker(w *world, p plan) *checker {
	c := &checker{
		world: w, plan: p, counts: tally{}, stamps: map[*server]string{},
		tokens: map[string]int64{}, reserved: map[string]*claim{}, released: map[string]bool{},
		changedBy: map[string]string{}, evicted: map[string]time.Time{}, revocable: map[string]bool{},
		detached: map[string]time.Time{}, askedFor: map[string]time.Time{},
	}
	c.primary = w.servers[0]
	for _, s := range w.servers {
		s.OnWrite = func(key, operation string) { c.wroteLocked(s, key, operation) }
		s.onCommand = c.commandLocked
	}
	return c
}

func (c *checker) wroteLocked(s *server, key, operation string) {
	switch {
	case key == marker:
		c.markedLocked(s)
	case operation != "renew":
		if s == c.primary {
			c.changedBy[key] = operation
		}
		c.noteLocked([]use{{name: key}}, "%s: %s wrote", s.name, operation)
	}
}

func (c *checker) commandLocked(args []string) {
	if i := slices.Index(args, "detach"); i >= 0 {
		for _, field := range args[i:] {
			c.detached[field] = time.Now()
		}
	}
	if slices.Contains(args, "release") {
		for _, arg := range args {
			if strings.HasPrefix(arg, private) {
				c.released[arg] = true
			}
		}
	}
}

func (c *checker) noteLocked(about []use, format string, args ...any) {
	c.journal = append(c.journal, event{time.Now(), about, fmt.Sprintf(format, args...)})
}

func (c *checker) count(what string) { c.locked(func() { c.counts[what]++ }) }

// violateLocked fails the run. The first time, it shows what led up to that.
func (c *checker) violateLocked(invariant string, about []use, format string, args ...any) {
	if c.counts["violations of "+invariant]++; c.violated || c.plan.reckless {
		return
	}
	c.violated = true
	var lines []string
	for _, e := range c.journal {
		if e.about == nil || slices.ContainsFunc(e.about, func(u use) bool { return find(about, u.name) != nil }) {
			lines = append(lines, fmt.Sprintf("%12.4f %s", e.at.Sub(c.began).Seconds(), e.text))
		}
	}
	lines = slices.Compact(lines)
	c.Errorf("%s: %s\nat %.4f s of %+v, after:\n%s", invariant, fmt.Sprintf(format, args...),
		time.Since(c.began).Seconds(), c.plan, strings.Join(lines[max(0, len(lines)-*history):], "\n"))
}

func (c *checker) violate(invariant string, about []use, format string, args ...any) {
	c.locked(func() { c.violateLocked(invariant, about, format, args...) })
}

func find(uses []use, name string) *use {
	if i := slices.IndexFunc(uses, func(u use) bool { return u.name == name }); i >= 0 {
		return &uses[i]
	}
	return nil
}

// lostDataLocked reports whether writes may have been lost between two times.
func (c *checker) lostDataLocked(from, to time.Time) bool {
	return slices.ContainsFunc(c.dataLosses, func(loss *span) bool { return (loss.to.IsZero() || !loss.to.Before(from)) && !loss.from.After(to) })
}

// leasedSinceLocked returns when h's lease was asked for. One that was passed to h
// can be older than h's call.
func (c *checker) leasedSinceLocked(h *claim) time.Time {
	if first, ok := c.askedFor[h.id]; ok && first.Before(h.asked) {
		return first
	}
	return h.asked
}

// intactLocked reports whether only its own lease can have taken h's field away.
func (c *checker) intactLocked(h *claim) bool {
	name, since := h.uses[0].name, c.leasedSinceLocked(h)
	return !c.lostDataLocked(since, time.Now()) && c.evicted[name].Before(since) && !c.revocable[name]
}

// granted checks a new hold against the others.
func (c *checker) granted(h *claim, token int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.granted = time.Now()
	c.counts["granted: "+h.label]++
	if _, passed := c.askedFor[h.id]; !passed && h.id != "" {
		c.askedFor[h.id] = h.asked
	}
	c.noteLocked(h.uses, "%v granted", h)
	c.checkExclusionLocked(h)
	for _, u := range h.uses {
		c.checkMinHoldLocked(h, u)
	}
	c.claims = append(c.claims, h)

	if name := h.uses[0].name; token != 0 {
		if token <= c.tokens[name] && !c.lostDataLocked(h.asked, h.granted) {
			c.violateLocked("tokens grow", h.uses, "%v has %d after %d", h, token, c.tokens[name])
		}
		c.tokens[name] = max(token, c.tokens[name])
	}
}

func (c *checker) checkExclusionLocked(h *claim) {
	if !h.live() {
		return
	}
	hold := harness.Hold[*claim]{Record: h, Owner: h.owner.name, LiveAt: func(time.Time) bool { return h.live() }}
	for _, u := range h.uses {
		hold.Claims = append(hold.Claims, u.claim())
	}
	for _, overlap := range c.referee.Grant(h.granted, hold) {
		if why := c.explainLocked(append(overlap.Beside, h)); why != "" {
			c.counts["overlaps exempt: "+why]++
		} else {
			c.violateLocked("exclusion", h.uses, "%v has %q beside %v", h, overlap.Name, overlap.Beside)
		}
	}
}

// explainLocked returns an exception that applies to any two of the holds, or "".
func (c *checker) explainLocked(holds []*claim) (why string) {
	for i, a := range holds {
		for _, b := range holds[:i] {
			why = cmp.Or(why, c.exceptionLocked(a, b))
		}
	}
	return why
}

func (c *checker) checkMinHoldLocked(h *claim, u use) {
	if last := c.reserved[u.name]; last != nil && c.intactLocked(last) && h.granted.Sub(last.asked) < last.minHold {
		c.violateLocked("MinHold", h.uses, "%v follows %v too soon", h, last)
	}
	if h.minHold > 0 {
		c.reserved[u.name] = h
	}
}

// checkLease checks that Redis has h's field, and will until expiry. It is called
// while h is live, and at the moment when it is told to stop.
func (c *checker) checkLease(h *claim, expiry time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, name := c.primary, h.uses[0].name
	if h.set || h.id == "" || s.down || !c.intactLocked(h) {
		return
	}
	ttl := time.Duration(s.Do("PTTL", name).Int) * time.Millisecond
	if s.Do("HEXISTS", name, h.id).Int == 0 {
		c.violateLocked("the holder stops first", h.uses, "the field of %v is gone (%v)", h, context.Cause(h.ctx))
	} else if ttl+time.Millisecond < time.Until(expiry) {
		c.violateLocked("the holder stops first", h.uses, "%v counts on %v more, and the key has %v", h, time.Until(expiry), ttl)
	}
}

// ended records that h's caller is done with it.
func (c *checker) ended(h *claim) {
	c.locked(func() {
		c.claims = slices.DeleteFunc(c.claims, func(other *claim) bool { return other == h })
		h.over, h.host.lastHeld = true, time.Now()
		c.noteLocked(h.uses, "%v ends (%v)", h, context.Cause(h.ctx))
	})
}

// unlocked checks the result of an Unlock that was called at the given time.
func (c *checker) unlocked(h *claim, called time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts["Unlock: "+class(err)]++
	c.noteLocked(h.uses, "%v unlocked: %v", h, err)
	if took := time.Since(called); took > c.plan.timeout+moment {
		c.violateLocked("Unlock waits one Timeout at most", h.uses, "%v took %v", h, took)
	}
	c.checkErrorLocked(h, err, lock.ErrLost, lock.ErrUnavailable, lock.ErrClosed)
	if err != nil || h.minHold == 0 {
		return
	}
	// A late copy of an acquire may keep the key longer, but no renewal may.
	c.after(max(0, time.Until(h.granted.Add(h.minHold)))+time.Since(called)+moment, func() {
		s, name := c.primary, h.uses[0].name
		last := c.reserved[name] == h && c.changedBy[name] == "release"
		if last && !s.down && !c.lostDataLocked(h.asked, time.Now()) && s.restarted.Before(h.asked) && s.Do("EXISTS", name).Int == 1 {
			c.violateLocked("a released lease stays released", h.uses, "%v outlasts its MinHold", h)
		}
	})
}

// oldestAnswer is how long before a call Redis may have given the answer to it.
const oldestAnswer = 100*time.Millisecond + moment

// refused checks the error of an acquire.
func (c *checker) refused(h *claim, bounded bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts["Lock: "+class(err)]++
	c.noteLocked(h.uses, "%v refused: %v", h, err)
	c.checkErrorLocked(h, err, lock.ErrBusy, lock.ErrUnavailable, lock.ErrClosed, context.Canceled)
	if errors.Is(err, lock.ErrBusy) && strings.HasPrefix(h.uses[0].name, private) {
		c.violateLocked("a script can run twice", h.uses, "%v was refused by its own earlier try", h)
	}
	if !errors.Is(err, lock.ErrBusy) || errors.Is(err, context.Canceled) {
		return
	}
	if !bounded {
		c.violateLocked("errors", h.uses, "%v would wait, but got %v", h, err)
	}
	// A client knows that a lock is busy from Redis, or from holding it.
	recent := h.asked.Add(-oldestAnswer)
	if h.host.lastHeld.Before(h.asked) &&
		!slices.ContainsFunc(c.claims, func(other *claim) bool { return other.host == h.host }) &&
		!slices.ContainsFunc(h.host.links, func(l *link) bool { return l.heard.After(recent) }) {
		c.violateLocked("an outage is never ErrBusy", h.uses, "%v last heard from Redis %v ago", h, time.Since(h.host.heard))
	}
}

// checkErrorLocked checks that err is nil or of an expected class, and has a cause.
func (c *checker) checkErrorLocked(h *claim, err error, expected ...error) {
	is := func(target error) bool { return errors.Is(err, target) }
	switch {
	case err == nil:
	case !slices.ContainsFunc(expected, is), is(lock.ErrBusy) && is(lock.ErrUnavailable):
		c.violateLocked("errors", h.uses, "%v got %q, of no one class", h, err)
	case is(lock.ErrClosed) && !h.host.closing:
		c.violateLocked("errors", h.uses, "%v got %q from an open client", h, err)
	case c.plan.calm && (is(lock.ErrUnavailable) || is(watchdog.Unreachable)):
		c.violateLocked("errors", h.uses, "%v got %q with nothing wrong", h, err)
	}
}

func (c *checker) checkError(h *claim, err error, expected ...error) {
	c.locked(func() { c.checkErrorLocked(h, err, expected...) })
}

func class(err error) string {
	for _, known := range []error{nil, context.Canceled, lock.ErrClosed, lock.ErrLost, lock.ErrBusy, lock.ErrUnavailable, lock.ErrTicket} {
		if errors.Is(err, known) {
			return fmt.Sprint(known)
		}
	}
	return "other"
}
