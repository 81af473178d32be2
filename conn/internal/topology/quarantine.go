package topology

import (
	"fmt"
	"slices"
	"time"
)

const (
	// WitnessWait is how long the first client of a young server waits for one
	// that saw it restart. Uptime alone cannot tell a restart from a first boot.
	WitnessWait = 400 * time.Millisecond
	// promotionWait is the same for a server that was promoted. The old primary may
	// live on, so a witness learns of it only by its next refresh.
	promotionWait = 1500 * time.Millisecond
	// nameMovesWithin is how long after a promotion a plain URL may still lead to
	// the old primary, whose writes count until then.
	nameMovesWithin = time.Hour
	// maxLookback bounds the seconds that one lookup asks about.
	maxLookback = 1000
)

const (
	reasonRestart  = "Redis restarted"
	reasonStranger = "another server became the primary, and it may lack the last writes"
	reasonWeak     = "a primary restarted or was replaced while a replica did not confirm its writes, or a slot was moving"
	reasonTwice    = "the primary was replaced twice in quick succession"
	reasonNotice   = "another client saw a restart or failover that may have lost writes"
)

// Loss is the latest event in which a primary may have lost writes. It is zero
// once every quarantine for it is over.
type Loss struct {
	At      time.Time     // by when it had happened
	Extra   time.Duration // for how much longer the old primary's writes could count
	Reason  string
	Hearsay bool // from a notice, which is not passed on, or it might never lapse
}

// lose keeps whichever loss has the later quarantine.
func (p *Primary) lose(l Loss) {
	if l.At.Add(l.Extra).After(p.Loss.At.Add(p.Loss.Extra)) {
		p.Loss = l
	}
}

// IsRivalled reports whether the old primary's writes could still count at that
// time. A lease that is renewed on p may then run out there, and be granted again.
func (p *Primary) IsRivalled(at time.Time) bool { return at.Before(p.Loss.At.Add(p.Loss.Extra)) }

// Guarded reports whether [View.Pause] can hold back any lease on p.
func (p *Primary) Guarded() bool { return !p.Loss.At.IsZero() || p.Disowned || p.History < Cleared }

// Pause returns why p may not grant a lease of that length now, and until when.
// By the end of a quarantine, a lease like it from before the loss has run out.
// The reason is empty if p may.
func (v *View) Pause(p *Primary, lease time.Duration, now time.Time) (reason string, until time.Time) {
	switch until = p.Loss.At.Add(min(min(lease, v.Quarantine)+p.Loss.Extra, v.Quarantine)); {
	case now.Before(until):
		return p.Loss.Reason, until
	case p.Disowned:
		return "the sentinels know the primary by another run ID", now.Add(time.Second)
	case p.History < Cleared:
		return "it is not yet known whether Redis has lost writes", now.Add(WitnessWait)
	}
	return "", time.Time{}
}

func (v *View) endQuarantine(p *Primary, now time.Time) {
	if !now.Before(p.Loss.At.Add(v.Quarantine)) {
		p.Loss = Loss{}
	}
	if v.Quarantine <= 0 || !p.Seen.IsZero() && !p.TakesNotices() {
		p.History = Known
	}
}

// TakesNotices reports whether notices on p can be dated. A proxy's uptime is
// no clock for them, since other clients may reach another proxy.
func (p *Primary) TakesNotices() bool {
	return !p.Server.Clock.IsZero() && (p.Identified() || p.Server.Boot.IsZero())
}

// succession returns what may be lost now that s, at addr, has replaced old.
// That is nothing only if s was a replica that had to confirm old's writes.
//
// A young server at the same address need not mean that old is dead: a name can
// move to a replica that has just restarted. So a weak primary is tested for
// first, and a restart is only a server whose INFO shows no promotion.
func succession(old *Primary, addr string, s *Server, now time.Time) Loss {
	unknown := s.ReplID == "" || old.Server.ReplID == ""
	// A server that restarts from a snapshot names its predecessor too.
	followed := s.PrevReplID == old.Server.ReplID && s.HasFollowed && !s.Boot.After(old.Seen)
	switch {
	case !old.count.exposedAt.IsZero() && old.Seen.Sub(old.count.exposedAt) < VouchFor:
		return Loss{At: now, Extra: VouchFor, Reason: reasonWeak}
	case addr == old.Addr && unknown:
		return Loss{At: now, Reason: reasonRestart}
	case addr == old.Addr && !s.WasPromoted() && s.ID != old.Server.ID && s.Boot.Add(time.Second).After(old.Seen):
		return restart(s, now)
	case old.Confirm > 0 && (followed && s.PrevOffset >= old.count.acked || unknown):
		return Loss{}
	}
	return Loss{At: now, Extra: VouchFor, Reason: reasonStranger}
}

func restart(s *Server, now time.Time) Loss {
	return Loss{At: earlier(now, s.Boot.Add(time.Second)), Reason: reasonRestart}
}

// History is how much a client knows of what came before a primary.
type History uint8

// The states. Nothing is granted before Cleared.
const (
	Unknown   History = iota // it must look for notices, and wait for one if the server is young or was promoted
	Inherited                // it saw the predecessor, so one look is enough
	Cleared                  // it has looked, and is to tell others that they need not wait
	Known
)

// Notice is a message for later clients. It is kept in a server's script cache,
// which takes no key and no right to one, and which a restart empties.
type Notice struct {
	kind   noticeKind
	Script string
	second int64
}

type noticeKind uint8

const (
	lost    noticeKind = iota // writes from before this second of its clock may be lost
	lagged                    // at this offset of a history, it missed writes that counted
	unasked                   // in this hour of its clock, writes counted without it at any offset
	cleared                   // a client has looked, and left a notice of any loss
)

