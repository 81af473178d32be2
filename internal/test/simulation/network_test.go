package simulation

import (
	"context"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
	"github.com/holdfast/holdfast/resp"
)

// direction is one way along a link.
type direction int

const (
	toServer direction = iota
	toClient
)

// link is the network between one client and one server. As with TCP, each
// connection delivers in order, and what a stall holds up arrives late. The
// world's mutex guards it, and methods named Locked need that.
type link struct {
	server  *server
	latency time.Duration // one way
	stalls  [2]int        // faults that hold up each direction
	refusal int           // faults that refuse connections
	rules   []*rule
	heard   time.Time // when the client last received anything
	scripts int       // that the client has sent
}

// packet is one write.
type packet struct {
	due      time.Time
	commands [][]string // that it carries, or answers
	reply    []byte
	last     bool // it ends the connection
}

func (p *packet) has(word string) bool {
	return word == "" || slices.ContainsFunc(p.commands, func(args []string) bool { return slices.Contains(args, word) })
}

// connection is a net.Conn to a server.
type connection struct {
	link    *link
	world   *world
	session *memredis.Session // nil once the server's side has ended
	queues  [2][]*packet      // on their way
	dark    bool              // it carries nothing more, and neither side is told

	serving bool   // the server is running its commands
	output  []byte // their replies so far

	input    []byte
	deadline time.Time // for reads; writes never block
	reset    bool
	closed   bool
	changed  chan struct{} // wakes the reader
}

// dial is a Config.Dialer.
func (l *link) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	w := l.server.world
	for {
		w.mu.Lock()
		roundTrip := 2 * l.latency
		w.mu.Unlock()
		if !sleep(ctx, roundTrip) {
			return nil, ctx.Err()
		}
		if c, err := l.connect(); c != nil {
			return c, nil
		} else if err != nil {
			return nil, err
		}
		sleep(ctx, time.Second) // as SYN is sent again
	}
}

// connect returns nil and no error if nothing gets through.
func (l *link) connect() (*connection, error) {
	s := l.server
	s.world.mu.Lock()
	defer s.world.mu.Unlock()
	switch {
	case l.stalls != [2]int{}:
		return nil, nil
	case l.refusal > 0 || s.down:
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	c := &connection{link: l, world: s.world, changed: make(chan struct{}, 1)}
	c.session = s.Open(func(v resp.Value) {
		if c.output = memredis.AppendValue(c.output, v); !c.serving {
			c.replyLocked(nil)
		}
	})
	c.session.OnHangUp = c.hangUpLocked
	s.connections = append(s.connections, c)
	return c, nil
}

// Write takes whole commands, as the client always writes.
func (c *connection) Write(data []byte) (int, error) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	if err := c.errLocked(); err != nil {
		return 0, err
	}
	p := new(packet)
	for c.world.written.Reset(data); c.world.parser.Await() == nil; {
		command, err := c.world.parser.Read()
		if err != nil {
			return 0, err
		}
		args := make([]string, len(command.Elems))
		for i, arg := range command.Elems {
			args[i] = arg.Str
		}
		p.commands = append(p.commands, args)
	}
	if p.has("EVALSHA") {
		c.link.scripts++
	}
	c.sendLocked(toServer, p)
	return len(data), nil
}

func (c *connection) Read(into []byte) (int, error) {
	for {
		c.world.mu.Lock()
		n, err, deadline := 0, c.errLocked(), c.deadline
		if !deadline.IsZero() && time.Until(deadline) <= 0 {
			err = os.ErrDeadlineExceeded
		} else if len(c.input) > 0 && !c.closed {
			n, err = copy(into, c.input), nil
			c.input = c.input[n:]
		}
		c.world.mu.Unlock()
		if n > 0 || err != nil {
			return n, err
		}
		if deadline.IsZero() {
			<-c.changed
			continue
		}
		timer := time.AfterFunc(time.Until(deadline), c.wake)
		<-c.changed
		timer.Stop()
	}
}

func (c *connection) errLocked() error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.reset:
		return syscall.ECONNRESET
	}
	return nil
}

func (c *connection) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// keepAlive is how long a server keeps a dark connection that its client closed.
const keepAlive = 10 * time.Second

func (c *connection) Close() error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	if !c.closed {
		c.closed = true
		c.wake()
		c.enqueueLocked(toServer, &packet{last: true})
		if c.dark {
			c.world.after(keepAlive, c.endSessionLocked)
		}
	}
	return nil
}

func (c *connection) SetReadDeadline(t time.Time) error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	c.deadline = t
	c.wake()
	return nil
}

func (c *connection) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*connection) SetWriteDeadline(time.Time) error { return nil }
func (*connection) LocalAddr() net.Addr              { return &net.UnixAddr{Name: "client"} }
func (c *connection) RemoteAddr() net.Addr           { return &net.UnixAddr{Name: c.link.server.name} }

// sendLocked puts p through the link's rules, and on its way.
func (c *connection) sendLocked(way direction, p *packet) {
	p.due = time.Now().Add(c.link.latency)
	if c.link.applyRulesLocked(c, way, p) {
		c.enqueueLocked(way, p)
	}
}

func (c *connection) enqueueLocked(way direction, p *packet) {
	if c.dark {
		return
	}
	if p.last {
		p.due = time.Now().Add(c.link.latency)
	}
	c.queues[way] = append(c.queues[way], p)
	c.world.after(time.Until(p.due), c.deliverLocked)
}

// deliverLocked hands over what is due and not held up.
func (c *connection) deliverLocked() {
	next := func(way direction) (p *packet) {
		if queue := c.queues[way]; len(queue) > 0 && c.link.stalls[way] == 0 && time.Until(queue[0].due) <= 0 {
			p, c.queues[way] = queue[0], queue[1:]
		}
		return p
	}
	for c.link.server.pauses == 0 {
		p := next(toServer)
		if p == nil {
			break
		}
		c.serveLocked(p)
	}
	for p := next(toClient); p != nil; p = next(toClient) {
		if p.last {
			c.reset = true
		} else if !c.reset && !c.closed {
			c.input, c.link.heard = append(c.input, p.reply...), time.Now()
		}
		c.wake()
	}
}

func (c *connection) serveLocked(p *packet) {
	if p.last || c.session == nil {
		c.endSessionLocked()
		return
	}
	c.serving = true
	for _, args := range p.commands {
		c.link.server.onCommand(args)
		c.session.Do(args)
	}
	c.serving = false
	c.replyLocked(p.commands)
}

func (c *connection) replyLocked(commands [][]string) {
	p := &packet{commands: commands, reply: c.output}
	c.output = nil
	c.sendLocked(toClient, p)
}

func (c *connection) endSessionLocked() {
	if c.session != nil {
		c.session.Close()
		c.session = nil
	}
}

// hangUpLocked closes the connection from the server's side.
func (c *connection) hangUpLocked() {
	c.endSessionLocked()
	c.enqueueLocked(toClient, &packet{last: true})
}

// cutLocked resets the connection. Requests that are on their way still arrive,
// as they can from a proxy.
func (c *connection) cutLocked() {
	c.queues[toClient] = nil
	c.enqueueLocked(toClient, &packet{last: true})
	c.enqueueLocked(toServer, &packet{last: true})
}
