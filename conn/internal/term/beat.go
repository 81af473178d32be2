package term

import "time"

// Beat is what a client has learnt about a server that the authority names.
type Beat struct {
	// Asked is from just before the authority was asked.
	Asked Time
	// Server and Marker were read after the authority answered, and before Now.
	Server Server
	Marker Marker
	Now    Time

	// FirstRead is from just after this client first read the server's present term.
	FirstRead Time
	// FirstRunID is that of the first primary that this client reached, which may be gone
	// before it has given a permit.
	FirstRunID string
	// Contested means that the answers which name this server leave room for a
	// majority that still names its predecessor.
	Contested bool
	// HandedOver means that a witness has the proof of rule 5. See [Witness.Proves].
	HandedOver bool
	// Private means that the server cannot keep a marker, so that Marker is one in
	// the client's memory, of which other clients know nothing.
	Private bool
}

// Settled reports whether the authority has named this very term, and not an
// earlier one of the same server. Only then may a pause be dated or lifted.
func (b Beat) Settled() bool { return b.FirstRead <= b.Asked && !b.Contested }

// Action is what a beat must do next.
type Action uint8

// The actions.
const (
	Proceed  Action = iota // the marker may stay as it is, so a permit can be issued
	Write                  // replace the marker unless it has changed, and read it again
	AskAgain               // nothing follows from this beat
)

// Stamp is the first half of rule 1. It says what must become of the marker
// before this client has a permit. last is the latest permit that it had for
// these keys, from whichever server.
func (r Rules) Stamp(b Beat, last Permit) (Marker, Action) {
	if b.Server.Replica {
		return Marker{}, AskAgain
	}
	state := r.nextState(b, last)
	switch {
	case state == None:
		return b.Marker, Proceed
	case state != Assumed && !b.Settled():
		return Marker{}, AskAgain
	}
	return Marker{Term: b.Server.Term, State: state}, Write
}

// nextState returns the state to stamp, or None if there is nothing to stamp.
func (r Rules) nextState(b Beat, last Permit) State {
	current := b.Marker.isFor(b.Server.Term)
	switch {
	case r.Quarantine < 0:
		return None
	case b.HandedOver && current && b.Marker.State == Lifted:
		return None
	case b.HandedOver:
		return Lifted
	case !current:
		return r.firstState(b, last)
	case b.Marker.State == Assumed && r.refutes(b, last):
		return Paused
	case last.isForAnother(b.Server.Term) && b.Now-b.Marker.Age < last.Asked:
		// The authority named another term after this one was stamped, as late DNS
		// does. That breaks an assumption, and the best remedy is to pause again.
		return Paused
	}
	return None
}

// Issue is the second half of rule 1. It returns the permit that follows from a
// beat, which is zero unless [Rules.Stamp] says to proceed.
func (r Rules) Issue(b Beat, last Permit) Permit {
	if _, action := r.Stamp(b, last); action != Proceed {
		return Permit{}
	}
	p := Permit{Term: b.Server.Term, ReplID: b.Server.ReplID, Asked: b.Asked, End: b.Asked + r.V, Lone: r.IsLone(b, last)}
	var age time.Duration
	switch {
	case r.Quarantine < 0:
		p.State = Assumed
	case b.Marker.State == None || b.Marker.State == Assumed:
		p.State, age = r.assume(b), b.Server.Uptime
	case b.Marker.State == Paused && r.trusts(b, last):
		p.State = Trusted
	default:
		p.State, age = b.Marker.State, b.Marker.Age
	}
	// The age that matters is the one at which the authority was asked. An older
	// permit does not ripen: its term may have been deposed in the meantime.
	p.Age = age - (b.Now - b.Asked)
	return p
}

// trusts reports whether TrustReplicas applies: the server is a promoted replica
// that continues the history which this client knew, and that was not paused.
func (r Rules) trusts(b Beat, last Permit) bool {
	s := b.Server
	if !r.TrustReplicas || s.Term.PrevReplID == "" || !s.Followed || r.MayPause(last, b.Now) {
		return false
	}
	return !last.isForAnother(s.Term) || last.ReplID == s.Term.PrevReplID
}

// TakeOver returns the marker for a primary that has gained slots from another,
// for which the client had the permit donor. If the donor is paused, the primary
// takes over that pause, unless its own lasts longer.
func (r Rules) TakeOver(b Beat, donor Permit) (Marker, Action) {
	age := max(0, donor.ageAt(b.Now))
	if !r.MayPause(donor, b.Now) || b.Marker.State == Paused && b.Marker.Age <= age {
		return b.Marker, Proceed
	}
	// It is made a little younger, so that it is not too old when it is read again.
	// That takes another beat if the donor has only just been stamped.
	return Marker{Term: b.Server.Term, Age: max(0, age-r.V/3), State: Paused}, Write
}