func notice(kind noticeKind, id string, n int64) Notice {
	what := [...]string{"lost", "lagged", "unasked", "cleared"}[kind]
	return Notice{kind, fmt.Sprintf("return 0 -- holdfast: %s %s %d", what, id, n), n}
}

// LagNotice returns the notice to leave with s, which is [View.Lagging] behind p.
// One of an offset lapses when s catches up. But the offset says nothing of a
// replica that is never waited for, or of a former primary that has yet to be
// demoted, so theirs lapses with time.
func (v *View) LagNotice(p *Primary, s *Server, now time.Time) Notice {
	if s.Replica && v.waitsForAll(p) {
		return notice(lagged, s.ReplID, s.Offset)
	}
	return unaskedNotice(s, s.ReplID, now)
}

// unaskedNotice is dated coarsely, since a server keeps every notice.
func unaskedNotice(s *Server, replID string, at time.Time) Notice {
	return notice(unasked, s.ID+" "+replID, int64(at.Sub(s.Clock)/time.Hour))
}

// clearedNotice holds until p is next promoted. Sentinels can do that to a
// server that never stopped being a primary, and only their epoch shows it.
// A cluster's epoch also moves with slots.
func (v *View) clearedNotice(p *Primary) Notice {
	id := p.Server.ID + " " + p.Server.PrevReplID
	if v.Mode == Sentinel {
		id = fmt.Sprint(id, " ", p.Epoch)
	}
	return notice(cleared, id, p.Server.PrevOffset)
}

// Sought returns the notices to look for on p.
func (v *View) Sought(p *Primary, now time.Time) []Notice {
	if p.History >= Cleared {
		return nil
	}
	s := &p.Server
	notices := []Notice{v.clearedNotice(p), notice(lagged, s.PrevReplID, s.PrevOffset)}
	for _, at := range []time.Time{now, now.Add(-time.Hour)} {
		notices = append(notices, unaskedNotice(s, s.PrevReplID, at), unaskedNotice(s, s.ReplID, at))
	}
	last := int64((now.Sub(s.Clock)+VouchFor)/time.Second) + 1
	span := min(int64(v.Quarantine/time.Second), maxLookback) + int64(VouchFor/time.Second) + 3
	for second := max(0, last-span); second <= last; second++ {
		notices = append(notices, notice(lost, s.ID, second))
	}
	return notices
}

// Owed returns the notices to leave with p, in order.
func (v *View) Owed(p *Primary) (notices []Notice) {
	s := &p.Server
	if l := p.Loss; !l.At.IsZero() && !l.Hearsay && p.TakesNotices() {
		// Second 0 stands for the start of the server, which is within its first.
		second := int64((l.At.Add(l.Extra).Sub(s.Clock)-bootJitter)/time.Second) + 1
		if second <= 1 {
			second = 0
		}
		notices = append(notices, notice(lost, s.ID, second))
	}
	if p.History == Cleared {
		notices = append(notices, v.clearedNotice(p))
	}
	return notices
}

// bootJitter is how much two readings of a server's start may differ.
const bootJitter = 50 * time.Millisecond

// Lookup is the outcome of looking for the notices that were [View.Sought].
type Lookup struct {
	Generation int
	At         time.Time // before it was sent
	Found      []Notice
	Denied     bool
	// Repointed means that the server has run REPLICAOF, so it may have been promoted.
	Repointed bool
	// Followed is for how long a replica has been connected. A promotion
	// disconnects them all, so it is at least that old.
	Followed time.Duration
}

// ShowsPromotion reports whether s may have been promoted, by its own INFO or by r.
func (r Lookup) ShowsPromotion(s *Server) bool { return s.WasPromoted() || r.Repointed }

func (r Lookup) apply(v *View, now time.Time) {
	p := v.generation(r.Generation)
	if p == nil || p.History >= Cleared {
		return
	}
	if p.NoticesDenied = r.Denied; !p.Identified() && p.identity.marked.IsZero() {
		p.identity.marked = now
	}
	has := func(kind noticeKind) bool {
		return slices.ContainsFunc(r.Found, func(n Notice) bool { return n.kind == kind })
	}
	for _, n := range r.Found {
		loss := restart(&p.Server, now)
		if end := p.Server.Clock.Add(time.Duration(n.second) * time.Second); n.second > 0 {
			loss = Loss{At: earlier(now, end), Extra: max(0, end.Sub(now)), Reason: reasonNotice}
		}
		if loss.Hearsay = true; n.kind == lost && (p.Loss.At.IsZero() || p.Loss.Hearsay || loss.At.Sub(p.Loss.At) > time.Second) {
			p.lose(loss)
		}
	}

	lately := v.Quarantine + time.Second
	young := now.Sub(p.Server.Boot) < lately
	if p.Server.Boot.IsZero() {
		young = !r.Denied // a restart would have emptied the cache
	}
	if v.Mode == Single {
		lately = max(lately, nameMovesWithin)
	}
	promoted := r.ShowsPromotion(&p.Server) && r.Followed < lately && !r.Denied
	switch waited := r.At.Sub(p.identity.first); {
	case has(cleared):
		p.History = Known
	case has(lagged), has(unasked):
		// Nobody knows when it was promoted, so the first to look dates it.
		p.lose(Loss{At: now, Extra: VouchFor, Reason: reasonWeak})
		p.History = Cleared
	case promoted:
		if p.History == Inherited || waited >= promotionWait {
			p.History = Cleared
		}
	case !young || p.History == Inherited || !p.Loss.At.IsZero():
		p.History = Known
	case waited >= WitnessWait:
		p.History = Cleared
	}
}
