package proxy

import (
	"bytes"
	"context"
	"math"
	"sync/atomic"
	"time"
)

// Rule applies an Action to the packets that a Match chooses.
type Rule struct {
	match  Match
	action Action
	limit  int64
	hits   atomic.Int64
	life   context.Context
	end    context.CancelFunc
}

// On adds a rule. Rules apply in the order they were added.
func (p *Proxy) On(match Match, action Action) *Rule { return p.add(match, action, math.MaxInt64) }

// Once adds a rule that applies to the first matching packet only.
func (p *Proxy) Once(match Match, action Action) *Rule { return p.add(match, action, 1) }

func (p *Proxy) add(match Match, action Action, limit int64) *Rule {
	r := &Rule{match: match, action: action, limit: limit}
	r.life, r.end = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, r)
	return r
}

func (p *Proxy) apply(pk *Packet) {
	p.mu.Lock()
	rules := p.rules
	p.mu.Unlock()
	for _, r := range rules {
		if r.life.Err() == nil && r.match(pk) && r.hits.Add(1) <= r.limit {
			pk.rule = r
			r.action(pk)
		}
	}
}

// Hits returns the number of packets that the rule has applied to.
func (r *Rule) Hits() int { return int(min(r.hits.Load(), r.limit)) }

// Fired reports whether the rule has applied to any packet.
func (r *Rule) Fired() bool { return r.Hits() > 0 }

// Remove ends the rule and lets go of what it holds.
func (r *Rule) Remove() { r.end() }

// Match chooses packets.
type Match func(*Packet) bool

// Any matches every packet, and the end of every stream.
func Any(*Packet) bool { return true }

// Request matches data from a client that contains text. Case matters.
func Request(text string) Match {
	return func(pk *Packet) bool {
		return !pk.Reply && len(pk.Data) > 0 && bytes.Contains(pk.Data, []byte(text))
	}
}

// ReplyTo matches the server's answer to a request that contained text. It
// passes over NOSCRIPT, which says that the request has yet to run.
func ReplyTo(text string) Match {
	return func(pk *Packet) bool {
		return pk.Reply && len(pk.Data) > 0 && bytes.Contains(pk.Asked, []byte(text)) &&
			!bytes.HasPrefix(pk.Data, []byte("-NOSCRIPT"))
	}
}

// Word returns the text that matches one whole argument of a Redis command.
func Word(arg string) string { return "\r\n" + arg + "\r\n" }

// Action does something to a packet. While it runs, later packets in the same
// direction of that connection wait.
type Action func(*Packet)

// Pass does nothing, for rules that only count.
func Pass(*Packet) {}

// Drop loses the packet. TCP never does this to part of a stream, so what
// follows on the connection may be out of step; see [Blackhole].
func Drop(pk *Packet) { pk.Data = nil }

// Cut loses the packet and closes its connection.
func Cut(pk *Packet) { pk.Conn.Cut() }

// Blackhole loses the packet and silences its connection for good.
func Blackhole(pk *Packet) { pk.Conn.Blackhole() }

// Hold keeps the packet until the rule is removed, and then delivers it even if
// its sender has hung up.
func Hold(pk *Packet) {
	select {
	case <-pk.rule.life.Done():
	case <-pk.Conn.life.Done():
	}
}

// Delay delivers the packet d after it arrived.
func Delay(d time.Duration) Action {
	return func(pk *Packet) {
		select {
		case <-time.After(time.Until(pk.arrived.Add(d))):
		case <-pk.Conn.life.Done():
		}
	}
}

// Rewrite replaces each occurrence of from with to.
func Rewrite(from, to string) Action {
	return func(pk *Packet) { pk.Data = bytes.ReplaceAll(pk.Data, []byte(from), []byte(to)) }
}

// Answer loses the packet and sends the client these bytes instead.
func Answer(reply string) Action {
	return func(pk *Packet) {
		pk.Data = nil
		_, _ = pk.Conn.client.Write([]byte(reply)) // a client that has gone needs no answer
	}
}
