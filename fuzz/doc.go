// Package fuzz holds the fuzz targets for the two places where holdfast reads
// bytes it cannot trust: a server's replies and a user's URL.
//
// A plain go test runs each target on its seed corpus. To search for new
// failures, name one target:
//
//	go test ./fuzz -fuzz '^FuzzRead$' -fuzztime 10m
package fuzz
