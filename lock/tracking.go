package lock

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/machine"
)

const (
	// maxTracked bounds the held keys that Redis tracks for one client, since a
	// tracked hold costs about twice as much to renew. Other holds learn of a
	// deleted key at their next renewal.
	maxTracked = 4096
	// maxSharers bounds the tracked holds of one key, as each change checks all.
	maxSharers = 64
	// checkGap spaces the checks of a key that keeps changing. A shared key changes
	// with every holder's renewal, so its checks are further apart.
	checkGap       = 50 * time.Millisecond
	sharedCheckGap = 2 * time.Second
	// poll is how often to look again at something that sends no word.
	poll = time.Second
)

// observer hears that a key may have changed since it was read on a tracked
// connection. It must not block.
type observer interface{ keyChanged() }

// tracker knows who observes each key.
type tracker struct {
	mu        sync.Mutex
	observers map[string][]observer
}

func (t *tracker) add(key string, o observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.observers == nil {
		t.observers = map[string][]observer{}
	}
	t.observers[key] = append(t.observers[key], o)
}

func (t *tracker) remove(key string, o observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observers[key] = slices.DeleteFunc(t.observers[key], func(other observer) bool { return other == o })
	if len(t.observers[key]) == 0 {
		delete(t.observers, key)
	}
}

func (t *tracker) hasRoomFor(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.observers) < maxTracked && len(t.observers[key]) < maxSharers
}

func (t *tracker) empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.observers) == 0
}

// notify tells key's observers, or all of them if key is empty.
func (t *tracker) notify(key string) {
	t.mu.Lock()
	observers := slices.Clone(t.observers[key])
	if key == "" {
		for _, some := range t.observers {
			observers = append(observers, some...)
		}
	}
	t.mu.Unlock()
	for _, o := range observers {
		o.keyChanged()
	}
}

// keyChanged tells holders first: theirs is the urgent news.
func (c *Client) keyChanged(key string) {
	c.held.notify(key)
	c.awaited.notify(key)
}

// Check is part of [watchdog.Holder]. Reading l's field also asks Redis to report
// the key's next change, which leads to the next check.
func (l *lease) Check() {
	m, c := l.mutex, l.mutex.client
	l.mu.Lock()
	if !l.tracked && l.machine.State() == machine.Active && c.held.hasRoomFor(m.key) {
		l.tracked = true
		c.held.add(m.key, l)
	}
	tracked := l.tracked
	l.mu.Unlock()
	if tracked {
		r := l.request()
		r.TTL = time.Until(l.expiry())
		c.conn.Send(r.Check(conn.Tracked), l.checked)
	}
}

func (l *lease) checked(call *conn.Call) {
	if conn.Transient(l.verify(call)) {
		l.watch.Recheck(poll, 0)
	} else if !call.Tracking { // a refusal may not last
		l.watch.Recheck(min(l.mutex.terms.Length, defaultLease)/3, 0)
	}
}

func (l *lease) keyChanged() {
	gap := checkGap
	if l.mutex.kind.Shared {
		gap = min(l.mutex.terms.Length/16, sharedCheckGap)
	}
	l.watch.Recheck(0, gap)
}
