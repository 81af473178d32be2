package job

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// defaultPath is searched when there is no $PATH, as under env -i.
var defaultPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// LookPath finds a program as a shell does.
func LookPath(program string) (string, error) {
	if os.Getenv("PATH") == "" && !strings.Contains(program, "/") {
		for _, dir := range defaultPath {
			if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
				return path, nil
			}
		}
	}
	path, err := exec.LookPath(program)
	if errors.Is(err, exec.ErrDot) {
		err = nil // the user's own $PATH asks for it
	}
	return path, err
}

// Self returns the path by which to start this program again, as the guard.
func Self() (string, error) {
	// On Linux this names the program even after an upgrade has replaced its file.
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err == nil {
		return running, nil
	}
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	return LookPath(os.Args[0])
}
