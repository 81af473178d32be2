// Package wheel is a hashed timer wheel: a ring of lists, one for each millisecond.
// Setting and removing a timer take constant time and allocate nothing, and timers
// that are due together come out together, so their requests share a batch.
//
// A time is a duration since any fixed moment. Nothing here reads a clock, and
// nothing is safe for concurrent use.
package wheel

import "time"

// Tick is the wheel's resolution. A timer can be due up to this much early, and is
// never due late.
const Tick = time.Millisecond

const slots = 4096

// Wheel holds timers that each carry a T. One that is due several rounds from now
// waits in its slot until then.
type Wheel[T any] struct {
	slots  [slots]*Timer[T]
	size   int
	cursor int64 // the first tick that Due has not yet served
}

// Timer is a place on a wheel. Its owner embeds it and sets Value.
type Timer[T any] struct {
	Value T

	before, after *Timer[T]
	tick          int64 // 0 while it is not on the wheel
}

// Len returns how many timers are set.
func (w *Wheel[T]) Len() int { return w.size }

// Set moves t to the tick that contains at, and returns the time of that tick.
func (w *Wheel[T]) Set(t *Timer[T], at, now time.Duration) time.Duration {
	w.Remove(t)
	if w.size == 0 {
		w.cursor = max(w.cursor, int64(now/Tick))
	}
	t.tick = max(int64(at/Tick), w.cursor, 1)
	head := &w.slots[t.tick%slots]
	if t.after = *head; t.after != nil {
		t.after.before = t
	}
	*head = t
	w.size++
	return time.Duration(t.tick) * Tick
}

// Remove takes t off the wheel, if it is there.
func (w *Wheel[T]) Remove(t *Timer[T]) {
	if t.tick == 0 {
		return
	}
	if t.after != nil {
		t.after.before = t.before
	}
	if t.before != nil {
		t.before.after = t.after
	} else {
		w.slots[t.tick%slots] = t.after
	}
	t.before, t.after, t.tick = nil, nil, 0
	w.size--
}

// Due returns the values of the timers whose tick has come. The caller must set or
// remove each of those timers.
func (w *Wheel[T]) Due(now time.Duration) (due []T) {
	last := int64(now / Tick)
	for tick := max(w.cursor, last-slots+1); tick <= last; tick++ {
		for t := w.slots[tick%slots]; t != nil; t = t.after {
			if t.tick <= last {
				due = append(due, t.Value)
			}
		}
	}
	w.cursor = max(w.cursor, last+1)
	return due
}

// Next returns the time of the first slot in use, or limit if that is earlier.
func (w *Wheel[T]) Next(limit time.Duration) time.Duration {
	for tick := w.cursor; tick < int64(limit/Tick); tick++ {
		if w.slots[tick%slots] != nil {
			return time.Duration(tick) * Tick
		}
	}
	return limit
}

// All yields the value of every timer. The wheel must not change meanwhile.
func (w *Wheel[T]) All(yield func(T) bool) {
	for _, t := range &w.slots {
		for ; t != nil; t = t.after {
			if !yield(t.Value) {
				return
			}
		}
	}
}
