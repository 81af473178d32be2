package watchdog

import "time"

// Strategy chooses how long to wait for a lease's next renewal, or vetoes it.
// It is asked after the grant and after each renewal, failed or not.
//
// A veto ends the hold's context at once; only Unlock releases the lock. A wait
// is cut to three quarters of the time that the holder has left. A strategy
// runs in a goroutine of its own: until it returns, or if it panics, the
// default wait applies.
type Strategy func(Progress) (wait time.Duration, veto bool)

// Progress is what a [Strategy] is told about a lease.
type Progress struct {
	Name     string
	Lease    time.Duration
	Held     time.Duration // since the grant
	Wait     time.Duration // what the watchdog would choose
	Failures int           // renewals that have failed in a row
	Err      error         // why the last of them did
}

// GiveUpAfter ends a hold once so many renewals have failed in a row.
func GiveUpAfter(failures int) Strategy {
	return func(p Progress) (time.Duration, bool) {
		return p.Wait, p.Failures >= max(1, failures)
	}
}

// MaxHold ends a hold once it has lasted for d, and the renewal due then is over.
func MaxHold(d time.Duration) Strategy {
	return func(p Progress) (time.Duration, bool) {
		return min(p.Wait, d-p.Held+time.Millisecond), p.Held >= d
	}
}
