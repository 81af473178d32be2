package lock

import (
	"slices"
	"sync"
	"time"
)

// retryTick is how often the retrier looks for releases that are due.
const retryTick = 25 * time.Millisecond

// retrier is a client's queue of releases that met an outage. It has one
// goroutine, while it has any.
type retrier struct {
	mu      sync.Mutex
	waiting []retry // nil while there is no goroutine
}

type retry struct {
	lease *lease
	due   time.Duration
}

func (r *retrier) add(l *lease, pause time.Duration) {
	c := l.mutex.client
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == nil {
		go r.run(c)
	}
	r.waiting = append(r.waiting, retry{l, c.now() + pause})
}

// run sends each release when it is due. Close makes all due, for one last try.
func (r *retrier) run(c *Client) {
	for more := true; more; {
		t, by := mayRetry, forever
		select {
		case <-time.After(retryTick):
			by = c.now()
		case <-c.open.Done():
			t = lastTry
		}
		var due []*lease
		due, more = r.take(by)
		for _, l := range due {
			l.sendRelease(t)
		}
	}
}

func (r *retrier) take(by time.Duration) (due []*lease, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = slices.DeleteFunc(r.waiting, func(next retry) bool {
		if next.due <= by {
			due = append(due, next.lease)
		}
		return next.due <= by
	})
	if len(r.waiting) == 0 {
		r.waiting = nil
	}
	return due, r.waiting != nil
}
