package lease

import (
	"time"

	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/watchdog"
)

// Terms say which lock to take, and how. They must not change after Acquire.
type Terms struct {
	Kind   *script.Kind
	Key    string
	Length time.Duration
	*Details
	Prefix int32 // how many bytes of Key come before the lock's name
	Fixed  bool  // it ends after Length, unless Hold.Extend moves that end
	Fenced bool
}

// Details are the terms that few locks set. They are apart so that the other locks
// can share one copy, which keeps a held lock small.
type Details struct {
	MinHold  time.Duration
	Note     string
	Permits  int
	Weight   int
	Strategy watchdog.Strategy

	OnlyHolder string // whom Revoke and ForceUnlock act on; the kernel does not read it
}

// Name returns the lock's name as its user gave it.
func (t *Terms) Name() string { return t.Key[t.Prefix:] }

// canReplace reports whether one holder can take another's place in Redis by
// renaming its field. That needs a plain mutex that stores nothing else.
func (t *Terms) canReplace() bool { return t.Kind.Bare && t.Note == "" && t.MinHold == 0 }

// canShare reports whether several holders can use one lease in turn. That needs a
// lease in which nothing belongs to one holder.
func (t *Terms) canShare() bool { return t.canReplace() && !t.Fenced && !t.Fixed && t.Strategy == nil }
