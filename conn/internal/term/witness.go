package term

// Witness is a client's knowledge of a term that allowed every grant, by which it
// can lift the pause of the next. This file is rule 5. The zero value proves nothing.
type Witness struct {
	RunID, ReplID string
	// Deadline is the earliest time at which a later term could count a write.
	Deadline Time
}

// IsLive reports whether w may yet prove a handover.
func (w Witness) IsLive(now Time) bool { return w.ReplID != "" && now < w.Deadline }

// Observe returns the witness of a client that had w, and now has the permit p.
func (r Rules) Observe(w Witness, p Permit) Witness {
	switch {
	case p.State != Trusted && r.Allows(p, r.Quarantine):
		return Witness{RunID: p.Term.RunID, ReplID: p.ReplID, Deadline: p.End}
	case p.Term.RunID == w.RunID:
		return Witness{} // its server is paused again
	}
	return w
}

// Prolong moves w's deadline if the authority, which was asked at that time, still
// names w's server although that is now a replica. No later term had been named
// by then. A deadline that has passed stays so.
func (r Rules) Prolong(w Witness, named Server, asked, now Time) Witness {
	if w.IsLive(now) && named.Term.RunID == w.RunID && named.Replica {
		w.Deadline = max(w.Deadline, asked+r.V)
	}
	return w
}

// Proves reports whether successor, which the authority has named by now, has
// every write of w's term. old is what w's own server says now.
//
// The successor's master_replid2 shows only that it had some of w's writes. The old
// server's shows that it had all: Redis refuses a partial resync to a server that is
// ahead, and a full resync clears master_replid2.
func (w Witness) Proves(old, successor Server, now Time) bool {
	demoted := old.Term.RunID == w.RunID && old.Replica
	follows := old.ReplID == successor.ReplID
	partialResync := old.Term.PrevReplID == w.ReplID && successor.Term.PrevReplID == w.ReplID
	return w.IsLive(now) && demoted && follows && partialResync
}
