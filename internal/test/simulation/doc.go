// Package simulation has only tests. They run the real client and the real Lua
// on fake time, over a network in memory, against [memredis] servers.
//
// TestSeededFaults has several clients use every kind of lock while faults drawn
// from a seed overlap, and checks the invariants throughout. TestSeededWaiting
// checks that waiters are woken and leave nothing behind. The other tests set up
// one case each, and check how long things take, which real time cannot.
//
//	go test ./internal/test/simulation
//	go test ./internal/test/simulation -run SeededFaults -v -faults 100000 -timeout 1h
//	go test ./internal/test/simulation -run SeededFaults -v -faults 100000 -timeout 1h -failovers
//	go test ./internal/test/simulation -run SeededFaults -seed 17 -count 20
//	go test ./internal/test/simulation -run SeededWaiting -waits 10000
//
// An odd seed has a primary with one or two replicas, which clients find by DNS or
// through three sentinels. Replicas lag and resync, servers restart from older
// data, and failovers of every sort are aimed at a live hold, whose process is
// often cut off. -failovers runs only those seeds. -from chooses the first seed,
// so that several processes can share a long run.
//
// Two holders are a violation, but for two of the exceptions in docs/guarantees.md:
// late DNS, and a restart that looks like a first boot. The checker must have seen
// the exception's conditions arise, and -v counts the overlaps that it let pass.
// There is no cluster here. The chaos suite has one.
//
// A seed fixes the settings, the workload and the faults. It does not fix the
// order of goroutines or the client's own jitter, so a violation may need several
// runs to recur. It is reported with the events that led to it.
package simulation
