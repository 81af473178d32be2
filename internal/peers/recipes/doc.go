// Package recipes runs the code of the manual's recipes, as it stands in the
// pages, against a real Redis and the real OpenTelemetry, gocron, redsync,
// redislock and SQLite.
//
// The tests are in testdata, since they compile only together with that code.
// To run some of them:
//
//	go test ./recipes -v -recipes Leader
package recipes

// go mod tidy does not look in testdata.
import (
	_ "github.com/go-co-op/gocron/v2"                // for the recipes
	_ "go.opentelemetry.io/otel/sdk/trace/tracetest" // for their tests
	_ "modernc.org/sqlite"                           // likewise
)
