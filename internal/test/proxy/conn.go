package proxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readSize = 64 << 10
	backlog  = 256      // packets read ahead of one that is held or delayed
	memory   = 64 << 10 // bytes of requests kept for matching
)

// Conn is one client's connection through the proxy.
type Conn struct {
	client, server net.Conn
	life           context.Context
	end            context.CancelFunc
	dark           atomic.Bool

	mu       sync.Mutex
	opening  []byte // the first requests
	asked    []byte // the requests that the server is now answering
	answered bool   // the next request starts asked afresh
}

// Packet is what one read returned. The end of a stream is a packet with no Data.
type Packet struct {
	Conn  *Conn
	Reply bool   // from the server
	Data  []byte // an Action may change it
	Asked []byte // of a reply: what the server was sent since its last reply

	arrived time.Time
	last    bool
	rule    *Rule // the one being applied
}

func newConn(client, server net.Conn) *Conn {
	c := &Conn{client: client, server: server}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Sent reports whether text is in the first 64 KiB that the server was sent.
func (c *Conn) Sent(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Contains(c.opening, []byte(text))
}

// Cut closes both sides and discards what is held back.
func (c *Conn) Cut() {
	c.end()
	_ = c.client.Close()
	_ = c.server.Close()
}

// Blackhole silences the connection for good, as a firewall that has forgotten
// it would. Neither side sees a FIN, and Heal does not bring it back.
func (c *Conn) Blackhole() { c.dark.Store(true) }

// relay carries both directions until they have ended.
func (c *Conn) relay(apply func(*Packet)) {
	var workers sync.WaitGroup
	requests, replies := make(chan *Packet, backlog), make(chan *Packet, backlog)
	workers.Go(func() { c.read(c.client, false, requests) })
	workers.Go(func() { c.read(c.server, true, replies) })
	workers.Go(func() { c.deliver(c.server, requests, apply) })
	workers.Go(func() { c.deliver(c.client, replies, apply) })
	workers.Wait()
}

// read runs ahead of deliver, so that delays overlap as they do on a network.
func (c *Conn) read(from net.Conn, reply bool, queue chan<- *Packet) {
	defer close(queue)
	buf := make([]byte, readSize)
	for {
		n, err := from.Read(buf)
		pk := &Packet{Conn: c, Reply: reply, Data: bytes.Clone(buf[:n]), arrived: time.Now(), last: err != nil}
		if reply {
			pk.Asked = c.noteReply()
		}
		queue <- pk
		if pk.last {
			return
		}
	}
}

func (c *Conn) deliver(to net.Conn, queue <-chan *Packet, apply func(*Packet)) {
	for pk := range queue {
		if c.silent() {
			continue
		}
		if apply(pk); c.silent() {
			continue
		}
		if !pk.Reply {
			c.noteRequest(pk.Data)
		}
		// A side that has gone is noticed by its reader.
		_, _ = to.Write(pk.Data)
		if pk.last {
			// Only half, so that the server still runs what it was sent.
			_ = to.(*net.TCPConn).CloseWrite()
		}
	}
}

func (c *Conn) silent() bool { return c.dark.Load() || c.life.Err() != nil }

func (c *Conn) noteRequest(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.opening) < memory {
		c.opening = append(c.opening, data...)
	}
	if c.answered || len(c.asked) > memory {
		c.asked, c.answered = nil, false
	}
	c.asked = append(c.asked, data...)
}

func (c *Conn) noteReply() (asked []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answered = true
	return c.asked
}
