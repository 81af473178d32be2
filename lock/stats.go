package lock

import (
	"fmt"
	"io"

	"github.com/holdfast/holdfast/watchdog"
)

// Stats is a snapshot of a client's counters.
type Stats struct {
	watchdog.Stats
	Waiters  int                // calls of Lock under way
	WaitTime watchdog.Histogram // from Lock to its grant
}

// Stats returns the client's counters as they stand.
func (c *Client) Stats() Stats {
	s := Stats{Stats: c.dog.Stats()}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.Waiters, s.WaitTime = c.attempts, c.waitTime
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

	p.begin("lost_total", "counter", "Locks lost, by cause.")
	for cause, n := range s.Lost {
		p = fmt.Appendf(p, "holdfast_lost_total{cause=%q} %d\n", watchdog.Cause(cause).Error(), n)
	}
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
