package recipes

import (
	"context"
	"fmt"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestWaitsAndHoldsAreSpans(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	tracer := sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("test")
	s := harness.Pair(t, lock.Config{Trace: TraceLocks(tracer)})
	ctx, request := tracer.Start(s.Context(), "request")
	m := s.A.Mutex("x\xff")
	err := m.Do(ctx, func(held context.Context) error {
		_, query := tracer.Start(held, "query")
		query.End()
		_, err := m.TryLock(ctx)
		harness.WantErr(s, err, lock.ErrBusy)
		s.Redis.Must(s, "DEL", m.Name())
		return nil
	})
	harness.WantErr(s, err, lock.ErrLost)
	request.End()

	names, got := map[trace.SpanID]string{}, []string{}
	for _, span := range recorder.Ended() {
		names[span.SpanContext().SpanID()] = span.Name()
	}
	for _, span := range recorder.Ended() {
		line := fmt.Sprint(names[span.Parent().SpanID()], " > ", span.Name(), " ", span.Status().Code)
		for _, attribute := range span.Attributes() {
			line += fmt.Sprint(" ", attribute.Key, "=", attribute.Value.AsInterface())
		}
		got = append(got, line)
	}
	harness.Equal(s, "the spans", []string{
		"request > lock wait Unset lock.name=x?",
		"lock hold > query Unset",
		"request > lock wait Unset lock.name=x? lock.busy=true",
		"request > lock hold Error lock.name=x?",
		" > request Unset",
	}, got)
}
