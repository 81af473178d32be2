package main

import "testing"

// A loop in one group starts steps in groups of their own, so some begin after
// holdfast has listed the processes. Each ends by itself.
func TestKilledGuardLeavesNoGroupThatBeganDuringTheSearch(t *testing.T) {
	h, redis := setUp(t)
	tr := h.trace(`guard=$PPID timeout 9 sh -c 'echo ready; sleep 0.5
		for i in $(seq 150); do
			timeout 8 sleep 6 &
			[ $i != 40 ] || kill -KILL $guard
		done; wait'; echo after`, "--lease", "3s")
	tr.wait().says(125, "guard")
	tr.wantDeadBeforeNextHolder(redis)
}
