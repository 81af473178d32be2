//go:build unix && !linux

package job

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// adoptOrphans does nothing: here init reaps the command's orphans.
func adoptOrphans() {}

func dieWithParent(*syscall.SysProcAttr) {}

func foregroundGroup() int {
	out, _ := exec.Command("/bin/ps", "-o", "tpgid=", "-p", strconv.Itoa(os.Getpid())).Output()
	group, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	return group
}

// strayGroups finds none: without adoption, descendants cannot be traced.
func strayGroups(int) []int { return nil }

func descendants() []Process { return nil }

func onlyZombies(int) bool { return false }
