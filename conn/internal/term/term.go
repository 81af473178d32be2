// Package term decides whether a write to Redis counts, and whether a primary
// may grant locks. Its functions are pure: they do no I/O and read no clock.
//
// Redis can lose writes whenever its primary restarts or is replaced. So a new
// primary grants nothing until every earlier lease has ended, unless there is
// proof that nothing was lost.
//
// # Words
//
//   - A [Term] is one server's unbroken time as the primary.
//   - The authority says which server is the primary. It is a majority of the
//     sentinels or of a cluster's primaries, or on a plain URL a new dial.
//   - The [Marker] is a key on each primary. It says since when clients have
//     known the present term, and whether that term is paused.
//   - A [Permit] lets one client count writes in one term, for a time V.
//   - L is the lease, or the Quarantine setting if that is shorter. A holder stops
//     within L of sending its last write that counted.
//   - R is V + 2S, where S is how late the authority's answers can be.
//
// # Rules
//
//  1. Beat. Read the term, then ask the authority, at time t. If it names this
//     server, read the marker, and first stamp it as paused from now if it is not
//     this term's. The permit ends at t + V, and carries the term's age at t.
//     See [Rules.Stamp] and [Rules.Issue].
//  2. Count. A write counts only if its reply arrives within a permit for the
//     term that ran it. See [Permit.Counts].
//  3. Pause. In a paused term, a renewal needs a permit of age R, and a grant one
//     of age R + L. Unlocks need no permit. See [Rules.Allows].
//  4. Extend. A write that every other server which could become the primary has
//     confirmed extends a live permit to V after it was sent. See [Rules.Extend].
//  5. Lift. A client whose permit allowed every grant is a [Witness] of that
//     term. If it sees in time that the next term has all of that term's writes,
//     it lifts the pause for everyone. See [Witness.Proves].
//  6. First use. A server of which nobody knows an earlier term is assumed to
//     have had none. This is the only rule that is not sound, and the Strict
//     setting turns most of it off. See firstuse.go.
//
// # Why this is safe
//
// Within one term, the lock's key excludes. Let term B be stamped at time s. The
// authority had named B by then, so no permit for an earlier term outlasts s + R,
// and no lease from one outlasts s + R + L. B grants nothing before that. It
// renews only after s + R, when no earlier term can grant any more, and only for a
// holder that is still live, whose lock nobody else can have been granted. If the
// marker is lost, it is stamped again, which only makes s later.
//
// Rule 4 keeps this true, since a server that confirms a write was still a replica
// after the write was sent, and so had not been named.
//
// A lift from term A to term B must account for three kinds of term:
//
//   - A is over, and B has all its writes. A's server keeps its old replication ID
//     as master_replid2 only after a partial resync, which B allows only if it has
//     every write of A's.
//   - The terms before A have no live lease that A lacks, since A allowed grants.
//   - The terms between A and B counted nothing. The witness's deadline never
//     passed, so none was named for long enough to give a permit of age R. Nor was
//     one lifted: A's server would then have followed it, and Redis remembers only
//     one earlier replication ID, so that A's would be gone once it followed B.
//
// # What is assumed
//
//   - Clocks run at nearly the same rate, and servers' clocks agree within L/10.
//   - Everyone takes a given lock with the same L.
//   - The authority names one term at a time, at most S late, and never returns to
//     an earlier term.
//   - A demoted primary does not copy its data from its own lagging replica.
//   - For rule 6, a restart that looks like a first boot is soon seen by a client
//     that knew the old server. Also, the authority does not move to an unrelated
//     server, or to one that was promoted long ago and never received a marker.
package term

import "time"

// Time is a reading of the client's clock, from any fixed start.
type Time = time.Duration

// Rules holds the protocol's constants and the user's settings.
type Rules struct {
	V time.Duration // how long a permit lasts
	S time.Duration // how late the authority's answers can be

	// FirstUseWait is how long a young server is watched before rule 6 opens it.
	FirstUseWait time.Duration
	// LongAgo is how old a promotion must be for rule 6 to overlook it.
	LongAgo time.Duration

	Quarantine    time.Duration // the most that L can be; if negative, nothing pauses
	TrustReplicas bool          // a promoted replica is not paused, though it may lack writes
	Strict        bool          // nothing is assumed of a server at first use
}

// R returns how long after a stamp an earlier term's permit can last.
func (r Rules) R() time.Duration { return r.V + 2*r.S }

// Term names one server's unbroken time as the primary. A restart changes RunID,
// and a promotion changes the rest.
type Term struct {
	RunID      string // run_id, or master_replid where there is none
	PrevReplID string // master_replid2, or empty if that is all zeros
	PrevOffset int64  // second_repl_offset
	Epoch      int64  // config-epoch under Sentinel, and otherwise 0
}

// Is reports whether t, which a server shows now, is the term that was known.
// Redis clears master_replid2 when it makes or frees its backlog, which starts
// no new term.
func (t Term) Is(known Term) bool {
	if t.RunID != known.RunID || t.Epoch != known.Epoch {
		return false
	}
	return t.PrevReplID == "" || t.PrevReplID == known.PrevReplID && t.PrevOffset == known.PrevOffset
}

// Server is what a server says of itself.
type Server struct {
	Term    Term
	ReplID  string // master_replid, which changes at every promotion
	Replica bool

	// Only rule 6 and TrustReplicas use the rest.
	Backlog     bool          // it has or lately had a replica, or was one
	Repointed   bool          // it has run REPLICAOF
	Loaded      bool          // it has loaded keys from a snapshot
	Followed    bool          // it has received a primary's writes since it started
	Uptime      time.Duration // it has been running for at least this long
	FollowerAge time.Duration // how long its oldest follower has been connected
}

// State says whether a term's pause applies.
type State uint8

// The states. A marker has only the first four.
const (
	None    State = iota // there is no marker, or no permit
	Paused               // rule 3 applies
	Lifted               // rule 5 has ended the pause
	Assumed              // rule 6 takes it that there is nothing to wait for
	Watched              // rule 6 will do so once FirstUseWait has passed
	Trusted              // TrustReplicas overrides the pause, for this client only
)

// Marker is the key that tells clients how old a term is.
type Marker struct {
	Term  Term
	Age   time.Duration // since it was stamped
	State State
}

// isFor reports whether m is the marker of t. One that is dated in the future
// shows that the server's clock went back, and is stamped again.
func (m Marker) isFor(t Term) bool { return m.State != None && t.Is(m.Term) && m.Age >= 0 }
