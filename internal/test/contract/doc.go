// Package contract has only tests. They hold every kind of lock to one contract,
// check what is special to each, and pin the stored format, all through the
// public API.
package contract
