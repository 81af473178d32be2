package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

// Promptly is how long a holder may go on after a wipe. It leaves time to find
// a restarted server, and is well short of a default lease's first renewal.
const Promptly = 3 * time.Second

// Rule is a promise that a history can break.
type Rule string

// The rules.
const (
	Exclusion  Rule = "no more holders than the limit"
	TokensGrow Rule = "tokens grow"
	Told       Rule = "the holder of a wiped lock is told promptly"
	Served     Rule = "every waiter is served"
	Clean      Rule = "nothing is left behind"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule        Rule
	At          time.Time // zero if the breach has no moment
	Detail      string
	Unwitnessed Cause // if not empty, no client could have prevented it
}

// Check returns every violation in a finished history. No lock can exclude once
// someone deletes it, so a history with wipes answers to Told and not to Exclusion.
func Check(history History) (found []Violation) {
	names := byName(history.Holds)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		intact := len(history.Wipes) == 0
		if intact {
			found = append(found, history.overlaps(names[name])...)
		}
		found = append(found, staleTokens(names[name], intact)...)
	}
	for _, h := range history.Holds {
		if h.State == Waiting {
			found = append(found, Violation{Rule: Served, At: h.Asked, Detail: h.String()})
		}
		for _, wipe := range history.Wipes {
			if h.Granted.Before(wipe.Start) && h.Until.Sub(wipe.End) > Promptly {
				found = append(found, Violation{Rule: Told, At: wipe.End, Detail: h.String()})
			}
		}
	}
	for _, key := range history.Leftovers {
		found = append(found, Violation{Rule: Clean, Detail: key})
	}
	return found
}

// share is a hold, seen from one of its names.
type share struct {
	Hold
	limit int
}

// byName returns the holds that were ever live, in the order of their grants.
func byName(holds []Hold) map[string][]share {
	names := map[string][]share{}
	for _, h := range holds {
		if h.Until.IsZero() {
			continue
		}
		for _, claim := range h.Claims {
			names[claim.Name] = append(names[claim.Name], share{h, claim.Limit})
		}
	}
	for _, shares := range names {
		slices.SortFunc(shares, func(a, b share) int { return a.Granted.Compare(b.Granted) })
	}
	return names
}

// overlaps finds each grant that made more holds live than one of them allows.
func (history History) overlaps(shares []share) (found []Violation) {
	var live []share
	for _, s := range shares {
		live = slices.DeleteFunc(live, func(old share) bool { return old.Until.Before(s.Granted) })
		live = append(live, s)
		if slices.ContainsFunc(live, func(l share) bool { return len(live) > l.limit }) {
			found = append(found, Violation{Exclusion, s.Granted, fmt.Sprint(live), history.unwitnessed(live)})
		}
	}
	return found
}

// unwitnessed returns the cause of a loss that explains these holds, and that
// nobody could tell the last one's worker of. That worker dialled after the old
// server had failed, and until it had, no other was free of faults for as long as
// a client waits for a witness. On a server that has been running, none waits.
func (history History) unwitnessed(live []share) Cause {
	first, last := live[0], live[len(live)-1]
	for _, loss := range history.Losses {
		lastGrant, wait := loss.End, 400*time.Millisecond
		if loss.Cause == Failover { // a deposed primary may grant for a while
			lastGrant, wait = loss.End.Add(3*time.Second), 1500*time.Millisecond
		}
		if first.Asked.After(lastGrant) || last.Joined.Before(loss.Start) {
			continue
		}
		if loss.Cause == Replacement && last.Joined.Sub(loss.End) < wait {
			return loss.Cause
		}
		if last.Granted.Sub(loss.Start) < wait {
			continue // it did not wait, so a witness had been there
		}
		before, witnessed := Span{loss.End, loss.End.Add(max(wait, last.Joined.Sub(loss.End)))}, false
		for _, flush := range history.Flushes { // a witness leaves its notice again within a second
			if again := flush.End.Add(time.Second); flush.meets(Span{loss.End, last.Joined}) && again.After(before.Start) {
				before.Start = again
			}
		}
		for host, absences := range history.Absences {
			alive := before
			for _, kill := range history.Kills[host] { // its successor never saw the old server
				if kill.End.After(loss.Start) && kill.Start.Before(alive.End) {
					alive.End = kill.Start
				}
			}
			witnessed = witnessed || host != last.Host && alive.longestWithout(absences) >= wait
		}
		if !witnessed {
			return loss.Cause
		}
	}
	return ""
}

// staleTokens finds each token that is no greater than one surely made before it.
//
// Replies can overtake each other, so the order of grants alone proves nothing.
// One hold surely came first if it was granted before the other was asked for
// or, while the data is intact, if it was granted first and either is exclusive.
func staleTokens(shares []share, intact bool) (found []Violation) {
	shares = slices.DeleteFunc(slices.Clone(shares), func(s share) bool { return s.Token == 0 })
	greatest := make([]share, len(shares)+1) // greatest[n] is of the first n
	throughExclusive := 0                    // shares up to the latest exclusive one
	for i, s := range shares {
		earlier := sort.Search(i, func(j int) bool { return !shares[j].Granted.Before(s.Asked) })
		if intact && s.limit == Exclusive {
			earlier, throughExclusive = i, i+1
		} else {
			earlier = max(earlier, throughExclusive)
		}
		if rival := greatest[earlier]; s.Token <= rival.Token {
			found = append(found, Violation{Rule: TokensGrow, At: s.Granted, Detail: fmt.Sprintf("%v after %v", s, rival)})
		}
		if greatest[i+1] = greatest[i]; s.Token > greatest[i].Token {
			greatest[i+1] = s
		}
	}
	return found
}
