package machine

import "time"

// Jitter varies a pause, so that clients fall out of step. The caller draws it.
type Jitter uint8

// shorten takes from nothing up to one nth off d.
func (j Jitter) shorten(d, n time.Duration) time.Duration { return d - d/n/256*time.Duration(j) }

// Pause spaces tries about 0.1, 0.4 and then 1.5 s apart. The time that the last
// one took counts.
func Pause(failures int, took time.Duration, j Jitter) time.Duration {
	return max(0, j.shorten(min(100*time.Millisecond<<(2*min(failures-1, 2)), 1500*time.Millisecond), 8)-took)
}
