// Package repo tests what the repository promises to those who read it before
// they trust it: what it imports, how it is layered, how long it is, and that
// its manual's code and links are sound.
//
// The slow checks, which build and install programs, are in
// internal/peers/shipping.
package repo
