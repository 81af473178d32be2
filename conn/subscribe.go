package conn

import "slices"

// topic is one channel that somebody listens to.
type topic struct {
	wakers []*func(string) // replaced, never changed in place
	home   *node           // where it is subscribed; nil while its slot has no owner
	heard  bool            // the subscription is confirmed
}

// Subscribe calls wake for each message on channel, and whenever one may have
// been missed: when the subscription is confirmed, at first and after each
// reconnection. While SUBSCRIBE is refused, nothing is heard. wake must not block,
// and may run once more after cancel.
func (c *Client) Subscribe(channel string, wake func()) (cancel func()) {
	return c.Listen(channel, func(string) { wake() })
}

// Listen is Subscribe for a caller that reads the messages. It gets the empty
// string when one may have been missed.
func (c *Client) Listen(channel string, wake func(message string)) (cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[channel]
	if t == nil {
		t = &topic{}
		c.topics[channel] = t
		t.moveLocked(channel, c.view.Load().nodeOf(channel))
	} else {
		go wake("") // the confirmation may be past
	}
	t.wakers = append(slices.Clip(t.wakers), &wake)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		t.wakers = slices.DeleteFunc(slices.Clone(t.wakers), func(w *func(string)) bool { return w == &wake })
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
	if t.home, t.heard = home, false; home != nil {
		home.subscriber.startLocked()
		home.subscriber.sendLocked("SUBSCRIBE", channel)
	}
}

// resubscribeLocked moves each subscription to its primary in v.
func (c *Client) resubscribeLocked(v *view) {
	for channel, t := range c.topics {
		t.moveLocked(channel, v.nodeOf(channel))
	}
	for i, n := range v.nodes {
		if n.subscriber.runID != v.Primaries[i].RunID {
			n.subscriber.reconnectLocked()
		}
	}
}
