//go:build !unix

package job

import (
	"errors"
	"os"
)

// Supported reports whether [Run] works on this system. Windows could end a
// tree of processes through a job object, but only with package unsafe.
const Supported = false

// Run is not supported here.
func Run(Spec) (Result, error) { return Result{}, errors.ErrUnsupported }

// Guard is not supported here.
func Guard([]string) error { return errors.ErrUnsupported }

// NotifyEnding does nothing here.
func NotifyEnding(chan<- os.Signal) {}

// DieOfSignals does nothing here.
func DieOfSignals() {}

// Interrupt does nothing here.
func Interrupt(bool) {}
