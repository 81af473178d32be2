package locktest

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/holdfast/holdfast/internal/mini"
)

var errOutage = errors.New("locktest: outage")

// link is a client's way to its server. During an outage, nothing is sent on it.
type link struct {
	server  *server.Server
	outages atomic.Int32
}

func (l *link) dial(context.Context, string, string) (net.Conn, error) {
	if l.outages.Load() > 0 {
		return nil, errOutage
	}
	return linkConn{mini.Dial(l.server), l}, nil
}

type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) Write(data []byte) (int, error) {
	if c.link.outages.Load() > 0 {
		return 0, errOutage
	}
	return c.Conn.Write(data)
}
