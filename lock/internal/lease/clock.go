package lease

import (
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// moment is a time by two clocks, counted from the Keeper's start. The monotonic
// clock can stand still while the machine sleeps, and the wall clock can be set
// back, so a deadline has passed as soon as either says so.
type moment struct{ mono, wall time.Duration }

func (m moment) add(d time.Duration) moment { return moment{m.mono + d, m.wall + d} }

// until returns the time from m to later, by the clock that has advanced more.
func (m moment) until(later moment) time.Duration {
	return min(later.mono-m.mono, later.wall-m.wall)
}

type clock struct {
	start time.Time
	wall  func(time.Time) int64 // time.Time.UnixNano, except in tests that step it
}

func (c *clock) at(t time.Time) moment {
	return moment{t.Sub(c.start), time.Duration(c.wall(t) - c.start.UnixNano())}
}

func (c *clock) now() moment { return c.at(time.Now()) }

// elapsed is now().mono, at less cost.
func (c *clock) elapsed() time.Duration { return time.Since(c.start) }
