package lock

import (
	"context"

	"github.com/holdfast/holdfast/lock/internal/reentry"
)

// WithOwner marks ctx as one logical thread, unless it is one already. Locks
// taken with it, or with a context made from it, re-enter. Call it before the
// outer Lock. Goroutines that share an owner do not exclude each other.
//
// Unlock in any order: the last one releases. The outermost options win.
func WithOwner(ctx context.Context) context.Context { return reentry.WithOwner(ctx) }

// Token returns the fencing token of the innermost hold that ctx descends from,
// as inside [Mutex.Do].
func Token(ctx context.Context) (token int64, ok bool) {
	if scope := reentry.ScopeOf(ctx); scope != nil {
		return tokenOf(scope.Hold)
	}
	return 0, false
}

// Token returns the fencing token of this lock's hold among those that ctx
// descends from, however deep it is nested, and inside [All] too. For [Any], it
// is that of the member that was taken.
func (m *Mutex) Token(ctx context.Context) (token int64, ok bool) {
	if m.unusable() != nil {
		return 0, false
	}
	for l := range m.member().Alternatives {
		for own := range reentry.HoldsOf(ctx, l) {
			return own.Token()
		}
	}
	return 0, false
}
