package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A metric is one column of a trial. An op is a lock and its unlock.
type metric struct {
	name         string
	moreIsBetter bool
}

var (
	rate        = metric{"ops/s", true}
	clientCPU   = metric{"client µs/op", false}
	redisCPU    = metric{"Redis µs/op", false}
	allocations = metric{"allocs/op", false}
	scripts     = metric{"scripts/op", false}
	commands    = metric{"commands/op", false} // those that scripts call included

	longestWait = metric{"longest wait ms", false}
	leastShare  = metric{"least client share", true} // 1 is an equal share
	mostShare   = metric{"most client share", false}

	handoffMedian = metric{"median µs", false}
	handoffTail   = metric{"p99 µs", false}

	memory        = metric{"B/lock", false}
	clientRenewal = metric{"client µs/renewal", false}
	redisRenewal  = metric{"Redis µs/renewal", false}
	renewals      = metric{"renewals/lock", true}
	lost          = metric{"locks lost", false}
	loadRate      = metric{"ops/s of load", true}
	loadRenewals  = metric{"renewals/lock under load", true}

	idleCommands = metric{"idle commands/s/name", false}
	idleScripts  = metric{"idle scripts/s", false}
	idleCPU      = metric{"idle client µs/s", false}
)

// A goal bounds an entrant's median, from below if more is better.
type goal struct {
	who    string
	metric metric
	bound  float64
	// If set, the bound is a ratio to the baseline that is best at this.
	versus metric
}

// best returns the baseline with the best median of m, or nil if there is none.
func best(results []*result, m metric) (best *result) {
	for _, r := range results {
		if r.baseline && len(r.values(m)) > 0 && (best == nil || m.reaches(r.median(m), best.median(m))) {
			best = r
		}
	}
	return best
}

// reaches reports whether v is at least as good as bound.
func (m metric) reaches(v, bound float64) bool {
	if m.moreIsBetter {
		return v >= bound
	}
	return v <= bound
}

// judge returns the goal's cells in the closing table, or nil if an entrant
// that it needs did not run.
func (g goal) judge(results []*result) []string {
	i := slices.IndexFunc(results, func(r *result) bool { return r.name == g.who })
	if i < 0 {
		return nil
	}
	reached, unit, against := results[i].median(g.metric), "", ""
	if g.versus != (metric{}) {
		other := best(results, g.versus)
		if other == nil {
			return nil
		}
		reached, unit, against = reached/other.median(g.metric), "×", other.name
	}
	side, met := "≤ ", "NO"
	if g.metric.moreIsBetter {
		side = "≥ "
	}
	if g.metric.reaches(reached, g.bound) {
		met = "yes"
	}
	return []string{g.who, g.metric.name, fmt.Sprint(side, g.bound, unit), number(reached) + unit, against, met}
}

// report prints a trial's table, and keeps its verdicts for the end of the run.
func (b *bench) report(t trial, results []*result) {
	if len(results) == 0 {
		fmt.Fprintf(b.out, "\n## %s: no contender matches\n", t.title)
		return
	}
	fmt.Fprintf(b.out, "\n## %s (%d × %v)\n\n", t.title, t.rounds, t.slice)
	header := []string{"Contender"}
	for _, m := range t.metrics {
		header = append(header, m.name)
	}
	lead := t.metrics[0]
	other := best(results, lead)
	if other != nil {
		header = append(header, fmt.Sprintf("%s ÷ %s", lead.name, other.name))
	}

	var rows [][]string
	for _, r := range results {
		row := []string{r.name}
		for _, m := range t.metrics {
			row = append(row, cell(r.values(m)))
		}
		if other != nil {
			row = append(row, number(r.median(lead)/other.median(lead)))
		}
		rows = append(rows, row)
	}
	printTable(b.out, header, rows)

	for _, g := range t.goals {
		if verdict := g.judge(results); verdict != nil {
			b.verdicts = append(b.verdicts, append([]string{t.title}, verdict...))
		}
	}
}

// cell formats the median of sorted values, with their spread if they have one.
func cell(sorted []float64) string {
	median := quantile(sorted, 0.5)
	if len(sorted) < 2 || median == 0 {
		return number(median)
	}
	spread := (quantile(sorted, 0.75) - quantile(sorted, 0.25)) / 2
	return fmt.Sprintf("%s ±%.0f%%", number(median), 100*spread/median)
}

// number formats v with about three digits, and every digit before the point.
func number(v float64) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return "-"
	case v == 0 || v >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case v >= 10:
		return strconv.FormatFloat(v, 'f', 1, 64)
	default:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
}

// printTable prints a Markdown table that also reads well in a terminal.
func printTable(out io.Writer, header []string, rows [][]string) {
	w := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	rule := slices.Repeat([]string{"---"}, len(header))
	for _, row := range slices.Concat([][]string{header, rule}, rows) {
		fmt.Fprintf(w, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	w.Flush()
}
