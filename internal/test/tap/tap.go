// Package tap counts what a client sends to Redis, from the client's side. So
// it sees none of the traffic between servers, and no other client's.
//
//	var traffic tap.Tap
//	c, err := lock.Config{Dialer: traffic.Dial}.Dial(ctx, url)
package tap

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"sync"
)

// Counts is what has been sent, on every connection together.
type Counts struct {
	Dials    int // failed ones too
	Commands int
	Scripts  int // the commands that run one
	// RoundTrips is the longest chain of script runs in which each was sent after
	// the reply to the one before. Runs that are in flight together count once.
	RoundTrips int
}

// Since returns what was added to an earlier count.
func (c Counts) Since(earlier Counts) Counts {
	return Counts{
		Dials:      c.Dials - earlier.Dials,
		Commands:   c.Commands - earlier.Commands,
		Scripts:    c.Scripts - earlier.Scripts,
		RoundTrips: c.RoundTrips - earlier.RoundTrips,
	}
}

// Tap opens connections and counts their traffic, which must not be TLS. The
// zero value is ready to use, and it is safe for concurrent use.
type Tap struct {
	mu     sync.Mutex
	counts Counts
}

// Counts returns the counts so far.
func (t *Tap) Counts() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

// Dial is a lock.Config.Dialer.
func (t *Tap) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	t.mu.Lock()
	t.counts.Dials++
	t.mu.Unlock()
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c, tap: t}, nil
}

// A conn's own fields are guarded by its tap's mutex.
type conn struct {
	net.Conn
	tap     *Tap
	partial []byte // a command whose end is yet to be written
	trip    int    // the place in its chain of the last script run sent
}

func (c *conn) Write(p []byte) (int, error) {
	c.count(p)
	return c.Conn.Write(p)
}

func (c *conn) count(p []byte) {
	c.tap.mu.Lock()
	defer c.tap.mu.Unlock()
	counts := &c.tap.counts
	c.partial = append(c.partial, p...)
	for {
		name, rest, ok := cutCommand(c.partial)
		if !ok {
			return
		}
		counts.Commands++
		if bytes.HasPrefix(name, []byte("EVAL")) {
			counts.Scripts++
			c.trip = counts.RoundTrips + 1
		}
		c.partial = rest
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.tap.mu.Lock()
		defer c.tap.mu.Unlock()
		c.tap.counts.RoundTrips = max(c.tap.counts.RoundTrips, c.trip)
	}
	return n, err
}

// cutCommand returns the name of the first command in data and what follows
// that command, if all of it is there.
func cutCommand(data []byte) (name, rest []byte, ok bool) {
	args, rest, ok := cutLength(data)
	for i := 0; ok && i < args; i++ {
		var size int
		if size, rest, ok = cutLength(rest); !ok || len(rest) < size+len("\r\n") {
			return nil, nil, false
		}
		if i == 0 {
			name = rest[:size]
		}
		rest = rest[size+len("\r\n"):]
	}
	return name, rest, ok
}

// cutLength reads a line such as "*3" or "$5".
func cutLength(data []byte) (n int, rest []byte, ok bool) {
	line, rest, ok := bytes.Cut(data, []byte("\r\n"))
	n, err := strconv.Atoi(string(bytes.TrimLeft(line, "*$")))
	return n, rest, ok && err == nil
}
