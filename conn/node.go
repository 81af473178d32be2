package conn

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// node is one server, with the connections to it.
type node struct {
	client   *Client
	addr     string
	sentinel bool

	ctx    context.Context // its end closes every connection
	retire context.CancelFunc

	pools      [classes]pool
	subscriber subscriber

	era         atomic.Int64              // connections from an earlier era are not used again
	silentSince atomic.Pointer[time.Time] // nil if its last batch was answered
	well        atomic.Bool               // it has served a key since it last failed
}

// node returns the node at addr, which it adds if need be.
func (c *Client) node(addr string, sentinel bool) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[addr]; n != nil {
		return n
	}
	n := &node{client: c, addr: addr, sentinel: sentinel}
	n.ctx, n.retire = context.WithCancel(c.ctx)
	for i := range n.pools {
		n.pools[i].node, n.pools[i].class = n, Class(i)
	}
	n.subscriber.node = n
	c.nodes[addr] = n
	return n
}

func (n *node) command(ctx context.Context, args ...string) (resp.Value, error) {
	call := n.client.NewCommand(Plain, "", args...)
	n.pools[Plain].push(call)
	if !call.Wait(ctx) {
		return resp.Value{}, context.Cause(ctx)
	}
	defer call.Free()
	return call.Reply, call.Err
}

// broke is told that w failed. What broke one connection has usually broken
// all, and the others may not know it, so none is trusted again.
func (n *node) broke(w *wire) {
	if n.ctx.Err() != nil || !n.era.CompareAndSwap(w.era, w.era+1) {
		return
	}
	c := n.client
	c.resurvey()
	// A server that stays away disrupts once, or retries could not back off.
	if !n.well.Swap(false) {
		return
	}
	n.subscriber.reconnect()
	c.config.Disrupted(func(key string) bool { return c.view.Load().nodeOf(key) == n })
}

// noAnswer explains why a call to n got no reply.
func (n *node) noAnswer(err error) error {
	if n.client.ctx.Err() != nil {
		return ErrClosed
	}
	return fmt.Errorf("%w at %s: %w", ErrNoAnswer, n.addr, err)
}

// wire is one connection. One goroutine uses it at a time.
type wire struct {
	conn     net.Conn
	in       *resp.Reader
	era      int64       // its node's, when it was dialled
	used     time.Time   // when its last exchange began
	deadline time.Time   // of that exchange
	unwatch  func() bool // stops the node's end from closing it

	batch batch
}

// dial opens a connection and logs in, within one timeout.
func (n *node) dial() (*wire, error) {
	config := &n.client.config
	ctx, cancel := context.WithTimeout(n.ctx, config.dialTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	era := n.era.Load()
	socket, err := config.Dialer(ctx, n.client.target.Network, n.addr)
	if err != nil {
		return nil, err
	}
	conn := socket
	if config.TLS != nil {
		conn = n.client.target.secure(socket, config.TLS, n.addr)
	}
	w := &wire{conn: conn, in: resp.NewReader(conn), era: era}
	w.unwatch = context.AfterFunc(n.ctx, func() { _ = socket.Close() })
	if err := n.login(ctx, w); err != nil {
		w.close()
		return nil, err
	}
	w.used = time.Now()
	return w, nil
}

func (n *node) login(ctx context.Context, w *wire) error {
	t, credentials := &n.client.target, n.client.config.Credentials
	if n.sentinel {
		credentials = n.client.config.SentinelCredentials
	}
	user, password, err := credentials(ctx)
	if err != nil {
		return fmt.Errorf("credentials: %w", err)
	}
	deadline, _ := ctx.Deadline()
	if user != "" || password != "" {
		auth := []string{"AUTH", user, password}
		if user == "" {
			auth = []string{"AUTH", password}
		}
		reply, err := w.exchange(deadline, auth...)
		if err != nil {
			return err
		}
		if turnedAway(reply) {
			return reply.Err()
		}
		if reply.Err() != nil {
			// A server that does not know AUTH quotes its arguments.
			return resp.Error(Code(reply.Err()) + " login refused: the user or password is wrong, or the server takes none")
		}
	}
	if t.ClientName != "" {
		// The name is only a label, and some services refuse CLIENT.
		if _, err := w.exchange(deadline, "CLIENT", "SETNAME", t.ClientName); err != nil {
			return err
		}
	}
	if t.DB == 0 || n.sentinel {
		return nil
	}
	reply, err := w.exchange(deadline, "SELECT", strconv.Itoa(t.DB))
	if err != nil {
		return err
	}
	return reply.Err()
}

// exchange runs one command. An error reply is a value.
func (w *wire) exchange(deadline time.Time, args ...string) (resp.Value, error) {
	if err := w.write(deadline, resp.AppendCommand(nil, args...)); err != nil {
		return resp.Value{}, err
	}
	return w.in.Read()
}

// write sends b. The deadline holds for the replies too.
func (w *wire) write(deadline time.Time, b []byte) error {
	w.deadline = deadline
	if err := w.conn.SetDeadline(deadline); err != nil {
		return err
	}
	_, err := w.conn.Write(b)
	return err
}

// await reports whether a reply begins to arrive by t.
func (w *wire) await(t time.Time) bool {
	return w.conn.SetReadDeadline(t) == nil && cmp.Or(w.in.Await(), w.conn.SetReadDeadline(w.deadline)) == nil
}

func (w *wire) close() {
	w.unwatch()
	_ = w.conn.SetDeadline(time.Now()) // TLS would wait to say goodbye
	_ = w.conn.Close()
}
