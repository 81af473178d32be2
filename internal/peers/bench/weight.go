//go:build !released

package main

import "github.com/holdfast/holdfast/lock"

// weighted admits the usual number of holders, with two permits each.
var weighted = semaphoreOf(2*usualPermits, lock.Weight(2))
