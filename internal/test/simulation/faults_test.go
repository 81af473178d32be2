package simulation

// A fault that lasts returns the function that ends it. All take the world's
// mutex themselves.

import (
	"bytes"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
)

// rule does something to the next packets that carry or answer a word.
type rule struct {
	way    direction
	word   string // one argument of a command; "" for any packet
	action action
	left   int
	hits   atomic.Int64
}

// action strikes a packet, and reports whether it goes on.
type action func(c *connection, way direction, p *packet) bool

// once adds a rule for the next matching packet.
func (l *link) once(way direction, word string, do action) *rule { return l.add(way, word, do, 1) }

// on adds a rule for every matching packet.
func (l *link) on(way direction, word string, do action) *rule {
	return l.add(way, word, do, math.MaxInt)
}

func (l *link) add(way direction, word string, do action, times int) *rule {
	r := &rule{way: way, word: word, action: do, left: times}
	l.server.world.locked(func() { l.rules = append(l.rules, r) })
	return r
}

func (l *link) applyRulesLocked(c *connection, way direction, p *packet) (goesOn bool) {
	if bytes.HasPrefix(p.reply, []byte("-NOSCRIPT")) {
		return true // the request has yet to run
	}
	goesOn = true
	for _, r := range l.rules {
		if goesOn && r.way == way && p.has(r.word) {
			r.left--
			r.hits.Add(1)
			goesOn = r.action(c, way, p)
		}
	}
	l.rules = slices.DeleteFunc(l.rules, func(r *rule) bool { return r.left == 0 })
	return goesOn
}

// pass does nothing, for rules that only count.
func pass(*connection, direction, *packet) bool { return true }

// cut loses the packet and resets its connection.
func cut(c *connection, _ direction, _ *packet) bool {
	c.cutLocked()
	return false
}

// drop loses the packet, and all that follows it on its connection.
func drop(c *connection, _ direction, _ *packet) bool {
	if c.dark = true; c.closed {
		c.endSessionLocked()
	}
	return false
}

// truncate delivers half of a reply, and then nothing.
func truncate(c *connection, way direction, p *packet) bool {
	p.reply = p.reply[:len(p.reply)/2]
	c.enqueueLocked(way, p)
	return drop(c, way, p)
}

// delay holds the packet up. It arrives even if its sender has hung up by then.
func delay(d time.Duration) action {
	return func(_ *connection, _ direction, p *packet) bool {
		p.due = p.due.Add(d)
		return true
	}
}

// repeat has the server run a request's scripts again, d after it gets them.
func repeat(d time.Duration) action {
	return func(c *connection, _ direction, p *packet) bool {
		s := c.link.server
		restarted := s.restarted
		c.world.after(time.Until(p.due)+d, func() {
			// A copy that overtook the original would change the reply to that.
			if s.down || s.restarted != restarted || slices.Contains(c.queues[toServer], p) {
				return
			}
			for _, args := range p.commands {
				if args[0] == "EVALSHA" {
					s.onCommand(args)
					s.Do(args...)
				}
			}
		})
		return true
	}
}

// lasting applies change(1) now, and change(-1) when the result is called.
func (s *server) lasting(change func(by int)) (end func()) {
	s.world.locked(func() { change(1) })
	return sync.OnceFunc(func() {
		s.world.locked(func() {
			change(-1)
			s.unblockLocked()
			for _, c := range s.connections {
				c.deliverLocked()
			}
		})
	})
}

// stall holds up everything that goes these ways.
func (l *link) stall(ways ...direction) (end func()) {
	return l.server.lasting(func(by int) {
		for _, way := range ways {
			l.stalls[way] += by
		}
	})
}

// slow adds d to the latency.
func (l *link) slow(d time.Duration) (end func()) {
	return l.server.lasting(func(by int) { l.latency += time.Duration(by) * d })
}

// refuse resets every connection, and refuses new ones.
func (l *link) refuse() (end func()) {
	defer l.strike(cut)
	return l.server.lasting(func(by int) { l.refusal += by })
}

// strike applies cut or drop to every connection.
func (l *link) strike(do action) {
	l.server.world.locked(func() {
		for _, c := range l.server.connections {
			if c.link == l && !c.closed {
				do(c, toServer, nil)
			}
		}
	})
}

// pause freezes the server. It still accepts connections.
func (s *server) pause() (end func()) { return s.lasting(func(by int) { s.pauses += by }) }

func (s *server) save() (data *memredis.Snapshot) {
	s.world.locked(func() { data = s.Snapshot() })
	return data
}

// kill crashes the server, and returns its data.
func (s *server) kill() (data *memredis.Snapshot) {
	s.world.locked(func() {
		s.down, data = true, s.Snapshot()
		s.Unlink()
		s.hangUpLocked()
	})
	return data
}

func (s *server) hangUpLocked() {
	for _, c := range s.connections {
		c.hangUpLocked()
	}
}

// start brings a killed server back in the role that it had. With nil it is empty.
func (s *server) start(data *memredis.Snapshot) { s.world.locked(func() { s.startLocked(data) }) }

func (s *server) startLocked(data *memredis.Snapshot) {
	s.Restart(data, s.Primary())
	s.down, s.restarted = false, time.Now()
}
