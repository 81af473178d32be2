// Package deployment tests locks on real servers that replicate, fail over,
// reshard, lose keys and change passwords. It has only tests.
package deployment
