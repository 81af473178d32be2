// Package harness has the scenes, steps and checks that every suite of the
// public API shares. Servers come from package redistest, and network faults
// from package proxy.
//
// A [Site] is some servers, a [Scene] is one test on a site, and a [Party]
// stands for one process in it. The suites beside this package are:
//
//	contract    what every kind of lock promises, and the stored format
//	network     lost, late and garbled traffic between a client and a real server
//	server      one real server: logins, rights, TLS, restarts, memory, other data
//	deployment  replicas, Sentinel and Cluster
//	crowd       what many waiters, holders and clients cost, by counts
//	chaos       real processes and servers under random faults
//	simulation  fake time: exact timing, and seeded faults by the thousand
//	repo        the source and the docs
//
// Tests on real time wait for conditions. How long something takes is checked
// in the simulation, where a loaded machine changes nothing.
package harness
