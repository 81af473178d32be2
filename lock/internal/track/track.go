// Package track tells those who care that a key may have changed. Redis reports the
// next change to a key that was read on a tracked connection. A report is only a hint
// to look again.
//
// Redis remembers such a read until the key is written or expires, even after the client
// has gone. For a key that is absent, that may be never. So a Tracker makes every
// tracked read, and has Redis forget each absent key that it is done with. None of those
// reads is a script, for which Redis would track every key that it names.
package track

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

// Observer hears that a key may have changed. It must not block.
type Observer interface{ KeyChanged() }

// Tracker knows who observes each key. It is safe for concurrent use.
type Tracker struct {
	Conn *conn.Client // set it before the first Probe

	inFlight atomic.Int64

	mu     sync.Mutex // guards the following fields
	keys   map[string]*observed
	closed bool
}

// observed is a key that has observers.
type observed struct {
	observers   []Observer
	mayBeAbsent bool // by the last probe
}

// Add has o hear of changes to key.
func (t *Tracker) Add(key string, o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.keys == nil {
		t.keys = map[string]*observed{}
	}
	if t.keys[key] == nil {
		t.keys[key] = new(observed)
	}
	t.keys[key].observers = append(t.keys[key].observers, o)
}

// Remove undoes Add.
func (t *Tracker) Remove(key string, o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := t.keys[key]
	if k == nil {
		return
	}
	k.observers = slices.DeleteFunc(k.observers, func(other Observer) bool { return other == o })
	if len(k.observers) == 0 {
		delete(t.keys, key)
		if k.mayBeAbsent {
			t.untrack(key)
		}
	}
}

// Probe reads key's TTL, and asks Redis to report the key's next change. done gets the
// call, as with [conn.Client.Send]. See [script.ParseProbe].
func (t *Tracker) Probe(key string, done func(*conn.Call)) {
	t.read(key, (&script.Request{Conn: t.Conn, Key: key}).Probe(conn.Tracked), script.AbsentTTL, done)
}

// ProbeField is Probe, but the reply is 1 if the key's Hash has field, and otherwise 0.
func (t *Tracker) ProbeField(key, field string, done func(*conn.Call)) {
	t.read(key, t.Conn.NewCommand(conn.Tracked, key, "HEXISTS", key, field), 0, done)
}

// read sends a call whose reply is ifAbsent if there is no such key.
func (t *Tracker) read(key string, call *conn.Call, ifAbsent int64, done func(*conn.Call)) {
	t.inFlight.Add(1)
	t.Conn.Send(call, func(call *conn.Call) {
		defer t.inFlight.Add(-1)
		if call.Err == nil && call.Tracking {
			t.probed(key, call.Reply.Int == ifAbsent)
		}
		done(call)
	})
}

func (t *Tracker) probed(key string, isAbsent bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.keys[key]; k != nil && !t.closed {
		k.mayBeAbsent = isAbsent
	} else if isAbsent {
		t.untrack(key)
	}
}

// untrack does not wait for its reply. If it fails, Redis keeps about 100 bytes.
func (t *Tracker) untrack(key string) {
	t.inFlight.Add(1)
	r := script.Request{Conn: t.Conn, Key: key}
	t.Conn.Send(r.Untrack(), func(*conn.Call) { t.inFlight.Add(-1) })
}

// Close has Redis forget the absent keys, without waiting for their observers to leave.
func (t *Tracker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for key, k := range t.keys {
		if k.mayBeAbsent {
			k.mayBeAbsent = false
			t.untrack(key)
		}
	}
}

// Busy reports whether any of the Tracker's requests is under way.
func (t *Tracker) Busy() bool { return t.inFlight.Load() > 0 }

// Count returns how many keys are observed, and how many observe key.
func (t *Tracker) Count(key string) (keys, observers int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.keys[key]; k != nil {
		observers = len(k.observers)
	}
	return len(t.keys), observers
}

// Notify tells key's observers, or all observers if key is empty.
func (t *Tracker) Notify(key string) {
	var observers []Observer
	t.mu.Lock()
	if key == "" {
		for _, k := range t.keys {
			observers = append(observers, k.observers...)
		}
	} else if k := t.keys[key]; k != nil {
		observers = slices.Clone(k.observers)
	}
	t.mu.Unlock()
	for _, o := range observers {
		o.KeyChanged()
	}
}
