package term

// This file is rule 6. Without it, every new server would pause for a lease
// before its first lock, since a first boot looks like a restart that lost everything.

// firstState returns the state to stamp on a term that has no marker of its own,
// or None if it needs none yet.
func (r Rules) firstState(b Beat, last Permit) State {
	switch {
	case r.isSuspect(b, last):
		return Paused
	case r.IsLone(b, last), r.assume(b) == Watched:
		return None
	}
	return Assumed
}

// isSuspect reports whether there is a sign of an earlier term, on a server that
// has no marker of its present one.
func (r Rules) isSuspect(b Beat, last Permit) bool {
	if b.Marker.State != None || r.knowsBetter(b, last) {
		return true
	}
	// A promotion disconnects every follower, so it is older than their connections.
	// Where clients cannot share a marker, each new one would pause for ever after.
	overlooked := !r.Strict && (b.Server.FollowerAge >= r.LongAgo || b.Private)
	return b.Server.WasPromoted() && !overlooked
}

// refutes reports whether this client must pause a term that another has assumed open.
func (r Rules) refutes(b Beat, last Permit) bool {
	return r.knowsBetter(b, last) || r.Strict && b.Server.WasPromoted()
}

// knowsBetter reports whether this client knew another term, or knew this one as
// paused by a marker that has since been lost.
func (r Rules) knowsBetter(b Beat, last Permit) bool {
	if last.State == None {
		return b.FirstRunID != "" && b.FirstRunID != b.Server.Term.RunID
	}
	return last.isForAnother(b.Server.Term) || r.MayPause(last, b.Now) && !r.pausesFromBoot(b.Server)
}

// WasPromoted reports whether s shows that it was a replica, or that sentinels
// have chosen it. A restart from a snapshot can look the same.
func (s Server) WasPromoted() bool {
	return s.Term.PrevReplID != "" || s.Repointed || s.Term.Epoch > 0
}

// IsLone reports whether the server is on its own: nothing suggests an earlier
// term, and no replica could start a later one. It is never stamped, and its
// writes need no check of the term. On a plain URL, an open connection to it
// serves as the authority.
func (r Rules) IsLone(b Beat, last Permit) bool {
	return !b.Server.Backlog && (r.Quarantine < 0 || !r.isSuspect(b, last))
}

// assume returns the state of a term that has no known predecessor. Its age is
// taken to be the server's uptime.
func (r Rules) assume(b Beat) State {
	young := b.Server.Uptime < r.pause(r.Quarantine)
	switch {
	case r.pausesFromBoot(b.Server):
		return Paused
	case young && b.Marker.State == None && b.Asked-b.FirstRead < r.FirstUseWait:
		return Watched // a client that saw a restart may be about to stamp it
	}
	return Assumed
}

// pausesFromBoot reports whether the server's start is taken for a restart.
func (r Rules) pausesFromBoot(s Server) bool { return s.Loaded || r.Strict }
