package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A metric is one kind of figure. Unless its table says otherwise, an op is a
// lock and its unlock.
type metric struct {
	name         string
	moreIsBetter bool
	resolution   float64 // less than this cannot be seen
}

var (
	rate        = metric{name: "ops/s", moreIsBetter: true}
	clientCPU   = metric{name: "client µs/op"}
	redisCPU    = metric{name: "Redis µs/op"}
	scriptTime  = metric{name: "script µs/op"}
	allocations = metric{name: "allocations/op"}
	scripts     = metric{name: "scripts/op"}
	commands    = metric{name: "commands/op"} // those that scripts call included

	longestWait = metric{name: "longest wait, ms"}
	leastShare  = metric{name: "least share of a client", moreIsBetter: true} // 1 is an equal share
	mostShare   = metric{name: "greatest share of a client"}

	medianTime = metric{name: "median µs"}
	tailTime   = metric{name: "99th percentile µs"}

	memory        = metric{name: "bytes/lock"}
	clientRenewal = metric{name: "client µs/renewal"}
	redisRenewal  = metric{name: "Redis µs/renewal"}
	renewals      = metric{name: "renewals/lock", moreIsBetter: true}
	lost          = metric{name: "locks lost"}
	loadRate      = metric{name: "ops/s of the load", moreIsBetter: true}
	loadRenewals  = metric{name: "renewals/lock under load", moreIsBetter: true}
)

// A printer writes Markdown, a row at a time, so that a long run shows progress.
type printer struct {
	w       io.Writer
	heading string // of the table under way
	waiting []waitingRow
}

type waitingRow struct {
	table table
	cells []string
}

func (p *printer) line(format string, args ...any) { fmt.Fprintf(p.w, format+"\n", args...) }

// A table has columns of text, and then columns of figures.
type table struct {
	heading string
	text    []string
	figures []string
}

// row adds a row to t, which it begins if another table was under way.
func (p *printer) row(t table, cells ...string) {
	if p.heading != t.heading {
		p.heading = t.heading
		p.line("\n### %s\n", t.heading)
		p.line("| %s |", strings.Join(slices.Concat(t.text, t.figures), " | "))
		p.line("|%s%s", strings.Repeat("---|", len(t.text)), strings.Repeat("---:|", len(t.figures)))
	}
	p.line("| %s |", strings.Join(cells, " | "))
}

// later keeps a row for flush, so that it does not break up the table under way.
func (p *printer) later(t table, cells ...string) {
	p.waiting = append(p.waiting, waitingRow{t, cells})
}

func (p *printer) flush() {
	for _, r := range p.waiting {
		p.row(r.table, r.cells...)
	}
	p.waiting = nil
}

// list conducts a trial, and prints a row for each entrant under the trial's title.
func (b *bench) list(t trial, subject string, figures ...metric) error {
	results, err := b.conduct(t)
	for _, r := range results {
		b.out.row(table{t.title, []string{subject}, names(figures)}, r.cells(figures)...)
	}
	return err
}

// across conducts a trial, and prints one figure of each entrant, all in one row.
func (b *bench) across(heading, subject string, t trial, figure metric) error {
	var columns []string
	for _, e := range t.entrants {
		columns = append(columns, e.name)
	}
	results, err := b.conduct(t)
	if len(results) > 0 {
		cells := []string{t.title}
		for _, name := range columns {
			cells = append(cells, named(results, name).cell(figure))
		}
		b.out.row(table{heading, []string{subject}, columns}, cells...)
	}
	return err
}

// detail prints all that was measured, aligned for a terminal.
func (b *bench) detail(title string, results []*result) {
	measured := map[metric]bool{}
	for _, r := range results {
		for _, s := range r.samples {
			for m := range s {
				measured[m] = true
			}
		}
	}
	figures := slices.SortedFunc(maps.Keys(measured), func(a, b metric) int { return strings.Compare(a.name, b.name) })
	w := tabwriter.NewWriter(b.details, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s\n\t%s\n", title, strings.Join(names(figures), "\t"))
	for _, r := range results {
		fmt.Fprintln(w, strings.Join(r.cells(figures), "\t"))
	}
	w.Flush()
}

func names(figures []metric) (names []string) {
	for _, m := range figures {
		names = append(names, m.name)
	}
	return names
}

// cells returns the entrant's name and its figures.
func (r *result) cells(figures []metric) []string {
	cells := []string{r.name}
	for _, m := range figures {
		cells = append(cells, r.cell(m))
	}
	return cells
}

// cell formats the median of m, with its spread if that shows.
func (r *result) cell(m metric) string {
	sorted := r.values(m)
	median := quantile(sorted, 0.5)
	if m.resolution > 0 && median < m.resolution {
		return fmt.Sprint("< ", m.resolution)
	}
	spread := 100 * (quantile(sorted, 0.75) - quantile(sorted, 0.25)) / 2 / median
	if median > 0 && spread > 0.5 {
		return fmt.Sprintf("%s ±%.0f%%", number(median), spread)
	}
	return number(median)
}

// number formats v with about three digits, and every digit before the point.
func number(v float64) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return "-"
	case v >= 100 || v == 0:
		return count(int(math.Round(v)))
	case v >= 10:
		return strconv.FormatFloat(v, 'f', 1, 64)
	default:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
}

// count formats n with commas.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

// some formats a number of things, such as "1 goroutine" or "1,000 waiters".
func some(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return count(n) + " " + thing
}

// span formats d as prose does: "50 µs", "1 ms".
func span(d time.Duration) string {
	if d < time.Millisecond {
		return fmt.Sprint(micros(d), " µs")
	}
	return fmt.Sprint(millis(d), " ms")
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
