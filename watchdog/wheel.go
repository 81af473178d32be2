package watchdog

import "time"

const (
	tick  = time.Millisecond
	slots = 4096
)

// wheel is a hashed timer wheel: a ring of lists, one for each tick. A lease
// that is due several rounds from now waits in its slot until then. Filing and
// removing take constant time and allocate nothing.
type wheel struct {
	slots  [slots]*Lease
	size   int
	cursor int64 // the first tick not yet served
}

// link is a lease's place on the wheel.
type link struct {
	before, after *Lease
	tick          int64 // 0 while it is not on the wheel
}

// file moves l to the tick that holds at, and returns when that is served.
// Rounding down keeps a deadline from being late.
func (w *wheel) file(l *Lease, at, now time.Duration) time.Duration {
	w.remove(l)
	if w.size == 0 {
		w.cursor = max(w.cursor, int64(now/tick))
	}
	t := max(int64(at/tick), w.cursor, 1)
	head := &w.slots[t%slots]
	l.link = link{after: *head, tick: t}
	if *head != nil {
		(*head).link.before = l
	}
	*head = l
	w.size++
	return time.Duration(t) * tick
}

func (w *wheel) remove(l *Lease) {
	k := l.link
	if k.tick == 0 {
		return
	}
	if k.after != nil {
		k.after.link.before = k.before
	}
	if k.before != nil {
		k.before.link.after = k.after
	} else {
		w.slots[k.tick%slots] = k.after
	}
	l.link = link{}
	w.size--
}

// due returns the leases whose tick has come. The caller files or removes each.
func (w *wheel) due(now time.Duration) (leases []*Lease) {
	last := int64(now / tick)
	for t := max(w.cursor, last-slots+1); t <= last; t++ {
		for l := w.slots[t%slots]; l != nil; l = l.link.after {
			if l.link.tick <= last {
				leases = append(leases, l)
			}
		}
	}
	w.cursor = max(w.cursor, last+1)
	return leases
}

// next returns the time of the first slot in use, or limit if that is earlier.
func (w *wheel) next(limit time.Duration) time.Duration {
	for t := w.cursor; t < int64(limit/tick); t++ {
		if w.slots[t%slots] != nil {
			return time.Duration(t) * tick
		}
	}
	return limit
}

func (w *wheel) all() []*Lease {
	leases := make([]*Lease, 0, w.size)
	for _, l := range &w.slots {
		for ; l != nil; l = l.link.after {
			leases = append(leases, l)
		}
	}
	return leases
}
