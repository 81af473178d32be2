package conn

import (
	"time"

	"github.com/holdfast/holdfast/resp"
)

// Session is a connection of its own to any server, with the client's login and
// TLS, for diagnosis. It is not safe for concurrent use.
type Session struct {
	node *node
	cn   *connection // nil before the first command, and after a failure
}

// Session returns a session with the server or sentinel at addr.
func (c *Client) Session(addr string, sentinel bool) *Session {
	return &Session{node: &node{client: c, ctx: c.ctx, endpoint: endpoint{addr, sentinel}}}
}

// Do runs one command, and dials first if need be. An error reply is its error.
func (s *Session) Do(args ...string) (_ resp.Value, err error) {
	var replies []resp.Value
	if s.cn == nil {
		s.cn, err = s.node.open()
	}
	if err == nil {
		replies, err = s.cn.exchange(time.Now().Add(s.node.client.config.Timeout), args)
	}
	if err != nil {
		s.Close()
		return resp.Value{}, &outageError{s.node.endpoint, err}
	}
	return replies[0], replies[0].Err()
}

// Close drops the connection. A later command dials again.
func (s *Session) Close() {
	if s.cn != nil {
		s.cn.close()
		s.cn = nil
	}
}
