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

// As in holdfast run ... 2>&1 | head -1.
func TestClosedStderrDoesNotEndTheRun(t *testing.T) {
	h, redis := setUp(t)
	h.shell(`{ holdfast run job -c '(sleep 2; echo done >end) &'; echo $? >code; } 2>&1 | true`).want(0, "")
	h.wantFile("code", "0\n")
	h.wantFile("end", "done\n")
	if redis.Exists(t, "job") {
		t.Error("the lock was left behind")
	}
}

// As in holdfast run ... 2>&1 | less. The short lease only saves time.
func TestFullStderrDoesNotEndTheRun(t *testing.T) {
	h, _ := setUp(t)
	h.shell(`{ holdfast run --lease 2 job -c '(head -c 200000 /dev/zero; echo done >end) &'; echo $? >code; } 2>&1 |
		{ sleep 4; cat >/dev/null; }`).want(0, "")
	h.wantFile("code", "0\n")
	h.wantFile("end", "done\n")
}

// The daemon never reaps the child that it started before setsid.
func TestDaemonsZombieDoesNotKeepTheLock(t *testing.T) {
	h, _ := setUp(t)
	p := h.start("run", "job", "-c", "exec 4<&0; (sleep 0.1 & exec setsid cat <&4) &")
	p.wait().want(0, "")
}
