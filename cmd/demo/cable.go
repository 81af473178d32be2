package main

import (
	"context"
	"net"
	"sync/atomic"
)

// cable is a client's network. Once it is unplugged, what the client sends goes
// nowhere and no error says so. Unlike a proxy, it works with any kind of URL.
type cable struct{ unplugged atomic.Bool }

func (c *cable) unplug() { c.unplugged.Store(true) }

func (c *cable) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return wire{conn, c}, nil
}

// wire is one connection over a cable.
type wire struct {
	net.Conn
	cable *cable
}

func (w wire) Write(p []byte) (int, error) {
	if w.cable.unplugged.Load() {
		return len(p), nil
	}
	return w.Conn.Write(p)
}
