package conn

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// changes is the channel on which CLIENT TRACKING reports to a RESP2 client.
const changes = "__redis__:invalidate"

// topic is one channel that somebody listens to.
type topic struct {
	wakers []*func() // replaced, never changed in place
	home   *node     // where it is subscribed; nil while its slot has no owner
}

// Subscribe calls wake for each message on channel, and whenever one may have
// been missed: when the subscription is confirmed, at first and after each
// reconnection. If SUBSCRIBE is denied, nothing is heard. wake must not block,
// and may run once more after cancel.
func (c *Client) Subscribe(channel string, wake func()) (cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[channel]
	if t == nil {
		t = &topic{}
		c.topics[channel] = t
		t.moveLocked(channel, c.view.Load().nodeOf(channel))
	} else {
		go wake() // the confirmation may be past
	}
	t.wakers = append(slices.Clip(t.wakers), &wake)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		t.wakers = slices.DeleteFunc(slices.Clone(t.wakers), func(w *func()) bool { return w == &wake })
		if len(t.wakers) == 0 && c.topics[channel] == t {
			delete(c.topics, channel)
			t.moveLocked(channel, nil)
		}
	}
}

func (t *topic) moveLocked(channel string, home *node) {
	if t.home == home {
		return
	}
	if t.home != nil {
		t.home.subscriber.sendLocked("UNSUBSCRIBE", channel)
	}
	if t.home = home; home != nil {
		home.subscriber.startLocked()
		home.subscriber.sendLocked("SUBSCRIBE", channel)
	}
}

// subscriber is a node's one connection for messages. It starts at first need
// and reconnects for as long as the node lives. The client's mutex guards it.
type subscriber struct {
	node   *node
	flush  chan struct{}      // out has something; nil until started
	out    []byte             // commands not yet written
	hangUp context.CancelFunc // nil while there is no connection
	id     int64              // its CLIENT ID, once it listens for changes
}

func (s *subscriber) startLocked() {
	if s.flush == nil && s.node.ctx.Err() == nil {
		s.flush = make(chan struct{}, 1)
		s.node.client.spawn("subscriber", s.run)
	}
}

// listen returns the ID to redirect changes to. If it is 0, Changed hears the
// empty key once there is one.
func (s *subscriber) listen() int64 {
	s.node.client.mu.Lock()
	defer s.node.client.mu.Unlock()
	s.startLocked()
	return s.id
}

func (s *subscriber) reconnect() {
	s.node.client.mu.Lock()
	defer s.node.client.mu.Unlock()
	if s.hangUp != nil {
		s.hangUp()
	}
}

// sendLocked queues SUBSCRIBE or UNSUBSCRIBE. In a cluster it adds the sharded
// form, as Redisson may publish either way and neither reaches the other.
func (s *subscriber) sendLocked(command, channel string) {
	if s.hangUp == nil {
		return // the next connection starts from the topics
	}
	s.out = resp.AppendCommand(s.out, command, channel)
	if s.node.client.Mode() == Cluster {
		s.out = resp.AppendCommand(s.out, "S"+command, channel)
	}
	signal(s.flush)
}

func (s *subscriber) run() {
	// The pause varies, so that clients do not all come back at once.
	for again := true; again; again = sleep(s.node.ctx, 50*time.Millisecond+rand.N(300*time.Millisecond)) {
		if w, err := s.node.dial(); err == nil {
			s.serve(w)
			w.close()
		}
	}
}

// serve reads w until it fails.
func (s *subscriber) serve(w *wire) {
	c := s.node.client
	id, err := w.exchange(time.Now().Add(c.config.Timeout), "CLIENT", "ID")
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(s.node.ctx)
	c.mu.Lock()
	s.hangUp, s.out = hangUp, nil
	if id.Int != 0 {
		s.out = resp.AppendCommand(s.out, "SUBSCRIBE", changes)
		signal(s.flush)
	}
	for channel, t := range c.topics {
		if t.home == s.node {
			s.sendLocked("SUBSCRIBE", channel)
		}
	}
	c.mu.Unlock()
	c.spawn("subscriber", func() { s.write(ctx, w) })

	// PING is answered once a timeout, so a longer silence means a dark link.
	for w.conn.SetReadDeadline(time.Now().Add(2*c.config.Timeout)) == nil {
		message, err := w.in.Read()
		if err != nil || Code(message.Err()) == "NOAUTH" {
			break
		}
		s.dispatch(message, id.Int)
	}
	c.mu.Lock()
	wasListening := s.id != 0
	s.hangUp, s.id = nil, 0
	c.mu.Unlock()
	if wasListening && ctx.Err() == nil {
		s.node.broke(w)
	}
	hangUp()
}

// write sends commands until ctx ends or that fails, and then ends the read.
func (s *subscriber) write(ctx context.Context, w *wire) {
	defer w.close()
	c := s.node.client
	ping := time.Tick(c.config.Timeout)
	for {
		var out []byte
		select {
		case <-ctx.Done():
			return
		case <-ping:
			out = resp.AppendCommand(nil, "PING")
		case <-s.flush:
			c.mu.Lock()
			out, s.out = s.out, nil
			c.mu.Unlock()
		}
		_ = w.conn.SetWriteDeadline(time.Now().Add(c.config.Timeout))
		if _, err := w.conn.Write(out); err != nil {
			return
		}
	}
}

func (s *subscriber) dispatch(message resp.Value, id int64) {
	c := s.node.client
	kind, channel, payload := message.At(0).Str, message.At(1).Str, message.At(2)
	c.mu.Lock()
	var wakers []*func()
	if t := c.topics[channel]; t != nil {
		wakers = t.wakers
	}
	if channel == changes {
		s.id = id
	}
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
			(*wake)()
		}
	case kind == "sunsubscribe" && len(wakers) > 0, Code(message.Err()) == "MOVED":
		c.resurvey() // the slot has moved
	}
}
