// Package topology decides what a client may believe about a deployment: which
// servers are primaries, how many replicas must confirm a write, who vouches
// for a primary, and whether writes may have been lost.
//
// The decision is one pure function, [Next], from the old [View], some reports
// and the time to a new view. The package does no I/O and reads no clock.
// Reports may be duplicated, late, missing or a stranger's.
//
// It keeps three rules:
//
//   - members.go, strangers.go, identity.go: a server is known by its identity,
//     never by its address.
//   - confirm.go: a write counts only if the next primary will have it, or an
//     authority vouches for this one.
//   - quarantine.go: after writes may have been lost, nothing is granted until
//     those who relied on them must have stopped.
package topology

import (
	"slices"
	"time"
)

// Mode is the kind of a deployment.
type Mode string

// The modes.
const (
	Single   Mode = "single"
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

// Settings are what the user chose.
type Settings struct {
	Seeds      []string      // the URL's addresses
	Replicas   int           // how many must confirm; 0 is all, and negative is none
	Quarantine time.Duration // the longest; none unless it is positive
}

// View is one snapshot of a deployment. It never changes once [Next] has
// returned it.
type View struct {
	Settings
	Mode      Mode // empty until a server has answered, unless the URL names sentinels
	Primaries []Primary

	slots []uint16 // in a cluster, each slot's index in Primaries plus one; 0 if it has no owner

	opinions    []Opinion // the latest of each member
	seeds       seedState
	generations int // the highest Generation given out
}

// Primary is a server that takes writes.
type Primary struct {
	Shard            // as the members describe it; only Addr on a plain URL
	Server Server    // as it describes itself
	Seen   time.Time // when it last did so; zero if it has not yet

	// Generation changes when another server, or another history, takes its place.
	Generation int

	Confirmation Confirmation
	Confirm      int       // how many replicas must confirm a write
	Weak         bool      // a replica that can be promoted need not confirm
	NeedsVouch   bool      // its writes count only while it is vouched for
	Vouched      time.Time // when an authority was last asked, and called it the primary

	// Disowned is set while the sentinels know it by another run ID: it has
	// restarted and they have yet to notice, or it is a stranger.
	Disowned bool

	Loss          Loss
	History       History
	NoticesDenied bool // the server refused to look for them

	identity identityState
	count    countState
}

// Report is one piece of news for [Next]: a [Probe], a [Lookup], a [Wait] or
// [Answered].
type Report interface{ apply(v *View, now time.Time) }

// Probe is what one connection said about its server.
type Probe struct {
	Addr    string
	At      time.Time // before it was asked, or before the dial
	Dialled bool      // the connection is new, so it shows where Addr leads now
	Breaks  int64     // how often connections to Addr have failed
	Server  *Server   // nil from a sentinel
	Opinion *Opinion  // from a sentinel or a node of a cluster
}

func (r Probe) apply(v *View, now time.Time) {
	switch {
	case v.Mode != "":
	case r.Opinion != nil:
		v.Mode = Cluster
	default:
		v.Mode, v.Primaries = Single, []Primary{{Shard: Shard{Addr: r.Addr}}}
	}
	if r.Opinion != nil && v.Mode != Single {
		v.hear(r, now)
	}
	if p := v.At(r.Addr); p != nil && v.speaksFor(r, p) {
		v.identify(p, r, now)
	}
}

// Next returns the view that follows from old and the reports.
func Next(old *View, now time.Time, reports ...Report) *View {
	v := *old
	v.Primaries = slices.Clone(old.Primaries)
	for _, r := range reports {
		r.apply(&v, now)
	}
	for i := range v.Primaries {
		p := &v.Primaries[i]
		p.Disowned = v.disowns(p, &p.Server)
		v.count(p, now)
		v.endQuarantine(p, now)
	}
	return &v
}

// At returns the primary at addr, or nil.
func (v *View) At(addr string) *Primary {
	for i := range v.Primaries {
		if v.Primaries[i].Addr == addr {
			return &v.Primaries[i]
		}
	}
	return nil
}

// Owner returns the index in Primaries of key's primary, or -1.
func (v *View) Owner(key string) int {
	if v.slots == nil {
		return len(v.Primaries) - 1
	}
	return int(v.slots[Slot(key)]) - 1
}

// Serves reports whether some key belongs to p. A node that has just joined a
// cluster has none.
func (v *View) Serves(p *Primary) bool { return v.Mode != Cluster || len(p.Slots) > 0 }

// RoutesLike reports whether both views send every key to the same server.
func (v *View) RoutesLike(other *View) bool {
	return slices.Equal(v.slots, other.slots) && slices.EqualFunc(v.Primaries, other.Primaries,
		func(a, b Primary) bool { return a.Addr == b.Addr && a.Generation == b.Generation })
}

func later(times ...time.Time) time.Time   { return slices.MaxFunc(times, time.Time.Compare) }
func earlier(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
