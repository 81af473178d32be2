// Package model has only tests. They check the protocol of package term by
// visiting every state of an abstract Redis, in which term's own functions make
// each decision.
//
//	go test ./conn/internal/term/model                        # one replica
//	go test ./conn/internal/term/model -two -v -timeout 1h    # two replicas as well
//
// TestNoTwoHolders finds no state with two holders, among about 400,000 with one
// replica and 23 million with two. TestEachRuleIsNeeded builds copies of term that
// each have one rule weakened, and wants two holders from every copy. With -v it
// prints the shortest way to them. The tests are left out under -race: a search has one
// goroutine, so the detector would only make it ten times slower.
//
// # What can happen
//
// Time passes in ticks. At any moment a server can be promoted, demoted or
// restarted from any snapshot, a replica can resync from any primary, the authority
// can name another server, and a marker can be lost. A partition or a stall is a
// step that is not taken. Every timer counts down, so neither time nor the number
// of faults has a bound.
//
// # Why the states are few
//
//   - One hold is followed: the first of any two that overlap. There are two
//     holders if, while it is live, some client could count a grant on a primary
//     that lacks its key. Other keys and other writes can only block.
//   - There are as many clients as could matter. Every permit and every witness
//     that could exist does, and only the longest of each kind is kept. A server
//     has witnesses of only one of its terms, the latest that had any.
//   - A write runs and counts in one step, and a renewal needs no key.
//   - A replica copies all of a primary's data at once. A part of the stream that
//     arrives late is the same as a copy that was made earlier.
//   - A term that has not been stamped has the most misleading marker: an open one,
//     of the same server's last term.
//   - A replication ID is forgotten once no primary and no witness has it.
//
// # What is left out
//
// Rule 6 is not sound, so every server here shows a promotion and has a backlog.
// The model has no slots, no counting of votes, no clock drift and one length of
// lease. It says nothing of liveness, or of how package conn calls term. The
// simulation and the chaos suite in internal/test cover those.
package model
