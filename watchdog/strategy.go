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
		return min(p.Wait, d-p.Held+tick), p.Held >= d
	}
}

func (d *Watchdog) consultLocked(l *Lease, terms *Terms, wait time.Duration, now moment) {
	if terms.Strategy == nil || terms.Fixed || l.consulting {
		return
	}
	l.consulting = true
	p := Progress{terms.Name, terms.Length, now.mono - l.began, wait, int(l.failures), l.err}
	go d.consult(l, terms.Strategy, p, l.next, now.mono)
}

func (d *Watchdog) consult(l *Lease, strategy Strategy, p Progress, planned, asked time.Duration) {
	wait, veto := p.Wait, false
	d.guard("strategy", func() { wait, veto = strategy(p) })
	_ = l.update(func(d *Watchdog, now moment) error {
		l.consulting = false
		if veto {
			return Vetoed
		}
		if wait != p.Wait && l.next == planned { // or else the question is out of date
			l.next = asked + max(tick, min(wait, now.until(l.stop)/4*3))
			d.fileLocked(l, now)
		}
		return nil
	})
}
