// Package recipes has the recipes that need other modules: SQL, gocron and
// OpenTelemetry.
//
// Its tests also run the Go and SQL blocks of every page of the manual, as they
// stand there. A page's own tests are in testdata, since they compile only together
// with its blocks. To run one page:
//
//	go test ./recipes -v -run GoBlocks/redsync
package recipes
