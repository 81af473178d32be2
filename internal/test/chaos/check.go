package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
)

// Promptly is how long a holder may go on after a wipe. It leaves time to find
// a restarted server, and is well short of a default lease's first renewal.
const Promptly = 3 * time.Second

// Two of the library's periods.
const (
	PermitLife   = 3 * time.Second        // how long a deposed primary's writes may still count
	FirstUseWait = 400 * time.Millisecond // for a client that knew a new server's predecessor
)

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
	Rule   Rule
	At     time.Time // zero if the breach has no moment
	Detail string
	Exempt Exception // if not empty, the library does not promise otherwise
}

// Check returns every violation in a finished history. No lock can exclude once
// someone deletes it, so a history with wipes answers to Told and not to Exclusion.
func Check(history History) (found []Violation) {
	granted := slices.DeleteFunc(slices.Clone(history.Holds), func(h Hold) bool { return h.Until.IsZero() })
	slices.SortFunc(granted, func(a, b Hold) int { return a.Granted.Compare(b.Granted) })
	intact := len(history.Wipes) == 0
	if intact {
		found = history.overlaps(granted)
	}
	names := byName(granted)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		found = append(found, staleTokens(names[name], intact)...)
	}
	for _, h := range history.Holds {
		if h.State == Waiting {
			found = append(found, Violation{Rule: Served, At: h.Since, Detail: h.String()})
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

// byName keeps the holds in their order.
func byName(holds []Hold) map[string][]share {
	names := map[string][]share{}
	for _, h := range holds {
		for _, claim := range h.Claims {
			names[claim.Name] = append(names[claim.Name], share{h, claim.Limit})
		}
	}
	return names
}

// overlaps shows the holds to the referee, in the order of their grants.
func (history History) overlaps(granted []Hold) (found []Violation) {
	var referee harness.Referee[Hold]
	for _, h := range granted {
		liveAt := func(at time.Time) bool { return !h.Until.Before(at) }
		for _, o := range referee.Grant(h.Granted, harness.Hold[Hold]{Record: h, Claims: h.Claims, LiveAt: liveAt}) {
			found = append(found, Violation{Exclusion, h.Granted, fmt.Sprint(append(o.Beside, h)), history.exception(o)})
		}
	}
	return found
}

// exception returns the exception that explains an overlap, if any does. Its
// oldest hold must come from before the gap, and its newest from after.
func (history History) exception(o harness.Overlap[Hold]) Exception {
	first, last := o.Beside[0], o.Granted
	for _, gap := range history.Gaps {
		if first.Asked.After(gap.End) || last.Granted.Before(gap.Start) {
			continue
		}
		// A worker that knew the old server must pause the new one.
		isNewcomer := last.Joined.After(gap.Start)
		nobodyCame := gap.Marked.IsZero() || min(gap.Marked.Sub(gap.Start), gap.Marked.Sub(last.Born)) > FirstUseWait
		switch {
		case gap.Exception == FirstBoot && isNewcomer && nobodyCame && last.Granted.Sub(gap.Start) >= FirstUseWait,
			gap.Exception == Stranger && isNewcomer,
			gap.Exception == SlotMove && gap.Name == o.Name:
			return gap.Exception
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
		if intact && s.limit == harness.Exclusive {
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
