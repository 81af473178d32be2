// Package machine makes the decisions about one lock name: who asks Redis, when,
// and what follows from each answer. docs/architecture.md has the diagrams.
//
// A [Queue] of [Attempt]s, and a [Lease], each take one event at a time, and
// return what is to be done. There is no I/O, clock, goroutine or randomness
// here. A time is a duration since any fixed moment. Nothing is safe for
// concurrent use.
package machine
