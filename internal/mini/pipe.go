package mini

import (
	"net"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
)

// Dial returns a connection to s that has no socket.
func Dial(s *server.Server) net.Conn {
	ours, theirs := net.Pipe()
	s.ServeConn(&buffered{Conn: theirs})
	return ours
}

// buffered is the server's end of a pipe. Its writes never block, as those of
// Redis do not. A bare pipe would deadlock when a client sends a long batch
// before it reads the first reply.
type buffered struct {
	net.Conn

	mu       sync.Mutex
	pending  []byte
	flushing bool // a goroutine is in flush
}

func (b *buffered) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = append(b.pending, data...)
	if !b.flushing {
		b.flushing = true
		go b.flush()
	}
	return len(data), nil
}

func (b *buffered) flush() {
	for {
		b.mu.Lock()
		data := b.pending
		b.pending, b.flushing = nil, len(data) > 0
		b.mu.Unlock()
		if len(data) == 0 {
			return
		}
		_, _ = b.Conn.Write(data) // the server's next read finds that the pipe is closed
	}
}
