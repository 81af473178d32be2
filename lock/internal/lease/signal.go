package lease

import (
	"context"
	"sync"
)

// Signal is the one record of a hold's end, and the context that shows it. The zero
// value is a hold that has not ended.
type Signal struct {
	mu       sync.Mutex
	cause    error           // once set, it never changes, and ctx is cancelled
	ctx      context.Context // made at first need
	cancel   context.CancelCauseFunc
	follower func()
}

// End ends the hold with cause, unless cause is nil. If the hold had ended before,
// it returns why. Once a hold has ended, End returns only with its context cancelled.
func (s *Signal) End(cause error) (earlier error) {
	s.mu.Lock()
	earlier, follower := s.cause, s.follower
	ends := earlier == nil && cause != nil
	if ends {
		s.cause = cause
		if s.cancel != nil {
			s.cancel(cause)
		}
	}
	s.mu.Unlock()
	if ends && follower != nil {
		follower()
	}
	return earlier
}

// Err returns why the hold has ended, or nil. It does not read the clock.
func (s *Signal) Err() error { return s.End(nil) }

// Follow has f called when the hold ends, for holds that are built on this one. f
// must not block. The hold may have ended already, so the caller must check next.
func (s *Signal) Follow(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follower = f
}

// Context returns the hold's context. The first call makes it, with parent's values.
func (s *Signal) Context(parent context.Context) context.Context {
	s.mu.Lock()
	ctx := s.ctx
	s.mu.Unlock()
	if ctx != nil {
		return ctx
	}
	return s.contextUnder(context.WithoutCancel(parent))
}

// ContextWithin is Context, but the context also ends when parent does. The caller
// must call release once it is done with the context.
func (s *Signal) ContextWithin(parent context.Context) (ctx context.Context, release func()) {
	if parent.Done() == nil {
		return s.Context(parent), func() {}
	}
	shield, release := context.WithCancel(parent)
	return s.contextUnder(shield), release
}

// contextUnder makes the context a child of shield. Cancelling a context calls
// methods of its direct parent, and a user's could block the timer that ends every
// hold. So shield is always a context that the standard library has just made.
func (s *Signal) contextUnder(shield context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(shield)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx != nil { // another goroutine was first
		cancel(nil)
		return s.ctx
	}
	s.ctx, s.cancel = ctx, cancel
	if s.cause != nil {
		cancel(s.cause)
	}
	return ctx
}
