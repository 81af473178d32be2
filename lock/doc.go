// Package lock is a distributed lock on Redis or Valkey, in Redisson's format.
//
//	c, err := lock.Dial(ctx, "redis://localhost:6379")
//	...
//	err = c.Mutex("orders:42").Do(ctx, ship)
//
// # Guarantees
//
// A lock is a lease, which a watchdog renews for as long as it is held. The
// holder is told to stop before that lease can run out: its context ends, with
// cause [ErrLost], by 90% of the lease, whatever the network does. After a
// restart or a failover, nothing is granted until earlier holders must have stopped,
// unless there is proof that Redis lost nothing. Eviction under a volatile-* policy frees no lock.
// Nothing releases a lock under running code.
//
// No lock can stop code that ignores its context, a process that is paused
// between a check and a write, or someone who deletes the key. Against those,
// use [Fenced] and check the token at the resource. docs/guarantees.md has the
// details.
//
// # Concurrency
//
// Everything here is safe for concurrent use. A [Mutex] is shared like a
// sync.Mutex: each call of Lock is its own owner, and excludes all others. To
// re-enter a lock, use [WithOwner].
package lock
