package lock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/holdfast/holdfast/watchdog"
)

// Stats is a snapshot of a client's counters.
type Stats struct {
	watchdog.Stats
	Waiters  int                // calls of Lock under way; a group counts on its first member's client
	WaitTime watchdog.Histogram // from Lock to its grant
	Failed   Failures
	// Quarantined is for how long, in all, this client has found grants paused.
	Quarantined time.Duration
}

// Failures counts the calls of Lock, TryLock and Resume that failed, by reason.
type Failures struct {
	Cancelled   uint64 // the context ended
	Busy        uint64
	Unavailable uint64
	Other       uint64
}

func (c *Client) countFailure(ctx context.Context, err error) {
	count := &c.failed.other
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		count = &c.failed.cancelled
	case errors.Is(err, ErrBusy):
		count = &c.failed.busy
	case errors.Is(err, ErrUnavailable):
		count = &c.failed.unavailable
	}
	count.Add(1)
}

// Stats returns the client's counters as they stand.
func (c *Client) Stats() Stats {
	if !c.dialled() {
		return Stats{}
	}
	s := Stats{
		Waiters:     int(c.waiters.Load()),
		Failed:      Failures{c.failed.cancelled.Load(), c.failed.busy.Load(), c.failed.unavailable.Load(), c.failed.other.Load()},
		Quarantined: c.core.Conn.TimeInQuarantine(),
	}
	s.Stats, s.WaitTime = c.core.Keeper.Stats()
	s.DroppedEvents = c.core.Monitor.DroppedEvents()
	return s
}

// WritePrometheus writes s in Prometheus's text format, whose content type is
// "text/plain; version=0.0.4". Lock names are unbounded, so none is a label.
func (s Stats) WritePrometheus(w io.Writer) error {
	var p page
	p.counter("acquired_total", "Locks granted.", s.Acquired)
	p.counter("released_total", "Locks unlocked while still held.", s.Released)
	p.counter("renewals_total", "Renewals confirmed.", s.Renewed)
	p.counter("renewal_failures_total", "Renewals that failed or timed out.", s.Retried)
	p.counter("dropped_events_total", "Events that a slow listener missed.", s.DroppedEvents)
	p.begin("quarantine_seconds_total", "counter", "Time for which grants were paused.")
	p = fmt.Appendf(p, "holdfast_quarantine_seconds_total %g\n", s.Quarantined.Seconds())

	p.begin("lost_total", "counter", "Locks lost, by cause.")
	for cause, n := range s.Lost {
		p = fmt.Appendf(p, "holdfast_lost_total{cause=%q} %d\n", watchdog.Cause(cause).Error(), n)
	}
	const failed = "holdfast_acquire_failures_total{reason=%q} %d\n"
	p.begin("acquire_failures_total", "counter", "Calls of Lock that failed, by reason.")
	p = fmt.Appendf(p, failed, "busy", s.Failed.Busy)
	p = fmt.Appendf(p, failed, "unavailable", s.Failed.Unavailable)
	p = fmt.Appendf(p, failed, "cancelled", s.Failed.Cancelled)
	p = fmt.Appendf(p, failed, "other", s.Failed.Other)
	p.begin("leases", "gauge", "Active leases, by state.")
	for state, n := range s.Leases {
		p = fmt.Appendf(p, "holdfast_leases{state=%q} %d\n", watchdog.State(state).String(), n)
	}
	p.begin("waiters", "gauge", "Calls of Lock under way.")
	p = fmt.Appendf(p, "holdfast_waiters %d\n", s.Waiters)

	p.histogram("renewal_seconds", "Time from sending a renewal to its confirmation.", s.RenewalTime)
	p.histogram("wait_seconds", "Time from Lock to its grant.", s.WaitTime)
	p.histogram("hold_seconds", "Time from a grant to its Unlock or loss.", s.HoldTime)
	_, err := w.Write(p)
	return err
}

// page is Prometheus text.
type page []byte

func (p *page) begin(name, kind, help string) {
	*p = fmt.Appendf(*p, "# HELP holdfast_%s %s\n# TYPE holdfast_%[1]s %[3]s\n", name, help, kind)
}

func (p *page) counter(name, help string, n uint64) {
	p.begin(name, "counter", help)
	*p = fmt.Appendf(*p, "holdfast_%s %d\n", name, n)
}

func (p *page) histogram(name, help string, h watchdog.Histogram) {
	p.begin(name, "histogram", help)
	var below uint64
	for i, n := range h.Buckets {
		below += n
		*p = fmt.Appendf(*p, "holdfast_%s_bucket{le=\"%g\"} %d\n", name, h.Bound(i).Seconds(), below)
	}
	*p = fmt.Appendf(*p, "holdfast_%s_bucket{le=\"+Inf\"} %d\n", name, h.Count)
	*p = fmt.Appendf(*p, "holdfast_%s_sum %g\nholdfast_%[1]s_count %[3]d\n", name, h.Sum.Seconds(), h.Count)
}
