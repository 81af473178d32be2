package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
)

// fault is one kind of thing that goes wrong in a seeded run. Faults overlap.
type fault struct {
	label  string
	inject func(s strike)
}

// strike is one fault, with its own random choices.
type strike struct {
	*run
	label  string
	random *rand.Rand
	host   *host
	link   *link // one of the host's
}

var faults = []fault{
	{"delay a packet", func(s strike) { s.packet(s.way(), delay(s.length())) }},
	{"drop a packet", func(s strike) { s.packet(s.way(), drop) }},
	{"cut at a packet", func(s strike) { s.packet(s.way(), cut) }},
	{"truncate a reply", func(s strike) { s.packet(toClient, truncate) }},
	{"repeat a request", func(s strike) { s.packet(toServer, repeat(s.length())) }},
	{"delay one operation", strike.delayOperation},
	{"refuse from a request on", strike.refuseFromRequest},
	{"cut connections", func(s strike) { s.link.strike(cut); s.record("") }},
	{"silence connections", func(s strike) { s.link.strike(drop); s.record("") }},
	{"refuse connections", func(s strike) { s.last(s.link.refuse()) }},
	{"partition", func(s strike) { s.last(s.link.stall(toServer, toClient)) }},
	{"partition one way", func(s strike) { s.last(s.link.stall(s.way())) }},
	{"slow a link", func(s strike) { s.last(s.link.slow(s.length() / 4)) }},
	{"pause a server", func(s strike) { s.last(s.link.server.pause()) }},
	{"flush scripts", func(s strike) { s.locked(func() { s.link.server.Do("SCRIPT", "FLUSH") }); s.record("") }},
	{"restart with all data", func(s strike) { s.restart(nil) }},
	{"restart empty", func(s strike) { s.restart(new(memredis.Snapshot)) }},
	{"restart from a snapshot", strike.restartFromSnapshot},
	{"evict", strike.evict},
	{"cancel a caller", strike.cancelCaller},
	{"close a client", func(s strike) { s.replaceHost(s.host.close) }},
	{"shut a client down", func(s strike) { s.replaceHost(s.shutDown) }},
	{"crash a client", func(s strike) { s.replaceHost(s.crash) }},
}

var operations = []string{"acquire", "renew", "release", "replace"}

// record counts the fault, which has struck.
func (s strike) record(detail string) { s.locked(func() { s.recordLocked(detail) }) }

func (s strike) recordLocked(detail string) {
	s.counts["fault: "+s.label]++
	s.counts["faults"]++
	s.noteLocked(nil, "FAULT %s: %s, %s %s", s.label, s.host.name, s.link.server.name, detail)
}

// fork returns random choices for another goroutine.
func (s strike) fork() *rand.Rand { return rand.New(rand.NewPCG(s.random.Uint64(), 0)) }

func (s strike) way() direction { return direction(s.random.IntN(2)) }

func (s strike) length() time.Duration { return upTo(s.random, 2*s.plan.lease) }

// last ends a fault after a while.
func (s strike) last(end func()) {
	d := s.length()
	s.record(fmt.Sprint("for ", d))
	sleep(s.storm, d)
	end()
}

// packet strikes the link's next packet, or the next of one operation.
func (s strike) packet(way direction, do action) {
	word := pick(s.random, append([]string{"", "EVALSHA", "EVALSHA"}, operations...))
	s.link.once(way, word, func(c *connection, way direction, p *packet) bool {
		if s.storm.Err() != nil {
			return true
		}
		due := p.due
		goesOn := do(c, way, p)
		s.recordLocked(fmt.Sprintf("%s %.200q %v", [...]string{"request", "reply to"}[way], summary(p), p.due.Sub(due)))
		return goesOn
	})
}

