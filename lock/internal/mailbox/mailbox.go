// Package mailbox delivers events in order, without making their senders wait.
package mailbox

import "sync"

// Mailbox holds the events that one receiver has yet to get. It has a goroutine only while it
// has events. It is safe for concurrent use.
type Mailbox[E any] struct {
	Receive func(E) // set it before the first Post
	Limit   int     // how many events may wait; 0 for any number

	mu         sync.Mutex // guards the following fields
	events     []E
	delivering bool
}

// Post queues e, unless the Mailbox is full.
func (m *Mailbox[E]) Post(e E) (isQueued bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Limit > 0 && len(m.events) == m.Limit {
		return false
	}
	m.events = append(m.events, e)
	if !m.delivering {
		m.delivering = true
		go m.deliver()
	}
	return true
}

// Busy reports whether an event is yet to be delivered.
func (m *Mailbox[E]) Busy() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.delivering
}

func (m *Mailbox[E]) deliver() {
	for events := m.take(); len(events) > 0; events = m.take() {
		for _, e := range events {
			m.Receive(e)
		}
	}
}

func (m *Mailbox[E]) take() (events []E) {
	m.mu.Lock()
	defer m.mu.Unlock()
	events, m.events = m.events, nil
	m.delivering = len(events) > 0
	return events
}
