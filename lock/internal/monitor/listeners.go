package monitor

import (
	"sync/atomic"

	"github.com/holdfast/holdfast/lock/internal/mailbox"
	"github.com/holdfast/holdfast/watchdog"
)

// maxBacklog is how many events a listener may fall behind by.
const maxBacklog = 1 << 16

// listeners delivers events to users' listeners, each in order and at its own pace.
type listeners struct {
	mailboxes []*mailbox.Mailbox[watchdog.Event]
	dropped   atomic.Uint64
}

func (ls *listeners) init(log *Log, users []watchdog.Listener) {
	for _, listener := range users {
		ls.mailboxes = append(ls.mailboxes, &mailbox.Mailbox[watchdog.Event]{
			Receive: func(e watchdog.Event) { log.guard("listener", func() { listener(e) }) },
			Limit:   maxBacklog,
		})
	}
}

func (ls *listeners) post(e watchdog.Event) {
	for _, m := range ls.mailboxes {
		if !m.Post(e) {
			ls.dropped.Add(1)
		}
	}
}
