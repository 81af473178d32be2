package cli

import (
	"os"
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/conn"
)

// reloading calls load, which reads the files, and returns a function that
// calls it again, so that they can be renewed under a running program. That
// gives the last good value while they are half written, and always for a pipe,
// which can be read only once.
func reloading[T any](load func() (T, error), files ...conn.File) (current func() T, _ error) {
	first, err := load()
	if err != nil {
		return nil, err
	}
	reloadable := !slices.ContainsFunc(files, func(f conn.File) bool {
		info, err := os.Stat(f.Path)
		return err != nil || !info.Mode().IsRegular()
	})
	var last atomic.Pointer[T]
	last.Store(&first)
	return func() T {
		if reloadable {
			if value, err := load(); err == nil {
				last.Store(&value)
			}
		}
		return *last.Load()
	}, nil
}
