package conn

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast/holdfast/resp"
)

const (
	// changes is the channel on which CLIENT TRACKING reports to a RESP2 client.
	changes = "__redis__:invalidate"
	// maxResubscribes bounds the refused subscriptions that one tick asks for again.
	maxResubscribes = 100
)

// subscriber is a node's one connection for messages. It starts at first need
// and reconnects for as long as the node lives. It is always being read, so it
// is the first to know when the server dies. The client's mutex guards it.
type subscriber struct {
	node      *node
	flush     chan struct{} // out has something; nil until started
	untracked bool          // the last CLIENT TRACKING was refused

	// These are of the connection, and zero while there is none.
	hangUp    context.CancelFunc
	runID     string
	out       []byte // commands not yet written
	id        int64  // its client ID, if it could learn that
	listening bool   // for changes
	refused   bool   // the server has refused something
}

func (s *subscriber) startLocked() {
	if s.flush == nil && s.node.ctx.Err() == nil && s.node.dialect.Load() != hangsUp {
		s.flush = make(chan struct{}, 1)
		s.node.client.goroutines.Go(s.run)
	}
}

// listen returns the ID to redirect changes to. If it is 0, Changed hears the
// empty key once there is one.
func (s *subscriber) listen() int64 {
	s.node.client.mu.Lock()
	defer s.node.client.mu.Unlock()
	if s.startLocked(); !s.listening {
		return 0
	}
	return s.id
}

// tracked hears whether CLIENT TRACKING was accepted. Once it is again, what
// was read meanwhile may have changed unreported.
func (s *subscriber) tracked(accepted bool) {
	c := s.node.client
	c.mu.Lock()
	resumed := accepted && s.untracked
	s.untracked = !accepted
	c.mu.Unlock()
	if resumed {
		c.config.Changed("")
	}
}

// retry asks again for what the server has refused.
func (s *subscriber) retry() {
	c := s.node.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.refused {
		s.subscribeLocked(maxResubscribes)
	}
	if s.untracked {
		s.node.pools[Tracked].push(c.NewCommand(Plain, "", "PING")) // its batch starts with CLIENT TRACKING
	}
}

func (s *subscriber) reconnectLocked() {
	if s.hangUp != nil {
		s.hangUp()
	}
}

// sendLocked queues SUBSCRIBE or UNSUBSCRIBE. In a cluster it adds the sharded
// form, as others may publish either way and neither reaches the other.
func (s *subscriber) sendLocked(command, channel string) {
	if s.hangUp == nil {
		return // the next connection starts from the topics
	}
	s.out = resp.AppendCommand(s.out, command, channel)
	if s.node.client.Mode() == Cluster && channel != changes {
		s.out = resp.AppendCommand(s.out, "S"+command, channel)
	}
	signal(s.flush)
}

// subscribeLocked asks for subscriptions that are not confirmed, up to a limit.
func (s *subscriber) subscribeLocked(limit int) {
	if s.id != 0 && !s.listening {
		s.sendLocked("SUBSCRIBE", changes)
	}
	for channel, t := range s.node.client.topics {
		if t.home == s.node && !t.heard && limit > 0 {
			s.sendLocked("SUBSCRIBE", channel)
			limit--
		}
	}
}

func (s *subscriber) run() {
	n := s.node
	// The pause varies, so that clients do not all come back at once.
	for pause := time.Duration(0); sleep(n.ctx, pause); pause += 50*time.Millisecond + rand.N(200*time.Millisecond) {
		// Refreshes keep trying a node that is away, at the right pace.
		if n.silentSince.Load() != nil || n.client.view.Load().primaryOf(n) == nil {
			pause = 0
		} else if cn, err := n.dialPrimary(); err == nil {
			s.serve(cn)
			pause = 0
		} else {
			n.client.requestRefresh()
			pause = min(2*pause, retryPeriod)
		}
	}
}

