// Package network has only tests. They put a proxy between a client and one real
// server, and lose, delay or garble what passes. Each scenario has broken some
// other lock.
package network
