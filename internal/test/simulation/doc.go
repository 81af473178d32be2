// Package simulation has only tests. They run the real client and the real Lua
// on fake time, over a network in memory, against [memredis] servers.
//
// TestSeededFaults has several clients use every kind of lock while faults drawn
// from a seed overlap, and checks the invariants throughout. The other tests set
// up one case each, and check how long things take, which real time cannot.
//
//	go test ./internal/test/simulation
//	go test ./internal/test/simulation -run Seeded -v -faults 100000 -timeout 1h
//	go test ./internal/test/simulation -run Seeded -seed 17 -count 20
//
// A seed fixes the settings, the workload and the faults. It does not fix the
// order of goroutines or the client's own jitter, so a violation may need several
// runs to recur. It is reported with the events that led to it.
package simulation
