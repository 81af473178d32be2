package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// tally is the figures of a run, by the heading of their row.
type tally map[string]int

// The rows that sum up a run. The others are kinds of fault.
const (
	faultsRow      = "faults"
	serverRow      = "on servers"
	failoversRow   = "failovers among those"
	overlappingRow = "on servers, during another there"
	underHoldRow   = "on servers, begun while a lock was held"
	grantsRow      = "grants"
	toldRow        = "holders told of loss"
	violationsRow  = "violations"
)

func exemptRow(e Exception) string { return "overlaps exempt: " + string(e) }

var summary = []string{
	faultsRow, serverRow, failoversRow, overlappingRow, underHoldRow, grantsRow, toldRow,
	exemptRow(FirstBoot), exemptRow(Stranger), exemptRow(SlotMove), violationsRow,
}

func newTally(injected []injection, holds []Hold, violations []Violation) tally {
	t := tally{}
	count := func(row string, counts bool) {
		if counts {
			t[row]++
		}
	}
	for _, f := range injected {
		t[f.name]++
		t[faultsRow]++
		if f.class == onWorker {
			continue
		}
		t[serverRow]++
		count(failoversRow, f.class == failover)
		count(overlappingRow, slices.ContainsFunc(injected, func(g injection) bool { return g != f && g.class != onWorker && g.meets(f.Span) }))
		count(underHoldRow, slices.ContainsFunc(holds, func(h Hold) bool { return h.Granted.Before(f.Start) && h.Until.After(f.Start) }))
	}
	for _, h := range holds {
		count(grantsRow, !h.Granted.IsZero())
		count(toldRow, h.State == Lost)
	}
	for _, v := range violations {
		count(exemptRow(v.Exempt), v.Exempt != "")
		count(violationsRow, v.Exempt == "")
	}
	return t
}

// table sets the tallies of several runs side by side.
func table(runs []string, tallies []tally) string {
	all := tally{}
	for _, t := range tallies {
		for row, n := range t {
			all[row] += n
		}
	}
	kinds := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(row string) bool { return slices.Contains(summary, row) })

	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(w, "%s\tall\t\n", strings.Join(runs, "\t"))
	for _, row := range slices.Concat(kinds, summary) {
		for _, t := range tallies {
			fmt.Fprintf(w, "%d\t", t[row])
		}
		fmt.Fprintf(w, "%d\t  %s\n", all[row], row)
	}
	_ = w.Flush() // into memory
	return text.String()
}
