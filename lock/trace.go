package lock

import "context"

// Phase is a part of using a lock.
type Phase string

// The phases.
const (
	PhaseWait Phase = "wait" // from Lock to its return
	PhaseHold Phase = "hold" // from then to Unlock or Detach
)

// Span is one phase of one lock.
type Span struct {
	Phase Phase
	Name  string
}

// Trace is called as a phase begins, with the context given to Lock. It returns
// that context or a child of it, whose values a hold's context then has, and a
// function for the end of the phase, or nil. That gets the error of Lock or Unlock.
// Both run on the caller's goroutine.
type Trace func(ctx context.Context, span Span) (context.Context, func(error))

// spanEnd may be nil.
type spanEnd func(error)

func (end spanEnd) with(err error) {
	if end != nil {
		end(err)
	}
}

func (c *Client) beginSpan(ctx context.Context, phase Phase, name string) (context.Context, spanEnd) {
	if c.trace == nil {
		return ctx, nil
	}
	return c.trace(ctx, Span{phase, name})
}
