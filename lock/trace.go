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

// spanContext is the context of a span that is to be ended. Users' code gets only
// its children, so a context of this type is always the library's own.
type spanContext struct {
	context.Context
	end func(error)
}

// beginSpan returns the context for a phase, which is to be given to endSpan.
func (c *Client) beginSpan(ctx context.Context, phase Phase, name string) context.Context {
	if c.trace == nil {
		return ctx
	}
	ctx, end := c.trace(ctx, Span{phase, name})
	return spanContext{ctx, end}
}

func endSpan(ctx context.Context, err error) {
	if span, ok := ctx.(spanContext); ok && span.end != nil {
		span.end(err)
	}
}
