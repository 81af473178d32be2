package memredis

// Replication follows Redis 7.0 in its IDs and offsets, and in when a resync is
// partial. An offset counts changes, not bytes. Nothing moves by itself: the test
// calls Link, Receive and Confirm, and so decides how far each replica lags.

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// backlogSize is how many changes a replica can miss and still resync partially.
const backlogSize = 256

var errReadOnly = failure("READONLY You can't write against a read only replica.")

// replication is a server's part in a group.
type replication struct {
	replID, replID2      string
	offset, secondOffset int64
	backlog              []change // nil if there is none; it ends at offset
	canResume            bool     // the data is that of replID at offset

	primary   *Server // nil on a primary
	upstream  *stream // nil while the link to the primary is down
	followers []*stream

	received     int // resyncs and changes, from any primary
	repointed    int // calls of REPLICAOF
	writesPaused bool
}

// change is the new value of a key. It has no key if it is a ping.
type change struct {
	key   string
	value *entry // nil if the key is gone
}

// stream is one connection from a primary to a replica.
type stream struct {
	primary, replica *Server
	unread           []change
	confirmed        int64
	since, heard     time.Time
}

func (s *Server) restartReplication(saved *Snapshot, primary *Server) {
	s.Unlink()
	s.replication = replication{replID: newID(), secondOffset: -1, primary: primary}
	switch {
	case saved.replID == "":
	case primary != nil:
		s.replID, s.offset, s.canResume = saved.replID, saved.offset, true
	default:
		s.replID2, s.offset, s.secondOffset = saved.replID, saved.offset, saved.offset+1
		s.backlog = []change{}
	}
}

// Primary returns the server that s is set up to follow, or nil.
func (s *Server) Primary() *Server { return s.primary }

// IsReplica reports whether s is set up to follow another server.
func (s *Server) IsReplica() bool { return s.primary != nil }

// IsLinked reports whether s is a replica whose link is up.
func (s *Server) IsLinked() bool { return s.upstream != nil }

// Offset is how far s has got in the history that it has.
func (s *Server) Offset() int64 { return s.offset }

// LooksNew reports whether nothing but its uptime could tell s from a server
// that has just been installed.
func (s *Server) LooksNew() bool { return s.loaded == 0 && s.replID2 == "" && s.repointed == 0 }

// ReplicaOf is REPLICAOF. With nil it promotes the server.
func (s *Server) ReplicaOf(primary *Server) {
	s.repointed++
	s.setPrimary(primary)
}

func (s *Server) setPrimary(primary *Server) {
	if primary == s.primary {
		return
	}
	s.unlinkUpstream()
	wasPrimary := !s.IsReplica()
	s.primary = primary
	if primary == nil {
		s.shiftID(newID())
	} else if wasPrimary {
		s.canResume = true
		s.hangUpOnWaiters()
	}
}

// shiftID starts a history that continues the present one. Followers must link
// again to learn of it.
func (s *Server) shiftID(id string) {
	s.replID, s.replID2, s.secondOffset = id, s.replID, s.offset+1
	s.unlinkFollowers()
}

// Link connects a replica to its primary, and reports whether the resync was
// partial. It does nothing if that is itself a replica with no link.
func (s *Server) Link() (partial bool) {
	p := s.primary
	if p == nil || s.IsLinked() || p.IsReplica() && !p.IsLinked() {
		return false
	}
	link := &stream{primary: p, replica: s, since: time.Now(), heard: time.Now()}
	missed := p.offset - s.offset
	sharesHistory := s.replID == p.replID || s.replID == p.replID2 && s.offset < p.secondOffset
	partial = s.canResume && sharesHistory && p.backlog != nil && missed >= 0 && missed <= int64(min(len(p.backlog), backlogSize))
	if partial {
		link.unread = slices.Clone(p.backlog[int64(len(p.backlog))-missed:])
		if s.replID != p.replID {
			s.shiftID(p.replID)
		}
	} else {
		s.copyAll(p)
	}
	if s.backlog == nil {
		s.backlog = []change{}
	}
	s.received++
	s.upstream, s.canResume, p.followers = link, true, append(p.followers, link)
	return partial
}

// copyAll is a full resync.
func (s *Server) copyAll(p *Server) {
	if p.backlog == nil {
		p.replID, p.replID2, p.secondOffset, p.backlog = newID(), "", -1, []change{}
	}
	s.unlinkFollowers()
	s.replID, s.replID2, s.offset, s.secondOffset, s.backlog = p.replID, "", p.offset, -1, nil
	s.data, s.loaded = p.data.clone(), len(p.data)
	for key := range s.tracked {
		s.invalidate(key)
	}
}

