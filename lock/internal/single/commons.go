package single

import "sync"

// commons holds what a client's callers share, such as one look at a key for all who
// watch it. A Lock has no state, so they find each other here.
type commons struct {
	mu     sync.Mutex
	values map[any]*common
}

type common struct {
	value   any
	dispose func()
	users   int
}

// Share returns the value that c's callers share under key, which create makes for the
// first of them. Each must call leave. The last to do so calls dispose. Neither create
// nor dispose may block.
func Share[K comparable, V any](c *Client, key K, create func() (_ V, dispose func())) (_ V, leave func()) {
	cs := &c.commons
	cs.mu.Lock()
	defer cs.mu.Unlock()
	shared := cs.values[key]
	if shared == nil {
		shared = new(common)
		shared.value, shared.dispose = create()
		cs.values[key] = shared
	}
	shared.users++
	return shared.value.(V), func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if shared.users--; shared.users > 0 {
			return
		}
		delete(cs.values, key)
		shared.dispose()
	}
}

// Shared returns the value that c's callers now share under key, if there is one.
func Shared[V any, K comparable](c *Client, key K) (value V, exists bool) {
	cs := &c.commons
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if shared := cs.values[key]; shared != nil {
		return shared.value.(V), true
	}
	return value, false
}
