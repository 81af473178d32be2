package conn

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// connection is one socket. One goroutine uses it at a time.
type connection struct {
	socket net.Conn
	in     *resp.Reader
	// close never blocks, as a tunnel's Close may, so a mutex can be held.
	close context.CancelFunc

	breaks   int64           // its node's, when it was dialled
	dialled  time.Time       // just before the dial
	server   topology.Server // what the server then said of itself
	nodeID   string          // the server's, in a cluster
	tracksTo int64           // the client to which the server reports changes to what it reads
	tracks   atomic.Bool     // it has had tracking on; the server forgets those reads when it closes
	used     time.Time       // when its last exchange began

	recording bool   // what is read is kept in record
	record    []byte // of replies that may have to be read again
	replay    []byte // to be read before the socket

	interrupted chan struct{} // says that a caller's context has cut a read short

	batch batch
}

// open dials n and logs in, within one timeout.
func (n *node) open() (*connection, error) {
	c := n.client
	ctx, cancel := context.WithTimeout(n.ctx, c.config.dialTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cn := &connection{breaks: n.breaks.Load(), dialled: time.Now(), interrupted: make(chan struct{})}
	raw, err := c.config.Dialer(ctx, c.target.Network, n.addr)
	if err != nil {
		return nil, err
	}
	if cn.socket = raw; c.config.TLS != nil {
		cn.socket = c.target.Secure(raw, c.config.TLS, n.addr, c.view.Load().Hostnames(n.addr)...)
	}
	cn.in = resp.NewReader(cn)
	life, end := context.WithCancel(n.ctx)
	cn.close = end
	context.AfterFunc(life, func() {
		_ = raw.SetDeadline(time.Now()) // ends a read even if Close is slow
		if cn.tracks.Load() && n.ctx.Err() == nil {
			c.config.Changed("")
		}
		_ = raw.Close()
	})
	if err := n.login(ctx, cn); err != nil {
		cn.close()
		return nil, err
	}
	return cn, nil
}

func (n *node) login(ctx context.Context, cn *connection) error {
	t, credentials := &n.client.target, n.client.config.Credentials
	if n.sentinel {
		credentials = n.client.config.SentinelCredentials
	}
	user, password, err := credentials(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errCredentials, err)
	}
	deadline, _ := ctx.Deadline()
	if user != "" || password != "" {
		auth := command{"AUTH", user, password}
		if user == "" {
			auth = command{"AUTH", password}
		}
		replies, err := cn.exchange(deadline, auth)
		if err != nil {
			return err
		}
		if err := replies[0].Err(); err != nil && (!n.sentinel || !t.SentinelLoginOptional) {
			// A server that does not know AUTH quotes its arguments.
			return resp.Error(Code(err) + " login refused: the user or password is wrong, or the server takes none" + t.LoginHint(user, password))
		}
	}
	if t.ClientName != "" {
		// The name is only a label, and some services refuse CLIENT.
		if _, err := cn.exchange(deadline, command{"CLIENT", "SETNAME", t.ClientName}); err != nil {
			return err
		}
	}
	if t.DB == 0 || n.sentinel {
		return nil
	}
	replies, err := cn.exchange(deadline, command{"SELECT", strconv.Itoa(t.DB)})
	if err != nil {
		return err
	}
	return replies[0].Err()
}

// command is a command's name and arguments.
type command []string

// exchange sends commands in one write, and reads a reply for each. A refusal
// is a reply, unless it is of the connection itself.
func (cn *connection) exchange(deadline time.Time, commands ...command) ([]resp.Value, error) {
	var out []byte
	for _, args := range commands {
		out = resp.AppendCommand(out, args...)
	}
	if err := cn.write(deadline, out); err != nil {
		if _, reason := cn.read(); Code(reason) != "" { // it spoke first, and hung up
			err = reason
		}
		return nil, err
	}
	replies := make([]resp.Value, len(commands))
	for i := range replies {
		var err error
		if replies[i], err = cn.read(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

// write sends b. The deadline holds for the replies too.
func (cn *connection) write(deadline time.Time, b []byte) error {
	if err := cn.socket.SetDeadline(deadline); err != nil {
		return err
	}
	_, err := cn.socket.Write(b)
	return err
}

// read returns the next reply.
func (cn *connection) read() (resp.Value, error) {
	reply, err := cn.in.Read()
	if err == nil && turnedAway(reply) {
		err = reply.Err()
	}
	return reply, err
}

// Read feeds cn.in.
func (cn *connection) Read(b []byte) (int, error) {
	if len(cn.replay) > 0 {
		n := copy(b, cn.replay)
		cn.replay = cn.replay[n:]
		return n, nil
	}
	n, err := cn.socket.Read(b)
	if cn.recording {
		cn.record = append(cn.record, b[:n]...)
	}
	return n, err
}

// readUnlessCancelled reads the replies to cn's batch. If ctx ends first, it reports
// false and leaves them for readAgain.
func (cn *connection) readUnlessCancelled(ctx context.Context) (done bool, err error) {
	cn.record = cn.record[:0]
	if ctx.Done() == nil {
		return true, cn.batch.read(cn)
	}
	stop := context.AfterFunc(ctx, func() {
		_ = cn.socket.SetReadDeadline(time.Now()) // a closed socket ends the read too
		cn.interrupted <- struct{}{}
	})
	cn.recording = true
	err = cn.batch.read(cn)
	if cn.recording = false; stop() {
		return true, err
	}
	<-cn.interrupted // it must not reach a later exchange
	return !isTimeout(err), err
}

// readAgain reads those replies from their start, which lets another goroutine take over
// in the middle of one. They are due by deadline.
func (cn *connection) readAgain(deadline time.Time) error {
	cn.in, cn.replay = resp.NewReader(cn), cn.record
	if err := cn.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return cn.batch.read(cn)
}
