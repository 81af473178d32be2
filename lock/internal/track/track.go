// Package track tells those who care that a key may have changed. Redis reports the
// next change to a key that was read on a tracked connection. A report is only a hint
// to look again.
package track

import (
	"slices"
	"sync"
)

// Observer hears that a key may have changed. It must not block.
type Observer interface{ KeyChanged() }

// Tracker knows who observes each key. The zero value is ready to use.
type Tracker struct {
	mu        sync.Mutex
	observers map[string][]Observer
}

// Add has o hear of changes to key.
func (t *Tracker) Add(key string, o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.observers == nil {
		t.observers = map[string][]Observer{}
	}
	t.observers[key] = append(t.observers[key], o)
}

// Remove undoes Add.
func (t *Tracker) Remove(key string, o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observers[key] = slices.DeleteFunc(t.observers[key], func(other Observer) bool { return other == o })
	if len(t.observers[key]) == 0 {
		delete(t.observers, key)
	}
}

// Count returns how many keys are observed, and how many observe key.
func (t *Tracker) Count(key string) (keys, observers int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.observers), len(t.observers[key])
}

// Notify tells key's observers, or all observers if key is empty.
func (t *Tracker) Notify(key string) {
	t.mu.Lock()
	observers := slices.Clone(t.observers[key])
	if key == "" {
		for _, some := range t.observers {
			observers = append(observers, some...)
		}
	}
	t.mu.Unlock()
	for _, o := range observers {
		o.KeyChanged()
	}
}
