//go:build !unix

package redistest

import (
	"errors"
	"os"
)

// Pause freezes a process, which needs Unix.
func Pause(*os.Process) error { return errors.ErrUnsupported }

// Resume undoes Pause.
func Resume(*os.Process) error { return errors.ErrUnsupported }
