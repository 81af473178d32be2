package simulation

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
)

// groupName is the host in a group's plain URL, and what its sentinels call it.
const groupName = "primary"

// layout is the shape of a group. With no sentinels, clients find the primary by
// DNS.
type layout struct{ replicas, sentinels int }

func (l layout) String() string {
	return fmt.Sprintf("%d replicas and %d sentinels", l.replicas, l.sentinels)
}

// group is a primary, its replicas, and the authority that says which is which.
// Nothing fails over by itself. The world's mutex guards it.
type group struct {
	world     *world
	members   []*server
	sentinels []*server
	named     *server // by DNS, or by the sentinels once they have all heard
	epoch     int
}

// simulateGroup runs a test in a world whose servers make one group. A process
// there has a link to each server, but only one client.
func simulateGroup(t *testing.T, l layout, test func(*world)) {
	t.Helper()
	simulate(t, 1+l.replicas+l.sentinels, func(w *world) {
		w.locked(func() { w.group = newGroupLocked(w, l) })
		test(w)
	})
}

func newGroupLocked(w *world, l layout) *group {
	g := &group{world: w, members: w.servers[:1+l.replicas], sentinels: w.servers[1+l.replicas:], named: w.servers[0]}
	for _, s := range g.members {
		s.lag = roundTrip
		s.OnStream = func() { g.streamLocked(s) }
	}
	for _, s := range g.members[1:] {
		s.Restart(nil, g.named.Server)
		g.linkLocked(s)
	}
	bare := func(servers []*server) (list []*memredis.Server) {
		for _, s := range servers {
			list = append(list, s.Server)
		}
		return list
	}
	for _, s := range g.sentinels {
		s.Watched = &memredis.Watched{Name: groupName, Primary: g.named.Server, Members: bare(g.members), Sentinels: bare(g.sentinels)}
	}
	return g
}

func (g *group) url() string {
	if len(g.sentinels) == 0 {
		return "redis://" + groupName
	}
	var addrs []string
	for _, s := range g.sentinels {
		addrs = append(addrs, net.JoinHostPort(s.name, memredis.Port))
	}
	return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + groupName
}

// dialGroup is a Config.Dialer. A name is resolved once, as the dial begins.
func (p *process) dialGroup(ctx context.Context, network, addr string) (net.Conn, error) {
	w := p.server.world
	host, _, _ := strings.Cut(addr, ":")
	if host == groupName {
		w.locked(func() { host = p.resolveLocked().name })
	}
	i := slices.IndexFunc(p.links, func(l *link) bool { return l.server.name == host })
	if i < 0 {
		w.Errorf("a client dialled %q, which is none of the servers", addr)
		return nil, &net.DNSError{Name: host, IsNotFound: true}
	}
	return p.links[i].dial(ctx, network, addr)
}

func (p *process) resolveLocked() *server {
	named := p.server.world.group.named
	if p.cached == nil || p.cached == named {
		return named
	}
	if !p.cached.IsReplica() {
		p.misled = time.Now()
	}
	return p.cached
}

// cacheName has the process's DNS keep its present answer.
func (p *process) cacheName() (end func()) {
	w := p.server.world
	w.locked(func() { p.cached = w.group.named })
	return func() { w.locked(func() { p.cached = nil }) }
}

func (p *process) linkTo(s *server) *link { return p.links[slices.Index(s.world.servers, s)] }

