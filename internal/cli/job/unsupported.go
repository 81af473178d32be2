//go:build !unix

package job

import (
	"errors"
	"os"
)

// Supported reports whether [Prepare] works on this system. Windows could end a
// tree of processes through a job object, but only with package unsafe.
const Supported = false

// Job is not supported here.
type Job struct{}

// Prepare is not supported here.
func Prepare(string) (*Job, error) { return nil, errors.ErrUnsupported }

// Run is not supported here.
func (*Job) Run(Spec) (Result, error) { return Result{}, errors.ErrUnsupported }

// Close does nothing here.
func (*Job) Close() {}

// IsTerminal reports whether f is a console, or another character device.
func IsTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// Guard is not supported here.
func Guard([]string) error { return errors.ErrUnsupported }

// NotifyEnding does nothing here.
func NotifyEnding(chan<- os.Signal) {}

// DieOfSignals does nothing here.
func DieOfSignals() {}

// Interrupt does nothing here.
func Interrupt(bool) {}
