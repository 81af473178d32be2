//go:build !linux

package redistest

import "os/exec"

// dieWithParent needs Linux. Elsewhere a test that crashes leaves its children.
func dieWithParent(*exec.Cmd) {}
