package recipes

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/lock"
)

// TraceLocks is for lock.Config.Trace. It makes each wait and each hold an
// OpenTelemetry span under the caller's. Spans that start inside Do, or from
// Held.Context, are children of the hold's.
func TraceLocks(tracer trace.Tracer) lock.Trace {
	return func(ctx context.Context, s lock.Span) (context.Context, func(error)) {
		name := attribute.String("lock.name", strings.ToValidUTF8(s.Name, "?"))
		ctx, span := tracer.Start(ctx, "lock "+string(s.Phase), trace.WithAttributes(name))
		return ctx, func(err error) {
			if errors.Is(err, lock.ErrBusy) {
				span.SetAttributes(attribute.Bool("lock.busy", true))
			} else if err != nil {
				span.SetStatus(codes.Error, err.Error())
			}
			span.End()
		}
	}
}
