package watchdog

import "time"

// Stats is a snapshot of a watchdog's counters.
type Stats struct {
	Acquired, Renewed, Retried, Released uint64 // events of each kind

	Lost          [Vetoed + 1]uint64 // by Cause
	Leases        [Dead]int          // active ones, by State
	DroppedEvents uint64             // that a slow listener missed
	RenewalTime   Histogram          // from sending to confirmation
	HoldTime      Histogram          // from a grant to its Unlock or loss
}

// Histogram counts durations by size.
type Histogram struct {
	Count uint64
	Sum   time.Duration
	// Buckets[i] counts those above Bound(i-1), up to Bound(i).
	Buckets [12]uint64
}

// Bound returns the upper bound of bucket i: 250 µs, 1 ms, 4 ms, and so on.
func (Histogram) Bound(i int) time.Duration { return 250 * time.Microsecond << (2 * i) }

// Observe counts d. It is not safe for concurrent use.
func (h *Histogram) Observe(d time.Duration) {
	h.Count++
	h.Sum += d
	for i := range h.Buckets {
		if d <= h.Bound(i) {
			h.Buckets[i]++
			return
		}
	}
}
