//go:build released

package main

// The release has no Weight, so a semaphore that admits as many holders stands in.
var weighted = semaphoreOf(usualPermits)
