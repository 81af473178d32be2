package monitor

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/watchdog"
)

// maxBacklog is how many events a listener may fall behind by.
const maxBacklog = 1 << 16

// listeners delivers events to users' listeners, each in order and at its own pace.
type listeners struct {
	log     *Log
	dropped atomic.Uint64

	mu        sync.Mutex // guards each mailbox
	mailboxes []mailbox
}

// mailbox holds one listener's backlog. It has a goroutine while it has events.
type mailbox struct {
	listener   watchdog.Listener
	events     []watchdog.Event
	delivering bool
}

func (ls *listeners) init(log *Log, users []watchdog.Listener) {
	ls.log = log
	for _, listener := range users {
		ls.mailboxes = append(ls.mailboxes, mailbox{listener: listener})
	}
}

func (ls *listeners) post(e watchdog.Event) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for i := range ls.mailboxes {
		m := &ls.mailboxes[i]
		if len(m.events) == maxBacklog {
			ls.dropped.Add(1)
			continue
		}
		m.events = append(m.events, e)
		if !m.delivering {
			m.delivering = true
			go ls.deliver(m)
		}
	}
}

func (ls *listeners) deliver(m *mailbox) {
	for {
		ls.mu.Lock()
		events := m.events
		m.events, m.delivering = nil, len(events) > 0
		ls.mu.Unlock()
		if len(events) == 0 {
			return
		}
		for _, e := range events {
			ls.log.guard("listener", func() { m.listener(e) })
		}
	}
}
