package locktest

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
)

var errOutage = errors.New("locktest: outage")

// link is a client's way to its server. During an outage, nothing is sent on it.
type link struct{ outages atomic.Int32 }

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if l.outages.Load() > 0 {
		return nil, errOutage
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return linkConn{socket, l}, nil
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
