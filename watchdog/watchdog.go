// Package watchdog is how programs see and steer the renewal of their locks: the
// events, statistics and strategies that package lock takes and gives.
//
// A lease counts from the moment that its last confirmed request was sent. Its holder
// is told to stop once seven eighths of it have passed, by the monotonic or the wall
// clock, whichever is further on. Nothing in this package can delay that.
package watchdog