// strand cuts the process off from every server but the given ones.
func (p *process) strand(kept ...*server) (end func()) {
	var ends []func()
	for _, l := range p.links {
		if !slices.Contains(kept, l.server) {
			ends = append(ends, l.stall(toServer, toClient))
		}
	}
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// Replication.

// shipment is a stretch of a primary's stream that is on its way to a replica.
type shipment struct {
	due    time.Time
	offset int64 // at which it ends
}

func (s *server) runningLocked() bool { return !s.down && s.pauses == 0 }

func (g *group) primaryOfLocked(replica *server) *server {
	if i := slices.IndexFunc(g.members, func(s *server) bool { return s.Server == replica.Primary() }); i >= 0 {
		return g.members[i]
	}
	return nil
}

// streamLocked sends what a server has just written to those that follow it. All
// that one command wrote arrives together.
func (g *group) streamLocked(from *server) {
	for _, s := range g.members {
		if s.Primary() != from.Server || !s.IsLinked() {
			continue
		}
		next := shipment{time.Now().Add(s.lag), from.Offset()}
		if last := len(s.shipments) - 1; last >= 0 && !s.shipments[last].due.Before(next.due) {
			s.shipments[last].offset = next.offset
			continue
		}
		s.shipments = append(s.shipments, next)
		g.world.after(s.lag, func() { g.receiveLocked(s) })
	}
}

func (g *group) receiveLocked(s *server) {
	if !s.runningLocked() || s.stalls > 0 || !s.IsLinked() {
		return
	}
	for len(s.shipments) > 0 && time.Until(s.shipments[0].due) <= 0 {
		offset := s.shipments[0].offset
		s.shipments = s.shipments[1:]
		s.Receive(offset)
	}
	s.Confirm()
	g.primaryOfLocked(s).unblockLocked()
}

// linkLocked has a replica whose link is down try to connect.
func (g *group) linkLocked(s *server) {
	primary := g.primaryOfLocked(s)
	if primary == nil || s.IsLinked() || !s.runningLocked() || s.stalls+s.unlinks > 0 || !primary.runningLocked() {
		return
	}
	if partial := s.Link(); s.IsLinked() {
		s.shipments = nil
		s.onResync(partial)
		g.streamLocked(primary)
	}
}

// tickLocked is the servers' periodic work. It is called ten times a second.
func (g *group) tickLocked(tick int) {
	for _, s := range g.members {
		if tick%10 == 0 {
			g.linkLocked(s)
		}
		if g.receiveLocked(s); tick%100 == 0 && s.runningLocked() {
			s.Ping()
		}
	}
}

// Faults of a replica.

// stall keeps a replica from applying its stream, though its link stays up.
func (s *server) stall() (end func()) { return s.lasting(func(by int) { s.stalls += by }) }

// trail puts a replica d further behind its primary.
func (s *server) trail(d time.Duration) (end func()) {
	return s.lasting(func(by int) { s.lag += time.Duration(by) * d })
}

// unlink breaks a replica's link, and keeps it down.
func (s *server) unlink() (end func()) {
	return s.lasting(func(by int) {
		if s.unlinks += by; s.IsReplica() {
			s.Unlink()
		}
	})
}

// The steps of a failover.

// whenRunning calls f with the mutex held, as soon as the server takes commands.
func (s *server) whenRunning(f func()) {
	for done := false; ; time.Sleep(10 * time.Millisecond) {
		s.world.locked(func() {
			if done = s.runningLocked(); done {
				f()
			}
		})
		if done {
			return
		}
	}
}

// promote is REPLICAOF NO ONE.
func (g *group) promote(s *server) { g.repoint(s, nil) }

// follow is REPLICAOF.
func (g *group) follow(s, primary *server) { g.repoint(s, primary.Server) }

func (g *group) repoint(s *server, primary *memredis.Server) {
	s.whenRunning(func() {
		if s.Primary() == primary {
			return
		}
		s.ReplicaOf(primary)
		g.linkLocked(s)
		if len(g.sentinels) > 0 { // which follow the command with CLIENT KILL
			s.hangUpLocked()
		}
	})
}

// handOver is FAILOVER. It gives up if the successor has not caught up in time.
func (g *group) handOver(old, successor *server, timeout time.Duration) (done bool) {
	old.whenRunning(func() { old.PauseWrites(true) })
	for deadline := time.Now().Add(timeout); !done && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		g.world.locked(func() {
			if done = old.runningLocked() && successor.runningLocked() && old.HandOver(successor.Server); done {
				old.shipments = nil
				old.unblockLocked()
			}
		})
	}
	g.world.locked(func() {
		old.PauseWrites(false)
		old.unblockLocked()
	})
	return done
}

// name makes the authority name a server. Each sentinel hears of it after the
// delay at its index, or at once if there is none.
func (g *group) name(s *server, delays ...time.Duration) {
	g.world.locked(func() {
		g.named = s
		g.epoch++
		epoch := g.epoch
		for i, sentinel := range g.sentinels {
			if hear := func() { sentinel.Switch(s.Server, epoch) }; i < len(delays) {
				g.world.after(delays[i], hear)
			} else {
				hear()
			}
		}
	})
}
