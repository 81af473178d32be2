package cli

import "time"

// nudge tells a receiver that something has happened at least once, without
// ever blocking the sender.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

func (n nudge) within(d time.Duration) bool {
	select {
	case <-n:
		return true
	case <-time.After(d):
		return false
	}
}