// delayOperation lets requests on other connections overtake those of one operation.
func (s strike) delayOperation() {
	late := s.link.on(toServer, pick(s.random, operations), delay(s.length()/4))
	sleep(s.storm, 2*s.plan.lease)
	s.locked(func() {
		s.link.rules = slices.DeleteFunc(s.link.rules, func(r *rule) bool { return r == late })
		if late.hits.Load() > 0 {
			s.recordLocked(late.word + ", until now")
		}
	})
}

// refuseFromRequest begins an outage just as an operation is sent.
func (s strike) refuseFromRequest() {
	struck := make(chan struct{})
	s.link.once(toServer, pick(s.random, operations), func(c *connection, way direction, p *packet) bool {
		close(struck)
		return s.storm.Err() != nil || cut(c, way, p)
	})
	select {
	case <-struck:
		s.last(s.link.refuse())
	case <-s.storm.Done():
	}
}

// summary names a packet's commands, and its scripts' operations and first keys.
func summary(p *packet) string {
	var words []string
	for _, args := range p.commands {
		if strings.HasPrefix(args[0], "EVAL") {
			keys, _ := strconv.Atoi(args[2]) // the server checks it
			args = []string{args[3+keys], args[3]}
		}
		words = append(words, args[:min(2, len(args))]...)
	}
	return strings.Join(words, " ")
}

// restart crashes a server. It comes back with the given data, or if that is nil
// with all that it had.
func (s strike) restart(older *memredis.Snapshot) {
	server := s.link.server
	if !s.claimServer(server) {
		return
	}
	data := server.kill()
	s.last(func() {
		time.Sleep(time.Millisecond)
		if older != nil {
			data = older
			s.locked(func() { s.dataLosses = append(s.dataLosses, &span{time.Now(), time.Now()}) })
		}
		s.bringBack(server, data)
	})
}

// bringBack starts a server that the fault has claimed and killed.
func (s strike) bringBack(server *server, data *memredis.Snapshot) {
	s.locked(func() {
		server.startLocked(data)
		s.bootedLocked(server)
		s.noteLocked(nil, "%s is back with the keys %q", server.name, server.Keys())
		delete(s.restarting, server)
	})
}

// claimServer reports whether no other fault is restarting the server.
func (s strike) claimServer(server *server) (free bool) {
	s.locked(func() { free, s.restarting[server] = !s.restarting[server], true })
	return free
}

func (s strike) restartFromSnapshot() {
	data := s.link.server.save()
	if sleep(s.storm, s.length()) {
		s.restart(data)
	}
}

func (s strike) evict() {
	s.locked(func() {
		server := s.link.server
		keys := server.Keys()
		if len(keys) == 0 {
			return
		}
		if key := pick(s.random, keys); server.Evict(key) {
			s.evicted[lockOf(key)] = time.Now()
			s.recordLocked(key)
		}
	})
}

func (s strike) cancelCaller() {
	var cancel context.CancelFunc
	s.locked(func() {
		active := slices.DeleteFunc(slices.Clone(s.workers), func(w *worker) bool { return w.host != s.host || w.cancel == nil })
		if len(active) > 0 {
			w := pick(s.random, active)
			cancel = w.cancel
			s.recordLocked(w.name)
		}
	})
	if cancel != nil {
		cancel()
	}
}

// replaceHost ends the host, and starts another.
func (s strike) replaceHost(end func()) {
	closing := false
	s.locked(func() { closing, s.host.closing = s.host.closing, true })
	if !closing {
		s.record("")
		s.tasks.Go(func() { s.startHost(s.random.Uint64()) })
		end()
	}
}

func (s strike) shutDown() {
	ctx, cancel := context.WithTimeout(s.Context(), s.plan.lease/2)
	defer cancel()
	for _, c := range s.host.clients {
		if err := c.Shutdown(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			s.violate("errors", nil, "Shutdown gave %v", err)
		}
	}
	if deadline, _ := ctx.Deadline(); time.Since(deadline) > moment {
		s.violate("a context bounds its call", nil, "%s's Shutdown was %v late", s.host.name, time.Since(deadline))
	}
}

func (s strike) crash() {
	s.host.die()
	s.host.close()
}
