// Package server has only tests. They run locks on one real server as people
// configure it, and while it restarts, fills up or holds other people's data.
package server
