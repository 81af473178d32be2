// Package fuzz holds the fuzz targets for the places where holdfast reads bytes
// it cannot trust: a server's replies, a user's URL, a ticket, and what is stored
// under a lock's name.
//
// A plain go test runs each target on its seed corpus. To search for new
// failures, name one target:
//
//	go test ./fuzz -fuzz '^FuzzRead$' -fuzztime 10m
package fuzz
