package locktest

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/holdfast/holdfast/internal/mini"
)

var errOutage = errors.New("locktest: outage")

// link is a client's way to its server.
type link struct {
	server *server.Server

	mu      sync.Mutex
	outages int
	open    []net.Conn // since the last outage
}

func (l *link) dial(context.Context, string, string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outages > 0 {
		return nil, errOutage
	}
	c := mini.Dial(l.server)
	l.open = append(l.open, c)
	return c, nil
}

// cut begins an outage. It closes every connection, so that waiters learn of it too.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages++
	for _, c := range l.open {
		_ = c.Close()
	}
	l.open = nil
}

// mend ends an outage, and reports whether it was the last.
func (l *link) mend() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages--
	return l.outages == 0
}