// Unlink breaks every replication link of s, and loses what is on its way.
func (s *Server) Unlink() {
	s.unlinkUpstream()
	s.unlinkFollowers()
}

func (s *Server) unlinkUpstream() {
	if link := s.upstream; link != nil {
		link.primary.followers, s.upstream = without(link.primary.followers, link), nil
	}
}

func (s *Server) unlinkFollowers() {
	for len(s.followers) > 0 {
		s.followers[0].replica.unlinkUpstream()
	}
}

// Ping adds to a primary's stream, as Redis does every ten seconds.
func (s *Server) Ping() {
	if len(s.followers) > 0 {
		s.propagate("")
	}
}

// propagate puts a key's present value in a primary's stream.
func (s *Server) propagate(key string) {
	if s.IsReplica() || s.backlog == nil {
		return
	}
	c := change{key: key}
	if e := s.data[key]; e != nil {
		c.value = e.clone()
	}
	s.feed(c)
}

func (s *Server) feed(c change) {
	s.offset++
	if s.backlog = append(s.backlog, c); len(s.backlog) > 2*backlogSize {
		s.backlog = slices.Clone(s.backlog[backlogSize:])
	}
	for _, f := range s.followers {
		f.unread = append(f.unread, c)
	}
	s.OnStream()
}

// Receive has a replica apply its stream up to an offset.
func (s *Server) Receive(offset int64) {
	for link := s.upstream; link != nil && len(link.unread) > 0 && s.offset < offset; link.unread = link.unread[1:] {
		c := link.unread[0]
		if delete(s.data, c.key); c.value != nil {
			s.data[c.key] = c.value.clone()
		}
		s.received++
		s.invalidate(c.key)
		s.feed(c)
	}
}

// Confirm tells a replica's primary how far it has got.
func (s *Server) Confirm() {
	if link := s.upstream; link != nil {
		link.confirmed, link.heard = s.offset, time.Now()
	}
}

// confirmations counts the followers that have a session's last write. As on
// Redis 8 and Valkey, a command that wrote nothing gives them nothing to confirm.
func (s *Server) confirmations(c *Session) (n int) {
	for _, f := range s.followers {
		if f.confirmed >= c.written {
			n++
		}
	}
	return n
}

// PauseWrites is the first step of FAILOVER, or its undoing.
func (s *Server) PauseWrites(paused bool) { s.writesPaused = paused }

// HandOver is the last step of FAILOVER. It reports false, and does nothing,
// unless the successor follows s and has all its writes.
func (s *Server) HandOver(successor *Server) bool {
	if s.IsReplica() || successor.primary != s || !successor.IsLinked() || successor.offset != s.offset {
		return false
	}
	s.setPrimary(successor)
	successor.setPrimary(nil)
	s.Link()
	s.writesPaused = false
	return true
}

// isBlocked reports whether the session must wait before it runs a command.
func (c *Session) isBlocked(args []string) bool {
	s := c.server
	switch name := strings.ToUpper(args[0]); name {
	case "WAIT":
		if s.IsReplica() || int64(s.confirmations(c)) >= number(args[1]) {
			return false
		}
		if c.giveUp.IsZero() {
			timeout := time.Duration(number(args[2])) * time.Millisecond
			if timeout == 0 {
				s.misuse("ERR WAIT with no timeout")
			}
			c.giveUp = time.Now().Add(timeout)
			s.OnBlock(timeout)
		}
		return time.Now().Before(c.giveUp)
	case "EVAL", "EVALSHA", "PUBLISH":
		return s.writesPaused
	default:
		return s.writesPaused && keyCommands[name].write != nil
	}
}

// Unblock runs the commands that need wait no longer.
func (s *Server) Unblock() {
	for _, c := range s.blockedSessions() {
		c.resume()
	}
}

func (s *Server) blockedSessions() []*Session {
	blocked := slices.DeleteFunc(slices.Collect(maps.Values(s.sessions)), func(c *Session) bool { return len(c.pending) == 0 })
	slices.SortFunc(blocked, func(a, b *Session) int { return int(a.id - b.id) })
	return blocked
}

// hangUpOnWaiters ends the sessions that are in WAIT when a primary is demoted.
func (s *Server) hangUpOnWaiters() {
	for _, c := range s.blockedSessions() {
		if !c.giveUp.IsZero() {
			c.send(failure("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)"))
			c.Close()
			c.OnHangUp()
		}
	}
}