// clientID returns the server's ID for cn, or 0. HELLO tells it whatever the
// user's rights, which may yet be given.
func (s *subscriber) clientID(cn *connection) (int64, error) {
	replies, err := s.node.ask(cn, command{"CLIENT", "ID"})
	if err != nil {
		return 0, err
	}
	if Code(replies[0].Err()) != "NOPERM" {
		return replies[0].Int, nil
	}
	if replies, err = s.node.ask(cn, command{"HELLO", "2"}); err != nil {
		return 0, err
	}
	return replies[0].Field("id").Int, nil
}

// serve reads cn until it fails.
func (s *subscriber) serve(cn *connection) {
	var writer sync.WaitGroup
	defer writer.Wait() // or it could take commands that are meant for the next connection
	defer cn.close()
	c := s.node.client
	id, err := s.clientID(cn)
	if err != nil || cn.socket.SetReadDeadline(time.Time{}) != nil {
		return
	}
	ctx, hangUp := context.WithCancel(s.node.ctx)
	defer hangUp()
	c.mu.Lock()
	s.hangUp, s.runID, s.id = hangUp, cn.server.Term.RunID, id
	if !s.node.leadsToPrimary(cn) {
		hangUp()
	}
	for _, t := range c.topics {
		t.heard = t.heard && t.home != s.node
	}
	s.subscribeLocked(len(c.topics))
	c.mu.Unlock()
	writer.Go(func() { s.write(ctx, cn) })

	for {
		message, err := cn.read()
		// BUSY does not say which command it refuses, so only a new connection is in a known state.
		if code := Code(message.Err()); err != nil || code == "NOAUTH" || code == "BUSY" {
			break
		}
		_ = cn.socket.SetReadDeadline(time.Time{}) // until the next PING
		s.dispatch(message)
	}
	c.mu.Lock()
	wasListening := s.listening
	s.hangUp, s.runID, s.out, s.id, s.listening, s.refused = nil, "", nil, 0, false, false
	c.mu.Unlock()
	if ctx.Err() == nil {
		if c.requestRefresh(); wasListening { // or else the server may just have found it idle
			s.node.broke(cn)
		}
	}
}

// write sends commands until ctx ends or that fails, and then ends the read.
func (s *subscriber) write(ctx context.Context, cn *connection) {
	defer cn.close()
	c := s.node.client
	pinged := time.Now()
	tick := time.Tick(min(c.config.Timeout, retryPeriod))
	for {
		var out []byte
		select {
		case <-ctx.Done():
			return
		case <-tick:
			inUse := c.config.InUse()
			if inUse {
				s.retry()
			}
			if since := time.Since(pinged); since < idlePing && (!inUse || since < c.config.Timeout) {
				continue
			}
			// No answer to this means a dark link.
			out, pinged = resp.AppendCommand(nil, "PING"), time.Now()
			_ = cn.socket.SetReadDeadline(pinged.Add(c.config.Timeout * 9 / 10))
		case <-s.flush:
			c.mu.Lock()
			out, s.out = s.out, nil
			c.mu.Unlock()
		}
		_ = cn.socket.SetWriteDeadline(time.Now().Add(c.config.Timeout))
		if _, err := cn.socket.Write(out); err != nil {
			return
		}
	}
}

func (s *subscriber) dispatch(message resp.Value) {
	c := s.node.client
	kind, channel, payload := message.At(0).Str, message.At(1).Str, message.At(2)
	c.mu.Lock()
	var wakers []*func(string)
	if t := c.topics[channel]; t != nil {
		wakers, t.heard = t.wakers, t.heard || kind == "subscribe" && t.home == s.node
	}
	s.listening = s.listening || channel == changes
	s.refused = s.refused || message.Kind == resp.Failure
	c.mu.Unlock()

	switch {
	case channel == changes && payload.Kind == resp.Array:
		for _, key := range payload.Elems {
			c.config.Changed(key.Str)
		}
	case channel == changes: // confirmed, or everything was flushed
		c.config.Changed("")
	case kind == "message", kind == "smessage", kind == "subscribe", kind == "ssubscribe":
		for _, wake := range wakers {
			(*wake)(payload.Str) // a confirmation has a number there, and so no text
		}
	case kind == "sunsubscribe" && len(wakers) > 0, Code(message.Err()) == "MOVED":
		c.requestRefresh() // the slot has moved
	}
}
