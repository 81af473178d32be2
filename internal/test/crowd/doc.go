// Package crowd tests what many callers, clients or locks cost together, on real
// servers. It counts round trips, scripts, commands and goroutines, which a loaded
// machine does not change. Rates and times are the benchmark's.
package crowd
