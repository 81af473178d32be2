// Package shipping tests holdfast as users receive it: built for other systems,
// fetched from a git host, vendored, installed, and linked into a small program.
// It also tests it beside the earlier releases, which it builds from git, and
// runs the manual's command lines.
//
// The go command runs with downloads turned off. What is cloned is the last
// commit, not the working tree.
package shipping
