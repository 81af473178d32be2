package term

import "time"

// Permit lets a client count writes in one term. The zero value allows nothing.
type Permit struct {
	Term   Term
	ReplID string // the term's master_replid
	State  State
	Asked  Time          // when the authority was asked
	Age    time.Duration // the term was at least this old then
	End    Time
	Lone   bool // see [Rules.IsLone]
}

// IsLive reports whether p has yet to end.
func (p Permit) IsLive(now Time) bool { return p.State != None && now < p.End }

// Counts is rule 2. It reports whether a write counts whose reply had arrived by
// now, given that p allows it. The write went to the server that p is for, which
// afterwards gave its role and master_replid in after. A lone server is not asked.
func (p Permit) Counts(after Server, now Time) bool {
	sameTerm := p.Lone || !after.Replica && after.ReplID == p.ReplID
	return sameTerm && p.IsLive(now)
}

// Allows is rule 3. It reports whether p allows the grant of a lease of that
// length, or a renewal if lease is 0.
func (r Rules) Allows(p Permit, lease time.Duration) bool {
	switch p.State {
	case Lifted, Assumed, Trusted:
		return true
	case Watched:
		return lease == 0 || p.Age >= r.pause(lease)
	case Paused:
		return p.Age >= r.pause(lease)
	}
	return false
}

// pause returns the age that a paused term needs: R + L, which is R for a renewal.
func (r Rules) pause(lease time.Duration) time.Duration {
	return r.R() + min(lease, r.Quarantine)
}

// PausedUntil returns when a beat can first give a permit that allows the lease,
// if p is paused.
func (r Rules) PausedUntil(p Permit, lease time.Duration) Time {
	return p.Asked - p.Age + r.pause(lease)
}

// MayPause reports whether p's term is still paused for the longest lease.
func (r Rules) MayPause(p Permit, now Time) bool {
	return p.State == Paused && now < r.PausedUntil(p, r.Quarantine)
}

// Extend is rule 4. The caller has a write, sent at that time, which every other
// server that could become the primary has confirmed. The permit's age stays.
func (r Rules) Extend(p Permit, sent Time, after Server, now Time) Permit {
	if p.Counts(after, now) {
		p.End = max(p.End, sent+r.V)
	}
	return p
}

func (p Permit) isForAnother(t Term) bool { return p.State != None && !t.Is(p.Term) }

func (p Permit) ageAt(now Time) time.Duration { return p.Age + now - p.Asked }
