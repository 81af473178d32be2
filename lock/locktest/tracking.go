package locktest

import (
	"slices"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
)

const changes = "__redis__:invalidate"

// tracking adds CLIENT TRACKING to miniredis. Without it, a holder would learn of
// a loss or a revocation only at its next renewal. It tells every client of every
// change to a lock, which is harmless, since a message only makes a client look.
type tracking struct {
	subscribers sync.Map // of *server.Peer
}

func (t *tracking) hook(peer *server.Peer, command string, args ...string) (answered bool) {
	switch {
	case len(args) == 0:
	case command == "CLIENT" && args[0] == "ID":
		peer.WriteInt(1)
		return true
	case command == "CLIENT" && args[0] == "TRACKING":
		peer.WriteOK()
		return true
	case command == "SUBSCRIBE" && slices.Contains(args, changes):
		t.subscribers.Store(peer, nil)
		peer.OnDisconnect(func() { t.subscribers.Delete(peer) })
	case command == "HSET", command == "HDEL", command == "DEL":
		// The write is yet to come, but nobody can look until its script is over.
		t.report(args[0])
	}
	return false
}

func (t *tracking) report(key string) {
	for peer := range t.subscribers.Range {
		peer.(*server.Peer).Block(func(w *server.Writer) {
			w.WriteLen(3)
			w.WriteBulk("message")
			w.WriteBulk(changes)
			w.WriteStrings([]string{key})
			w.Flush()
		})
	}
}
