//go:build !linux

package main

import "time"

// sleepExactly needs no help here: kqueue takes its timeout in nanoseconds.
func sleepExactly(d time.Duration) error {
	time.Sleep(d)
	return nil
}
