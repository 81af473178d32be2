// Command bench measures holdfast, on servers that it starts on loopback: beside
// redsync, redislock, rueidislock and Redisson, and beside its own last release.
// docs/performance.md has two of its tables, as they are printed, and the method.
//
//	go -C internal/peers run ./bench -help
//	go -C internal/peers run ./bench -workloads ^peers -v
//	go -C internal/peers run ./bench -workloads '^(kinds|calls|run)/' -scale 3 -name-length 200 -hold 100us
//	go -C internal/peers run ./bench -workloads distinct-256 -rows '^holdfast$' -cpuprofile cpu.prof
//
// A failed lock or unlock, or two holders at once, fails its workload. The
// other workloads still run, and the exit code is 1. The holdfast command is
// checked by its exit code only.
//
// It runs the redis-server on PATH, or the one that HOLDFAST_TEST_SERVER names.
// Each deployment grants some locks before anything is timed, and the command is
// not timed until its server is 35 s old. So no figure has the wait on a server that
// has just started.
//
// # Beside the release
//
// For the workloads kinds/, run/, calls/ and cost/, the benchmark builds itself on
// the commit that -release names, and runs that copy as a child with servers of its
// own. The two take turns, slice by slice. The ratios, today's figure divided by
// the release's, are printed at the end. Without git or the commit, one line says so
// and the rest still runs. With -release HEAD, the ratios show the machine's noise.
//
// The copy is built with the tag "released", under which a semaphore that admits as
// many holders stands in for Weight.
//
// # Distance and hold times
//
// A distant server is behind a relay in a process of its own. The relay times PINGs
// through itself and sets its delay so that the whole round trip is -round-trip. A
// row gives the round trip measured just before its slices.
//
// A hold of up to 200 µs keeps a core busy for that long, and a longer one sleeps.
// On Linux, holds and the relay sleep on a timerfd, since Go's timers can be 1 ms
// late. Holds that are measured while they renew have a lease that gives each one
// renewal in a slice.
//
// # Idle traffic
//
// Waiters and holders are watched for 10 s, which has one renewal of each default
// lease. A client that holds and awaits nothing is watched for 5 s. What holdfast
// does less often can fall outside those windows; -slice 60s counts it. The window
// has each holder's first renewal, and so any connection that is opened for that.
//
// # What the columns count
//
//   - The floor is what no lock can pass. For a name each, it is SET NX and DEL,
//     pipelined on one connection. For one name, it is a lock inside the process.
//   - Client µs are this process's CPU time, user and system. Redis µs are the
//     primaries', from INFO.
//   - Script µs, scripts and commands are from INFO commandstats. Commands include
//     those that scripts call and a replica's acknowledgements. Those of a client that
//     holds and awaits nothing are counted as it writes them.
//   - Dials and bytes are counted at the clients' sockets. So they include TLS's
//     bytes, and leave out what a primary sends to its replica.
//   - The longest script run is from SLOWLOG, while a semaphore is filled, tried by
//     400 callers at once, handed over and emptied. It is by the clock, so it includes
//     any wait for a core.
//   - The longest wait is the longest call of Lock in a slice. A call that the slice's
//     end cuts short counts until then, so no wait is seen to be longer than a slice.
//   - A client's share is its ops, as a multiple of an equal share.
//   - A hand-over lasts from one client's call of Unlock to the return of another's
//     Lock, which has waited 2 to 4 ms.
//   - Followers are timed from the leader's call of Unlock until the last of them, each
//     on a client of its own, has seen the name free. An op is one follower, from its
//     first look.
//   - Revoke meets holds that are 0.2 s old, and each holder unlocks as soon as its
//     context ends.
//   - Bytes a lock are the live heap and stacks, with the lock's Mutex and context, or
//     with the goroutine that renews a peer's.
package main
